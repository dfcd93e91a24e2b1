#pragma once

#include <string>

#include "core/shared_library.hpp"

namespace structjit::cuda {

/// Opens `path` or, if that is empty, the first NVRTC found: one that is already loaded, then those
/// in pip packages, in conda, on the loader's path and in CUDA toolkits. A version that the driver
/// can run comes first; `driver_version` is 0 if there is no driver to suit.
SharedLibrary open_nvrtc(const std::string& path, int driver_version);

}  // namespace structjit::cuda
