#include <utility>

#include "runtime/core/text.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

std::shared_ptr<const StreamState> borrow(Device device, void* native_handle) {
  Backend& backend = backend_of(device);
  return std::make_shared<StreamState>(
      StreamState{device, &backend, backend.borrow_queue(native_handle)});
}

Stream with_forced(const Stream& stream, const Forced& forced) {
  StreamState state = StreamState::of(stream);
  state.own_num_threads = state.queue().num_threads;
  state.own_session = &session_for(state.session().settings(), forced);
  return state.to_stream();
}

}  // namespace

Stream StreamState::to_stream() const { return Stream(std::make_shared<StreamState>(*this)); }

Session& StreamState::session() const {
  return own_session != nullptr ? *own_session : default_session();
}

Queue StreamState::queue() const {
  Queue result = native_queue;
  if (parallel_for) result.parallel_for = &parallel_for;
  result.num_threads = own_session != nullptr ? own_num_threads : default_num_threads();
  return result;
}

Stream::Stream(std::shared_ptr<const StreamState> state) : state_(std::move(state)) {}
Stream::Stream(Device device) : Stream(device, nullptr) {}
Stream::Stream(Device device, void* native_handle) : state_(borrow(device, native_handle)) {}

Stream Stream::create(Device device) {
  std::shared_ptr<void> handle = backend_of(device).create_native_stream();
  StreamState state = *borrow(device, handle.get());
  state.owned_handle = std::move(handle);
  return state.to_stream();
}

Stream Stream::with_settings(const Settings& settings) const {
  StreamState state = *state_;
  state.own_session = &session_for(settings);
  state.own_num_threads = settings.num_threads;
  return state.to_stream();
}

Stream Stream::with_allocator(std::shared_ptr<Allocator> allocator) const {
  StreamState state = *state_;
  state.allocator = std::move(allocator);
  return state.to_stream();
}

Stream Stream::with_parallel_for(ParallelFor parallel_for) const {
  StreamState state = *state_;
  state.parallel_for = std::move(parallel_for);
  return state.to_stream();
}

Device Stream::device() const { return state_->device; }
void* Stream::native_handle() const { return state_->native_queue.native_handle; }

void Stream::synchronize() const {
  const DeviceScope scope(*state_->backend, state_->native_queue);
  state_->backend->synchronize(state_->native_queue);
}

void detail::retain_in_graph(const Stream& stream, std::shared_ptr<void> owned) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  state.backend->retain_in_graph(state.native_queue, std::move(owned));
}

Stream with_config(const Stream& stream, const Config& config) {
  return with_forced(stream, {.config = config});
}

Stream with_fallback(const Stream& stream, std::size_t steps) {
  return with_forced(stream, {.fallback_steps = steps});
}

std::vector<CallInfo> prepare(const Stream& stream,
                              const std::function<void(const Stream&)>& calls) {
  StreamState state = StreamState::of(stream);
  state.prepared = std::make_shared<std::vector<CallInfo>>();
  calls(state.to_stream());
  return *state.prepared;
}

}  // namespace structjit
