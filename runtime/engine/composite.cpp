#include "runtime/engine/composite.hpp"

#include <bit>
#include <utility>

#include "core/log.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

constinit thread_local CompositeCall* outermost = nullptr;

/// Hands out addresses at which no device has memory, so that they overlap no tensor.
class Addresses final : public Allocator {
 public:
  void* allocate(std::size_t bytes, const Stream& /*stream*/) override {
    constexpr std::uintptr_t kAlignment = 256;
    return std::bit_cast<void*>(
        std::exchange(next_, next_ + (bytes / kAlignment + 1) * kAlignment));
  }

  void deallocate(void* /*data*/, std::size_t /*bytes*/,
                  const Stream& /*stream*/) noexcept override {}

 private:
  std::uintptr_t next_ = std::uintptr_t{1} << 61;
};

}  // namespace

CompositeCall::CompositeCall() {
  if (outermost == nullptr) outermost = this;
}

CompositeCall::~CompositeCall() {
  if (outermost == this) outermost = nullptr;
}

std::vector<Problem> CompositeCall::take_problems(const Stream& stream) {
  if (outermost == nullptr || std::exchange(outermost->is_surveyed_, true)) return {};
  std::vector<Problem> problems;
  StreamState state = StreamState::of(stream);
  state.allocator = std::make_shared<Addresses>();
  state.surveyed = &problems;
  try {
    outermost->repeat_on(state.to_stream());
  } catch (const Error& error) {
    // The call itself will meet this, and report it.
    log(LogLevel::debug, "the survey of a call ended early: ", error.what());
  }
  return problems;
}

}  // namespace structjit
