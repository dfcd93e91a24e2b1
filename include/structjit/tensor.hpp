#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include <structjit/device.hpp>
#include <structjit/error.hpp>
#include <structjit/types.hpp>

namespace structjit {

/// The extents or the strides of a tensor, outermost axis first.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) {
      throw Error(ErrorCode::invalid_argument,
                  "a tensor can have at most " + std::to_string(kMaxRank) + " axes");
    }
    (*this)[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }

  friend bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// The strides of a dense row-major tensor.
inline Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // Unsigned: an absurd shape must reach the call that reports it.
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

/// A strided window on memory that someone else owns. Strides count elements, and may be negative
/// or, in an input, zero. `TensorView<const T>` is read-only.
///
/// `TensorView<void>` and `TensorView<const void>` carry their element type at run time, for
/// language bindings. Calls check it when they are made.
template <class T>
class TensorView {
  using Value = std::remove_const_t<T>;
  static_assert(Storable<Value> || std::is_void_v<Value>,
                "not an element type of structjit; for __half, __nv_bfloat16 and cuComplex "
                "pointers write f16, bf16 and c64, or leave the type out");

 public:
  using Untyped = TensorView<std::conditional_t<std::is_const_v<T>, const void, void>>;

  /// Dense and row-major.
  TensorView(Device device, T* data, const Dims& shape)
    requires Storable<Value>
      : TensorView(device, data, shape, contiguous_strides(shape)) {}

  TensorView(Device device, T* data, const Dims& shape, const Dims& strides)
    requires Storable<Value>
      : data_(data), shape_(shape), strides_(strides), device_(device), dtype_(dtype_of<Value>) {}

  /// Both take a pointer to __half, __nv_bfloat16, cuComplex or cuDoubleComplex as well.
  template <detail::StandsFor<T> Cuda>
  TensorView(Device device, Cuda* data, const Dims& shape, const Dims& strides)
      : TensorView(device, reinterpret_cast<T*>(data), shape, strides) {}

  template <detail::StandsFor<T> Cuda>
  TensorView(Device device, Cuda* data, const Dims& shape)
      : TensorView(device, data, shape, contiguous_strides(shape)) {}

  TensorView(Device device, DType dtype, T* data, const Dims& shape, const Dims& strides)
    requires std::is_void_v<Value>
      : data_(data), shape_(shape), strides_(strides), device_(device), dtype_(dtype) {}

  /// A writable view can stand in for a read-only one.
  template <class Writable>
    requires(!std::is_const_v<Writable> && std::is_same_v<const Writable, T>)
  TensorView(const TensorView<Writable>& other)
      : data_(other.data()),
        shape_(other.shape()),
        strides_(other.strides()),
        device_(other.device()),
        dtype_(other.dtype()) {}

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Untyped untyped() const { return {device_, dtype_, data_, shape_, strides_}; }

 private:
  T* data_;
  Dims shape_;
  Dims strides_;
  Device device_;
  DType dtype_;
};

template <class Cuda, class T = detail::ElementFor<Cuda>>
TensorView(Device, Cuda*, const Dims&) -> TensorView<T>;
template <class Cuda, class T = detail::ElementFor<Cuda>>
TensorView(Device, Cuda*, const Dims&, const Dims&) -> TensorView<T>;

}  // namespace structjit
