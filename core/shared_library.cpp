#include "core/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>

#include "core/text.hpp"

namespace structjit {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name, std::string& why_not) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    return SharedLibrary(handle, name);
  }
  why_not = dlerror();
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::if_already_loaded(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(handle, name);
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    fail(ErrorCode::unavailable, name_, " has no function ", symbol, "; a newer one is needed");
  }
  return address;
}

std::filesystem::path own_folder() {
  Dl_info info{};
  link_map* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &info, reinterpret_cast<void**>(&self),
          RTLD_DL_LINKMAP);
  if (self == nullptr || self->l_name[0] == '\0') {
    std::error_code ignored;
    return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  }
  // The loader made this absolute when it loaded us, so a later chdir does no harm.
  std::array<char, PATH_MAX> origin{};
  dlinfo(self, RTLD_DI_ORIGIN, origin.data());
  return origin.data();
}

}  // namespace structjit
