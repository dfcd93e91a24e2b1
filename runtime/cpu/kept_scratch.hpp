#pragma once

#include <memory>

#include <structjit/stream.hpp>

namespace structjit::cpu {

/// A CPU stream's default allocator. It keeps one block for the next call, so that a warm call
/// allocates nothing. A call that finds the block in use, or needs over 64 MiB, goes to the heap.
std::shared_ptr<Allocator> kept_scratch();

}  // namespace structjit::cpu
