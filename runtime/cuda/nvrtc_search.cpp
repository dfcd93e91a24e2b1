#include "runtime/cuda/nvrtc_search.hpp"

#include <array>
#include <vector>

#include "core/environment.hpp"
#include "core/log.hpp"

namespace structjit::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_starting_with(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

void add_if_set(std::vector<fs::path>& paths, const char* variable, const fs::path& below = {}) {
  const fs::path value = environment_variable(variable);
  if (!value.empty()) paths.push_back(value / below);
}

std::vector<fs::path> site_packages_folders() {
  std::vector<fs::path> prefixes;
  add_if_set(prefixes, "VIRTUAL_ENV");
  add_if_set(prefixes, "CONDA_PREFIX");
  add_if_set(prefixes, "HOME", ".local");
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr"});

  // The library may itself be in a Python package: site-packages/structjit[/lib].
  const fs::path parent = own_folder().parent_path();
  std::vector<fs::path> folders{parent, parent.parent_path()};
  for (const fs::path& prefix : prefixes) {
    for (const fs::path& python : entries_starting_with(prefix / "lib", "python3")) {
      folders.insert(folders.end(), {python / "site-packages", python / "dist-packages"});
    }
  }
  return folders;
}

/// An empty folder stands for the loader's own search.
std::vector<fs::path> folders_to_search(int major) {
  std::vector<fs::path> folders;
  for (const fs::path& packages : site_packages_folders()) {
    folders.push_back(packages / "nvidia" / (major == 12 ? "cuda_nvrtc" : concat("cu", major)) /
                      "lib");
  }
  add_if_set(folders, "CONDA_PREFIX", "lib");
  folders.emplace_back();
  add_if_set(folders, "CUDA_HOME", "lib64");
  add_if_set(folders, "CUDA_PATH", "lib64");
  folders.emplace_back("/usr/local/cuda/lib64");
  if (const fs::path seen_by_build = STRUCTJIT_NVRTC_FOLDER; !seen_by_build.empty()) {
    folders.push_back(seen_by_build);
  }
  return folders;
}

/// NVRTC asks the loader for its builtins by name alone, which fails outside the library path.
std::optional<SharedLibrary> open_with_builtins(const fs::path& path, std::string& why_not) {
  auto library = SharedLibrary::open(path, why_not);
  if (!library) return std::nullopt;
  for (const fs::path& builtins :
       entries_starting_with(path.parent_path(), "libnvrtc-builtins.so.")) {
    SharedLibrary::open(builtins, why_not);
  }
  log(LogLevel::debug, "opened ", path.string());
  return library;
}

}  // namespace

SharedLibrary open_nvrtc(const std::string& path, int driver_version) {
  std::string why_not;
  if (!path.empty()) {
    if (auto library = open_with_builtins(path, why_not)) return *library;
    fail(ErrorCode::unavailable, "STRUCTJIT_NVRTC names a library that does not open: ", why_not);
  }

  const bool old_driver = driver_version / 1000 == 12;
  for (const int major : old_driver ? std::array{12, 13} : std::array{13, 12}) {
    const std::string name = concat("libnvrtc.so.", major);
    if (auto library = SharedLibrary::if_already_loaded(name)) return *library;
    for (const fs::path& folder : folders_to_search(major)) {
      if (auto library = open_with_builtins(folder / name, why_not)) return *library;
    }
  }
  fail(ErrorCode::unavailable, "NVRTC was not found; install the CUDA toolkit, run `pip install ",
       old_driver ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc",
       "`, or set STRUCTJIT_NVRTC to the path of libnvrtc.so");
}

}  // namespace structjit::cuda
