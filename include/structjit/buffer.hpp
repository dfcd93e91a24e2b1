#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

namespace structjit {

namespace detail {
STRUCTJIT_API std::shared_ptr<void> allocate(Device device, DType dtype, const Dims& shape);
STRUCTJIT_API void upload(const Stream& stream, const void* values, std::size_t count,
                          const TensorView<void>& buffer);
STRUCTJIT_API void download(const Stream& stream, const TensorView<const void>& buffer,
                            void* values, std::size_t count);
STRUCTJIT_API void copy(const Stream& stream, const TensorView<const void>& source,
                        const TensorView<void>& buffer);
}  // namespace detail

/// Owns a dense row-major tensor on a device. It must outlive the queued work that uses it.
template <Storable T>
class Buffer {
 public:
  /// The elements are not initialised.
  Buffer(Device device, const Dims& shape)
      : memory_(detail::allocate(device, dtype_of<T>, shape)), shape_(shape), device_(device) {}

  /// A copy of host values, on the stream's device.
  Buffer(const Stream& stream, const Dims& shape, std::span<const T> values)
      : Buffer(stream.device(), shape) {
    upload(stream, values);
  }

  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() = default;

  [[nodiscard]] T* data() { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const { return static_cast<const T*>(memory_.get()); }
  [[nodiscard]] TensorView<T> view() { return {device_, data(), shape_}; }
  [[nodiscard]] TensorView<const T> view() const { return {device_, data(), shape_}; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] Device device() const { return device_; }

  /// The number of elements.
  [[nodiscard]] std::size_t size() const {
    std::size_t count = 1;
    for (const std::int64_t extent : shape_) count *= static_cast<std::size_t>(extent);
    return count;
  }

  /// Both copies run after the work already on `stream`, and have finished when they return.
  void upload(const Stream& stream, std::span<const T> values) {
    detail::upload(stream, values.data(), values.size(), view().untyped());
  }
  [[nodiscard]] std::vector<T> download(const Stream& stream) const {
    // A vector of bool has no array to copy into.
    constexpr bool kIsBool = std::is_same_v<T, bool>;
    std::vector<std::conditional_t<kIsBool, char, T>> values(size());
    detail::download(stream, view().untyped(), values.data(), values.size());
    if constexpr (kIsBool) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// Queues a copy from a buffer of the same shape, on the same device.
  void copy_from(const Stream& stream, const Buffer& source) {
    detail::copy(stream, source.view().untyped(), view().untyped());
  }

 private:
  std::shared_ptr<void> memory_;
  Dims shape_;
  Device device_;
};

}  // namespace structjit
