#pragma once

#include <array>

#include "attention/rowwise/arguments.hpp"
#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/operation.hpp"

// The operations beside attention that take each row alone: merging, and appending to pages.
namespace structjit::ops::attention {

/// In the order of a workload's names for them.
enum class RowType { f32, f16, bf16 };
inline constexpr std::array<std::string_view, 3> kRowTypeNames{"f32", "f16", "bf16"};

constexpr DType dtype_of_rows(RowType type) {
  return type == RowType::f32 ? DType::f32 : type == RowType::f16 ? DType::f16 : DType::bf16;
}
constexpr RowType row_type_of(DType dtype) {
  return dtype == DType::f32 ? RowType::f32 : dtype == DType::f16 ? RowType::f16 : RowType::bf16;
}

/// A Plan's operands are a kernels::MergePartsArguments.
struct MergeProblem {
  RowType type;
  bool backward;
  bool unaligned;
  std::int64_t elements;  ///< Of all the parts.
};

inline constexpr std::tuple kMergeFields{choice_field("dtype", &MergeProblem::type, kRowTypeNames),
                                         flag_field("backward", &MergeProblem::backward),
                                         flag_field("unaligned", &MergeProblem::unaligned),
                                         count_field("elements", &MergeProblem::elements)};

/// A Plan's operands are a kernels::AppendArguments.
struct AppendProblem {
  RowType type;
  bool fp8;
  bool unaligned;
  std::int64_t elements;  ///< Of the new keys and values.
};

inline constexpr std::tuple kAppendFields{
    choice_field("dtype", &AppendProblem::type, kRowTypeNames),
    flag_field("fp8", &AppendProblem::fp8), flag_field("unaligned", &AppendProblem::unaligned),
    count_field("elements", &AppendProblem::elements)};

extern const OperationOf<MergeProblem, kMergeFields> kMergeAttention;
extern const OperationOf<AppendProblem, kAppendFields> kAppendToPages;
extern const Schema kMergeAttentionSchema;
extern const Schema kAppendToPagesSchema;

/// Whether each row is contiguous, and made of whole packs at vector-aligned addresses.
inline bool moves_in_packs(const Argument& tensor) {
  constexpr int kPack = kernels::Rowwise::kPack;
  if (!tensor.has_elements()) return true;
  const int size = size_of(tensor.dtype);
  const int last = tensor.rank() - 1;
  auto bits = reinterpret_cast<std::intptr_t>(tensor.data);
  for (int axis = 0; axis < last; ++axis) bits |= broadcast_stride(tensor, axis, last + 1) * size;
  return tensor.extent(last) % kPack == 0 && (*tensor.strides)[last] == 1 &&
         bits % std::min(16, kPack * size) == 0;
}

inline KernelInstance rowwise_kernel(KernelSource source, RowType type, bool unaligned,
                                     const Target& target, std::string_view header,
                                     std::string_view body, std::string_view name) {
  return source.type("Data", dtype_of_rows(type))
      .number("kPack", unaligned ? 1 : kernels::Rowwise::kPack)
      .instantiate(header, body, name,
                   target.kind == DeviceKind::cuda ? kernels::Rowwise::kThreads : 0);
}

inline Grid grid_of_rows(std::int64_t rows) {
  constexpr std::int64_t kBlocksPerTask = 16;
  return {ceil_div(rows, kernels::Rowwise::kRows), kBlocksPerTask};
}

}  // namespace structjit::ops::attention
