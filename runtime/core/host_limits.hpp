#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace structjit {

/// The cores that the affinity mask and the cgroup's quota allow.
int usable_cores();

/// The bytes that this process can still take without swapping or meeting its cgroup's limit.
std::size_t available_host_memory();

/// The tightest CPU quota, in whole cores, from `group` up to `root`. Knows cgroup v1 and v2.
std::optional<int> cgroup_core_limit(const std::filesystem::path& root,
                                     const std::filesystem::path& group);

}  // namespace structjit
