#include "core/tensor_checks.hpp"

#include <cstdlib>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit {
namespace {

/// Far beyond any memory, and small enough that byte offsets and their sums cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 52;

bool multiply_within_limit(std::int64_t a, std::int64_t b, std::int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxElements &&
         product >= -kMaxElements;
}

/// Each axis must step over everything that the axes with smaller strides reach.
void check_writes_once(const Argument& output) {
  const Dims& shape = *output.shape;
  const Dims& strides = *output.strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(strides[axis]);
    std::int64_t reach = 0;
    for (int inner = 0; inner < shape.size(); ++inner) {
      if (inner != axis && shape[inner] > 1 && std::abs(strides[inner]) <= stride) {
        reach += (shape[inner] - 1) * std::abs(strides[inner]);
      }
    }
    if (stride <= reach) {
      fail(ErrorCode::invalid_argument, output.name, " overlaps itself: with shape ", shape,
           " and strides ", strides, ", stride ", strides[axis], " of axis ", axis,
           " does not step past the other axes; each element of an output needs its own memory");
    }
  }
}

bool is_same_view(const Argument& a, const Argument& b) {
  if (a.data != b.data || a.dtype != b.dtype || *a.shape != *b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if ((*a.shape)[axis] > 1 && (*a.strides)[axis] != (*b.strides)[axis]) return false;
  }
  return true;
}

/// How many bytes a view spans when addresses are taken modulo `pitch`.
std::int64_t span_modulo(const Argument& view, std::int64_t pitch) {
  std::int64_t span = size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if ((*view.shape)[axis] == 1) continue;
    const std::int64_t step = std::abs((*view.strides)[axis]) * size_of(view.dtype);
    if (step % pitch != 0) span += ((*view.shape)[axis] - 1) * step;
  }
  return span;
}

/// True for views that interleave without touching, like two column ranges of one matrix.
bool interleave(const Argument& a, const Argument& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if ((*a.shape)[axis] == 1 || (*a.strides)[axis] == 0) continue;
    const std::int64_t pitch = std::abs((*a.strides)[axis]) * size_of(a.dtype);
    const std::int64_t gap = ((b.first_byte - a.first_byte) % pitch + pitch) % pitch;
    if (span_modulo(a, pitch) <= gap && gap + span_modulo(b, pitch) <= pitch) return true;
  }
  return false;
}

bool may_overlap(const Argument& a, const Argument& b) {
  return share_bytes(a, b) && !interleave(a, b) && !interleave(b, a);
}

}  // namespace

bool check_extents(std::string_view name, const Dims& shape) {
  bool has_elements = true;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent == 0) {
      has_elements = false;
    } else if (extent < 0 || !multiply_within_limit(count, extent, count)) {
      fail(ErrorCode::invalid_argument, name, " has shape ", shape,
           "; extents must not be negative, and their product must be at most 2^52");
    }
  }
  return has_elements;
}

Device device_of(sj_device device) {
  if (device.kind != SJ_CPU && device.kind != SJ_CUDA)
    fail(ErrorCode::invalid_argument, "a device's kind is ", device.kind,
         ", but must be SJ_CPU or SJ_CUDA");
  return {static_cast<DeviceKind>(device.kind), device.index};
}

void read_dims(std::string_view name, const sj_tensor& tensor, Dims& shape, Dims& strides) {
  if (tensor.rank < 0 || tensor.rank > Dims::kMaxRank) {
    fail(ErrorCode::invalid_argument, name, " has ", tensor.rank, " axes, but may have 0 to ",
         Dims::kMaxRank);
  }
  if (tensor.rank > 0 && tensor.shape == nullptr)
    fail(ErrorCode::invalid_argument, name, " has a null shape");
  for (int axis = 0; axis < tensor.rank; ++axis) {
    shape.push_back(tensor.shape[axis]);
    if (tensor.strides != nullptr) strides.push_back(tensor.strides[axis]);
  }
  if (tensor.strides == nullptr) strides = contiguous_strides(shape);
}

bool is_misaligned(const Argument& argument) {
  const int alignment = size_of(argument.dtype) / (is_complex(argument.dtype) ? 2 : 1);
  return (argument.first_byte & (alignment - 1)) != 0;
}

void check_view(Argument& argument, Device device) {
  check_memory(argument, device);
  if (argument && !is_arithmetic(argument.dtype)) {
    fail(ErrorCode::invalid_type, argument.name, " is ", argument.dtype,
         ", but must have a floating-point type",
         is_index(argument.dtype) ? "" : " of 16 bits or more");
  }
  if (is_misaligned(argument)) {
    fail(ErrorCode::unsupported_layout, argument.name, " is not aligned as ", argument.dtype,
         " must be");
  }
}

