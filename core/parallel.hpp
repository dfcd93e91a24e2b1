#pragma once

#include <cstddef>
#include <functional>

namespace structjit {

/// Calls `task` for each number below `count`, lowest first, on all the cores. If one throws, no
/// more are started, and the exception is passed on.
void run_on_all_cores(std::size_t count, const std::function<void(std::size_t)>& task);

}  // namespace structjit
