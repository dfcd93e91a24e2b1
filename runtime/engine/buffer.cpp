#include <structjit/buffer.hpp>

#include "runtime/core/dtype.hpp"
#include "runtime/core/tensor_checks.hpp"
#include "runtime/core/text.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::detail {
namespace {

void copy_and_wait(const Stream& stream, const TensorView<const void>& buffer, std::size_t count,
                   void* to, const void* from) {
  const StreamState& state = StreamState::of(stream);
  Argument argument("the buffer", &buffer);
  check_any_view(argument, state.device);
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
  check_any_view(from, state.device);
  check_any_view(to, state.device);
  check_shape(from, buffer.shape(), "the shape of the buffer");
  if (!to.has_elements() || from.data == to.data) return;
  const DeviceScope scope(*state.backend, state.native_queue);
  state.backend->copy(state.queue(), buffer.data(), source.data(),
                      static_cast<std::size_t>(to.end_byte - to.first_byte));
}

}  // namespace structjit::detail
