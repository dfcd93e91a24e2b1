#include <nvrtc.h>

#include <map>

#include "core/locks.hpp"
#include "core/text.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/nvrtc_search.hpp"

namespace structjit::cuda {
namespace {

class Nvrtc {
 public:
  explicit Nvrtc(const SharedLibrary& library) {
    library.bind(create_, "nvrtcCreateProgram");
    library.bind(compile_, "nvrtcCompileProgram");
    library.bind(destroy_, "nvrtcDestroyProgram");
    library.bind(log_size_, "nvrtcGetProgramLogSize");
    library.bind(log_, "nvrtcGetProgramLog");
    library.bind(cubin_size_, "nvrtcGetCUBINSize");
    library.bind(cubin_, "nvrtcGetCUBIN");
    library.bind(ptx_size_, "nvrtcGetPTXSize");
    library.bind(ptx_, "nvrtcGetPTX");
    library.bind(describe_, "nvrtcGetErrorString");

    decltype(&nvrtcVersion) get_version = nullptr;
    library.bind(get_version, "nvrtcVersion");
    int major = 0;
    int minor = 0;
    check(get_version(&major, &minor));
    version_ = 1000 * major + 10 * minor;
    if (major < 12) {
      fail(ErrorCode::unavailable, "NVRTC is version ", version_text(version_),
           ", but structjit needs 12.0 or later");
    }

    decltype(&nvrtcGetNumSupportedArchs) count_capabilities = nullptr;
    decltype(&nvrtcGetSupportedArchs) list_capabilities = nullptr;
    library.bind(count_capabilities, "nvrtcGetNumSupportedArchs");
    library.bind(list_capabilities, "nvrtcGetSupportedArchs");
    int count = 0;
    check(count_capabilities(&count));
    capabilities_.resize(static_cast<std::size_t>(count));
    check(list_capabilities(capabilities_.data()));
  }

  [[nodiscard]] Binary compile(const CompileJob& job, const Target& target, bool wants_ptx) const {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const TemplateFile& header : job.headers) {
      names.push_back(header.path.data());
      texts.push_back(header.text.data());
    }
    nvrtcProgram program = nullptr;
    check(create_(&program, job.source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                  texts.data(), names.data()));
    const std::unique_ptr<nvrtcProgram, decltype(destroy_)> cleanup(&program, destroy_);

    // A bundle's target is a promise about its code, so only a GPU that is present takes another.
    const std::string architecture =
        target.driver_version == 0 ? target.architecture
                                   : best_known_architecture(target.architecture, capabilities_);
    const std::string architecture_flag = concat(kArchitectureFlag, architecture);
    const std::vector<const char*> options = options_for(job, architecture_flag);
    const nvrtcResult result = compile_(program, static_cast<int>(options.size()), options.data());
    std::string log = read(program, log_size_, log_);
    log.erase(log.find_last_not_of(std::string_view("\n\0", 2)) + 1);
    if (result == NVRTC_ERROR_INVALID_OPTION) {
      fail(ErrorCode::unavailable, "NVRTC ", version_text(version_), " cannot compile for ",
           target.architecture, "; it knows sm_", join(capabilities_, ", sm_"),
           ". Name one of those, or another NVRTC in STRUCTJIT_NVRTC: ", log);
    }
    if (result != NVRTC_SUCCESS) {
      fail(ErrorCode::compile_failed, "NVRTC ", version_text(version_), " failed (",
           describe_(result), "):\n", log);
    }
    const bool is_ptx = wants_ptx || architecture.starts_with("compute_");
    return {is_ptx ? read(program, ptx_size_, ptx_) : read(program, cubin_size_, cubin_), "NVRTC",
            version_, std::move(log)};
  }

 private:
  /// The additions do not change the code, so cache keys leave them out.
  [[nodiscard]] std::vector<const char*> options_for(const CompileJob& job,
                                                     const std::string& architecture_flag) const {
    std::vector<const char*> options;
    options.reserve(job.flags.size() + 2);
    for (const std::string& flag : job.flags)
      options.push_back((flag.starts_with(kArchitectureFlag) ? architecture_flag : flag).c_str());
    if (version_ >= 12040) options.push_back("--modify-stack-limit=false");
    // NVRTC's own cache initialises the driver, which would spoil a later fork.
    if (version_ >= 12090) options.push_back("--no-cache");
    return options;
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail(ErrorCode::compile_failed, "NVRTC: ", describe_(result));
  }

  std::string read(nvrtcProgram program, decltype(&nvrtcGetCUBINSize) get_size,
                   decltype(&nvrtcGetCUBIN) get_bytes) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  }

  decltype(&nvrtcCreateProgram) create_ = nullptr;
  decltype(&nvrtcCompileProgram) compile_ = nullptr;
  decltype(&nvrtcDestroyProgram) destroy_ = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size_ = nullptr;
  decltype(&nvrtcGetProgramLog) log_ = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size_ = nullptr;
  decltype(&nvrtcGetCUBIN) cubin_ = nullptr;
  decltype(&nvrtcGetPTXSize) ptx_size_ = nullptr;
  decltype(&nvrtcGetPTX) ptx_ = nullptr;
  decltype(&nvrtcGetErrorString) describe_ = nullptr;
  int version_ = 0;
  std::vector<int> capabilities_;
};

const Nvrtc& nvrtc(const std::string& path, int driver_version) {
  static constinit std::mutex mutex;
  static constinit Lazy<std::map<std::pair<std::string, int>, Nvrtc>> opened;
  const GatedLock lock(mutex);
  const std::pair key(path, driver_version);
  if (!opened.get().contains(key)) opened.get().emplace(key, open_nvrtc(path, driver_version));
  return opened.get().at(key);
}

}  // namespace

Binary compile(const CompileJob& job, const Target& target, const std::string& nvrtc_library) {
  const ForkGate gate;
  return nvrtc(nvrtc_library, target.driver_version).compile(job, target, /*wants_ptx=*/false);
}

Binary compile_to_ptx(const CompileJob& job, const Target& target,
                      const std::string& nvrtc_library) {
  const ForkGate gate;
  Binary ptx = nvrtc(nvrtc_library, target.driver_version).compile(job, target, /*wants_ptx=*/true);
  if (ptx.bytes.ends_with('\0')) ptx.bytes.pop_back();
  return ptx;
}

}  // namespace structjit::cuda
