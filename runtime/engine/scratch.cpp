#include "runtime/engine/scratch.hpp"

#include "core/text.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

Scratch::Scratch(const Stream& stream, std::size_t bytes) : stream_(stream), bytes_(bytes) {
  if (bytes == 0) return;
  const StreamState& state = StreamState::of(stream);
  // A graph writes to its scratch at every replay, long after this has given it back.
  if (state.allocator &&
      (state.allocator->serves_graphs() || !state.backend->is_capturing(state.native_queue)))
    allocator_ = state.allocator.get();
  data_ = allocator_ != nullptr ? allocator_->allocate(bytes, stream)
                                : state.backend->allocate_scratch(state.queue(), bytes);
  if (data_ == nullptr) {
    fail(ErrorCode::out_of_memory, "could not allocate ", bytes, " bytes of scratch memory on ",
         state.device);
  }
  if (allocator_ != nullptr && reinterpret_cast<std::uintptr_t>(data_) % 16 != 0) {
    allocator_->deallocate(data_, bytes, stream);
    fail(ErrorCode::invalid_argument,
         "the stream's allocator returned memory that is not aligned to 16 bytes");
  }
}

Scratch::~Scratch() {
  if (data_ == nullptr) return;
  const StreamState& state = StreamState::of(stream_);
  if (allocator_ != nullptr) {
    allocator_->deallocate(data_, bytes_, stream_);
  } else {
    state.backend->free_scratch(state.native_queue, data_);
  }
}

}  // namespace structjit
