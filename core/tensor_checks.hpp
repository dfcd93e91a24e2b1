#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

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

  /// Set by check_view: the elements lie in [first_byte, end_byte).
  std::intptr_t first_byte = 0;
  std::intptr_t end_byte = 0;

  Argument() = default;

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
  [[nodiscard]] bool has_elements() const {
    return shape != nullptr && std::ranges::find(*shape, 0) == shape->end();
  }
};

/// Throws an Error if an extent is negative or the tensor is absurdly large. Returns false if it is
/// empty.
bool check_extents(std::string_view name, const Dims& shape);

// Every check below passes an absent argument, and throws an Error that names one that fails.

/// What holds for any argument: it is on `device`, its extents and strides are sane, its pointer is
/// neither null nor misaligned, and an output writes no element twice.
void check_any_view(Argument& argument, Device device);

/// As check_any_view, for data: its type is a floating-point one.
void check_view(Argument& argument, Device device);

/// As check_any_view, for indices or a mask: its type is `dtype`.
void check_index_view(Argument& argument, Device device, DType dtype = DType::i32);

void check_dtype(const Argument& argument, const Argument& like);

/// As check_dtype, but float32 is taken too beside a 16-bit type.
void check_dtype_or_accumulator(const Argument& argument, const Argument& like);

/// `description` says where `shape` comes from: "the shape of x".
void check_shape(const Argument& argument, const Dims& shape, std::string_view description);
void check_broadcasts(const Argument& argument, const Dims& shape, std::string_view description);

/// Returns `axis` counted from the front.
int check_axis(int axis, const Argument& argument);

/// `output` shares no memory with any of `others`. All have been through check_view.
void check_disjoint(const Argument& output, std::initializer_list<const Argument*> others);

/// As check_disjoint, but being the very same view as one of them is allowed.
void check_disjoint_or_in_place(const Argument& output,
                                std::initializer_list<const Argument*> others);

/// The number of elements of a shape that has been checked.
std::int64_t element_count(const Dims& shape);

/// The stride along `axis` of a shape with `rank` axes, to which the argument broadcasts.
inline std::int64_t broadcast_stride(const Argument& argument, int axis, int rank) {
  const int own_axis = axis - (rank - argument.rank());
  return own_axis < 0 || (*argument.shape)[own_axis] == 1 ? 0 : (*argument.strides)[own_axis];
}

}  // namespace structjit
