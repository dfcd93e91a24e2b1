#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include <structjit/deploy.hpp>

#include "runtime/kernel.hpp"

namespace structjit {

/// Called before a target's first compile and after each, on one thread at a time.
using PreseedProgress =
    std::function<void(std::string_view target, std::size_t done, std::size_t total)>;

PreseedResult preseed_with_progress(const std::string& workload, const std::string& output,
                                    const PreseedOptions& options, const PreseedProgress& progress);

/// The best of a bundle's targets that the device runs.
Target native_target(Device device);

}  // namespace structjit
