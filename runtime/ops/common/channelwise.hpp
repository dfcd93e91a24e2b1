#pragma once

#include <array>
#include <string_view>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "kit/channelwise/pieces.hpp"
#include "runtime/engine/plan.hpp"

// For operations that carry a state along time, for each channel of [batch, time, channels].
namespace structjit::ops::channelwise {

using kernels::channelwise::Operand;
using kernels::channelwise::Pieces;
using kernels::channelwise::Sequences;

/// In the order of a workload's names for them.
enum class DataType { f32, f16, bf16 };
inline constexpr std::array<std::string_view, 3> kDataTypeNames{"f32", "f16", "bf16"};

constexpr DType dtype_of_data(DataType type) {
  return std::array{DType::f32, DType::f16, DType::bf16}[static_cast<std::size_t>(type)];
}
constexpr DataType data_type_of(DType dtype) {
  if (dtype == DType::f32) return DataType::f32;
  return dtype == DType::f16 ? DataType::f16 : DataType::bf16;
}

/// Throws an Error unless the tensor has from `least` to `most` axes, which `axes` names.
void check_rank(const Argument& tensor, int least, int most, std::string_view axes);

/// The tensor has at most four axes.
Operand operand_of(const Argument& tensor);
/// With a new axis of one element.
Operand with_axis(Operand operand, int axis);
/// Row-major. `inner` has the extents of all but the first.
Operand dense_operand(const void* data, DType dtype, const Dims& inner);
/// Dense [batch, time, channels], in either order of the last two.
Operand dense_data(const void* data, DType dtype, std::int64_t length, std::int64_t channels,
                   bool time_last);

/// They may be absent.
void check_offsets_shape(const Argument& offsets);

/// Both check the shape of the indices, which may be absent.
Sequences sequences_of(const Argument& data, const Argument& offsets);
Sequences steps_of(const Argument& data, std::int64_t length, const Argument& pool,
                   const Argument& slots);

/// Each sequence of a dense batch has at least `fewest`.
Pieces pieces_of(const Sequences& all, std::int64_t length, std::int64_t fewest);

/// On the CPU, throws an Error for offsets that fall or are out of range, and for slots that repeat
/// or are past the pool. A GPU's kernels keep within their tensors whatever these hold.
void check_indices(const Launcher& launcher, const Sequences& sequences);

inline bool is_time_last(const Operand& data) {
  return data.strides[1] == 1 && data.strides[2] != 1;
}

/// As usual_fallback, and then clears a flag whose kernels are only faster.
Problem fallback_clearing(const Problem& bucket, std::string_view flag);
inline Problem fallback(const Problem& bucket) { return fallback_clearing(bucket, "time_last"); }

}  // namespace structjit::ops::channelwise
