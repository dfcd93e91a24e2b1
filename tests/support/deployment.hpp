#pragma once

#include <functional>

#include <structjit/stream.hpp>

namespace structjit::testing {

/// Records `program`, which must meet `problems` Problems, tunes those with the tool and preseeds
/// them. Then runs it again with no compiler and no cache, and then `unforeseen` likewise.
void check_deployment(const Stream& stream, int problems,
                      const std::function<void(const Stream&)>& program,
                      const std::function<void(const Stream&)>& unforeseen);

}  // namespace structjit::testing