void check_memory(Argument& argument, Device device) {
  if (!argument) return;
  const Dims& shape = *argument.shape;
  const Dims& strides = *argument.strides;
  if (argument.device != device) {
    fail(ErrorCode::invalid_argument, argument.name, " is on ", argument.device,
         ", but the stream is on ", device);
  }
  if (!is_known(argument.dtype)) {
    fail(ErrorCode::invalid_type, argument.name, " has an unknown element type");
  }
  if (strides.size() != shape.size()) {
    fail(ErrorCode::invalid_argument, argument.name, " has shape ", shape, " but strides ", strides,
         "; it needs one stride for each axis");
  }
  if (!check_extents(argument.name, shape)) return;

  const int size = size_of(argument.dtype);
  const auto address = reinterpret_cast<std::intptr_t>(argument.data);
  if (address == 0) {
    fail(ErrorCode::invalid_argument, argument.name, " is a null pointer, but has shape ", shape);
  }
  argument.first_byte = address;
  argument.end_byte = address + size;
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (!multiply_within_limit(shape[axis] - 1, strides[axis], reach)) {
      fail(ErrorCode::invalid_argument, argument.name, " has stride ", strides[axis], " on axis ",
           axis, ", which reaches past 2^52 elements");
    }
    (reach < 0 ? argument.first_byte : argument.end_byte) += reach * size;
  }
  if (argument.is_output) check_writes_once(argument);
}

void check_dtype(const Argument& argument, const Argument& like) {
  if (argument && argument.dtype != like.dtype) {
    fail(ErrorCode::invalid_type, argument.name, " is ", argument.dtype, ", but must be ",
         like.dtype, " like ", like.name);
  }
}

void check_dtype(const Argument& argument, DType dtype, const Argument* source) {
  if (argument && argument.dtype != dtype) {
    fail(ErrorCode::invalid_type, argument.name, " is ", argument.dtype, ", but must be ", dtype,
         source != nullptr ? concat(" to match ", source->name) : "");
  }
}

void check_dtype_or_accumulator(const Argument& argument, const Argument& like) {
  if (argument && argument.dtype != like.dtype && argument.dtype != accumulator_of(like.dtype)) {
    fail(ErrorCode::invalid_type, argument.name, " is ", argument.dtype, ", but must be ",
         like.dtype, " like ", like.name, is_16_bit(like.dtype) ? ", or f32" : "");
  }
}

void check_shape(const Argument& argument, const Dims& shape, std::string_view description) {
  if (argument && *argument.shape != shape) {
    fail(ErrorCode::invalid_argument, argument.name, " has shape ", *argument.shape, ", but needs ",
         shape, ", ", description);
  }
}

void check_broadcasts(const Argument& argument, const Dims& shape, std::string_view description) {
  if (!argument) return;
  const int missing = shape.size() - argument.rank();
  bool fits = missing >= 0;
  for (int axis = 0; fits && axis < argument.rank(); ++axis) {
    const std::int64_t extent = (*argument.shape)[axis];
    fits = extent == 1 || extent == shape[axis + missing];
  }
  if (!fits) {
    fail(ErrorCode::invalid_argument, argument.name, " has shape ", *argument.shape,
         ", which does not broadcast to ", shape, ", ", description);
  }
}

int check_axis(int axis, const Argument& argument) {
  const int rank = argument.rank();
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::invalid_argument, "axis is ", axis, ", but ", argument.name, " has shape ",
         *argument.shape, ", with ", rank, rank == 1 ? " axis" : " axes");
  }
  return axis < 0 ? axis + rank : axis;
}

void check_disjoint(const Argument& output, const Argument& other) {
  if (may_overlap(output, other)) {
    fail(ErrorCode::invalid_argument, output.name, " overlaps ", other.name,
         "; they need separate memory");
  }
}

void check_disjoint_or_in_place(const Argument& output, const Argument& other) {
  if (may_overlap(output, other) && !is_same_view(output, other)) {
    fail(ErrorCode::invalid_argument, output.name, " partly overlaps ", other.name,
         "; they need separate memory, or the same pointer, type, shape and strides");
  }
}

Dims with_extent(const Argument& tensor, int axis, std::int64_t extent) {
  Dims shape = *tensor.shape;
  shape[axis] = extent;
  return shape;
}

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

}  // namespace structjit
