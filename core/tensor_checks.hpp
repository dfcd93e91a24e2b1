#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include <structjit/structjit.h>
#include <structjit/tensor.hpp>

namespace structjit {

/// A call's tensor argument, under the name that errors give it. It may be absent.
struct Argument {
  std::string_view name;
  const void* data = nullptr;
  const Dims* shape = nullptr;
  const Dims* strides = nullptr;
  Device device{};
  DType dtype{};
  bool is_output = false;

  /// Set by check_memory: the elements lie in [first_byte, end_byte).
  std::intptr_t first_byte = 0;
  std::intptr_t end_byte = 0;

  constexpr Argument() = default;

  template <class Void>
  Argument(std::string_view argument_name, const TensorView<Void>* view)
      : name(argument_name), is_output(!std::is_const_v<Void>) {
    if (view == nullptr) return;
    data = view->data();
    shape = &view->shape();
    strides = &view->strides();
    device = view->device();
    dtype = view->dtype();
  }

  explicit operator bool() const { return shape != nullptr; }
  [[nodiscard]] int rank() const { return shape->size(); }
  /// A negative axis counts from the end.
  [[nodiscard]] std::int64_t extent(int axis) const {
    return (*shape)[axis < 0 ? axis + rank() : axis];
  }
  [[nodiscard]] TensorView<void> view() const {
    return {device, dtype, const_cast<void*>(data), *shape, *strides};
  }
  [[nodiscard]] bool has_elements() const {
    return shape != nullptr && std::ranges::find(*shape, 0) == shape->end();
  }
};

/// Throws an Error if an extent is negative or the tensor is absurdly large. Returns false if it is
/// empty.
bool check_extents(std::string_view name, const Dims& shape);

/// Both throw an Error if the C struct makes no sense.
Device device_of(sj_device device);
void read_dims(std::string_view name, const sj_tensor& tensor, Dims& shape, Dims& strides);

// Every check below passes an absent argument, and throws an Error that names one that fails.

/// What holds for any argument: it is on `device`, its extents and strides are sane, its pointer is
/// not null, and an output writes no element twice.
void check_memory(Argument& argument, Device device);

bool is_misaligned(const Argument& argument);

/// As check_memory, for data that the host reads where it lies: it is aligned, and has a
/// floating-point type.
void check_view(Argument& argument, Device device);

void check_dtype(const Argument& argument, const Argument& like);
/// `source` is the tensor that `dtype` follows from.
void check_dtype(const Argument& argument, DType dtype, const Argument* source = nullptr);

/// As check_dtype, but float32 is taken too beside a 16-bit type.
void check_dtype_or_accumulator(const Argument& argument, const Argument& like);

/// `description` says where `shape` comes from: "the shape of x".
void check_shape(const Argument& argument, const Dims& shape, std::string_view description);
void check_broadcasts(const Argument& argument, const Dims& shape, std::string_view description);

/// Returns `axis` counted from the front.
int check_axis(int axis, const Argument& argument);

/// Whether their ranges of addresses meet. Both have been through check_memory.
inline bool share_bytes(const Argument& a, const Argument& b) {
  return a.first_byte < b.end_byte && b.first_byte < a.end_byte;
}

void check_disjoint(const Argument& output, const Argument& other);
/// As check_disjoint, but being the very same view is allowed.
void check_disjoint_or_in_place(const Argument& output, const Argument& other);

/// The argument's shape, with another extent along `axis`.
Dims with_extent(const Argument& tensor, int axis, std::int64_t extent);

/// The number of elements of a shape that has been checked.
std::int64_t element_count(const Dims& shape);

/// The stride along `axis` of a shape with `rank` axes, to which the argument broadcasts.
inline std::int64_t broadcast_stride(const Argument& argument, int axis, int rank) {
  const int own_axis = axis - (rank - argument.rank());
  return own_axis < 0 || (*argument.shape)[own_axis] == 1 ? 0 : (*argument.strides)[own_axis];
}

}  // namespace structjit
