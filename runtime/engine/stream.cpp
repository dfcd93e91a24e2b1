#include <utility>

#include <structjit/buffer.hpp>
#include <structjit/device.hpp>

#include "core/dtype.hpp"
#include "core/log.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cpu/kept_scratch.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

/// Calls `use`, and logs why if that fails.
template <class Use>
void unless_unusable(const Use& use) {
  try {
    use();
  } catch (const Error& error) {
    log(LogLevel::info, error.what());
  }
}

std::vector<Device> usable_gpus() {
  int count = 0;
  unless_unusable([&] { count = cuda::device_count(); });
  std::vector<Device> gpus;
  for (int index = 0; index < count; ++index) {
    unless_unusable([&] {
      cuda::backend(index);
      gpus.push_back(Device::cuda(index));
    });
  }
  return gpus;
}

}  // namespace

Backend& backend_of(Device device) {
  if (device.kind == DeviceKind::cuda) return cuda::backend(device.index);
  if (device != Device::cpu()) {
    fail(ErrorCode::invalid_argument, "device is ", device, ", but the CPU's index must be 0");
  }
  return cpu::backend();
}

DeviceInfo device_info(Device device) {
  Backend& backend = backend_of(device);
  return {backend.target().model, backend.target().architecture, backend.processors()};
}

std::vector<Device> devices() {
  std::vector<Device> usable = usable_gpus();
  unless_unusable([&] {
    device_info(Device::cpu());
    usable.push_back(Device::cpu());
  });
  return usable;
}

Device best_device() {
  const std::vector<Device> gpus = usable_gpus();
  return gpus.empty() ? Device::cpu() : gpus.front();
}

namespace {

std::shared_ptr<const StreamState> borrow(Device device, void* native_handle) {
  Backend& backend = backend_of(device);
  StreamState state{device, &backend, backend.borrow_queue(native_handle)};
  if (device.kind == DeviceKind::cpu) state.allocator = cpu::kept_scratch();
  return std::make_shared<StreamState>(std::move(state));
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

Stream with_config(const Stream& stream, const Config& config, const Operation* only) {
  return with_forced(stream, {.config = config, .only = only});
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

namespace structjit::detail {
namespace {

void copy_and_wait(const Stream& stream, const TensorView<const void>& buffer, std::size_t count,
                   void* to, const void* from) {
  const StreamState& state = StreamState::of(stream);
  Argument argument("the buffer", &buffer);
  check_memory(argument, state.device);
  if (std::cmp_not_equal(count, element_count(buffer.shape()))) {
    fail(ErrorCode::invalid_argument, "values has ", count, " elements, but the buffer has shape ",
         buffer.shape());
  }
  if (count == 0) return;
  const DeviceScope scope(*state.backend, state.native_queue);
  state.backend->copy(state.queue(), to, from,
                      count * static_cast<std::size_t>(size_of(buffer.dtype())));
  state.backend->synchronize(state.native_queue);
}

}  // namespace

std::shared_ptr<void> allocate(Device device, DType dtype, const Dims& shape) {
  Backend& backend = backend_of(device);
  if (!check_extents("the buffer", shape)) return nullptr;
  return backend.allocate_buffer(static_cast<std::size_t>(element_count(shape) * size_of(dtype)));
}

void upload(const Stream& stream, const void* values, std::size_t count,
            const TensorView<void>& buffer) {
  copy_and_wait(stream, buffer, count, buffer.data(), values);
}

void download(const Stream& stream, const TensorView<const void>& buffer, void* values,
              std::size_t count) {
  copy_and_wait(stream, buffer, count, values, buffer.data());
}

void copy(const Stream& stream, const TensorView<const void>& source,
          const TensorView<void>& buffer) {
  const StreamState& state = StreamState::of(stream);
  Argument from("source", &source);
  Argument to("the buffer", &buffer);
  check_memory(from, state.device);
  check_memory(to, state.device);
  check_shape(from, buffer.shape(), "the shape of the buffer");
  if (!to.has_elements() || from.data == to.data) return;
  const DeviceScope scope(*state.backend, state.native_queue);
  state.backend->copy(state.queue(), buffer.data(), source.data(),
                      static_cast<std::size_t>(to.end_byte - to.first_byte));
}

}  // namespace structjit::detail
