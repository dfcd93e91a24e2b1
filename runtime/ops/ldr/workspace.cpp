#include "runtime/ops/ldr/workspace.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::ops::ldr {

Workspace::Workspace(const Stream& stream, DType real)
    : stream_(stream),
      real_(real),
      device_scope_(*StreamState::of(stream).backend, StreamState::of(stream).native_queue) {}

Array Workspace::array(const Shape& shape, DType dtype) {
  constexpr std::int64_t kAlignment = 256;
  check_extents("the call's scratch memory", Dims(shape));
  Array result{nullptr, dtype, shape, {}};
  std::ranges::copy(contiguous_strides(Dims(shape)), result.strides.begin());
  // Even an empty array has an address, since the steps take null for an absent one.
  const std::int64_t bytes = std::max<std::int64_t>(result.elements() * size_of(dtype), 1);
  result.data = allocate(static_cast<std::size_t>(round_up(bytes, kAlignment)));
  return result;
}

void* Workspace::allocate(std::size_t bytes) {
  constexpr std::size_t kSmallestChunk = std::size_t{1} << 16;
  constexpr std::size_t kLargestSharedChunk = std::size_t{1} << 25;
  while (next_.chunk < chunks_.size() && next_.offset + bytes > chunks_[next_.chunk].bytes)
    next_ = {next_.chunk + 1, 0};
  if (next_.chunk == chunks_.size()) {
    chunks_.emplace_back(
        stream_, std::max(bytes, std::clamp(4 * bytes, kSmallestChunk, kLargestSharedChunk)));
  }
  void* data = static_cast<char*>(chunks_[next_.chunk].memory.data()) + next_.offset;
  next_.offset += bytes;
  return data;
}

}  // namespace structjit::ops::ldr
