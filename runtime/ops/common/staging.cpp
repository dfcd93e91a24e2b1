#include "runtime/ops/common/staging.hpp"

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "runtime/engine/kernel_source.hpp"

namespace structjit {

using kernels::CopyArguments;
using kernels::Matrices;

bool has_packed_rows(const Matrices& matrix, DType dtype) {
  constexpr std::int64_t kLongestStrideOfTma = std::int64_t{1} << 38;
  if (matrix.rows == 0 || matrix.columns == 0) return true;
  const int pack = kPackBytes / size_of(dtype);
  const auto suits_tma = [&](std::int64_t stride, std::int64_t least) {
    return stride % pack == 0 && stride >= least && stride < kLongestStrideOfTma;
  };
  return is_aligned(matrix.data) && matrix.column_stride == 1 && matrix.columns % pack == 0 &&
         (matrix.rows == 1 || suits_tma(matrix.row_stride, matrix.columns)) &&
         (matrix.count == 1 || suits_tma(matrix.stride, matrix.columns));
}

std::int64_t staged_pitch(std::int64_t columns, DType dtype) {
  constexpr std::int64_t kLineBytes = 128;
  const bool is_long = columns * size_of(dtype) > 2 * kLineBytes;
  return round_up(columns, (is_long ? kLineBytes : kPackBytes) / size_of(dtype));
}

KernelInstance staging_kernel(DType dtype) {
  // Only bits are moved, so the two 16-bit types share a kernel.
  return KernelSource()
      .type("Data", is_16_bit(dtype) ? DType::f16 : dtype)
      .instantiate("kit/cuda/copy_matrix.hpp", "CopyMatrix", "copy_matrix",
                   CopyArguments::kThreads);
}

KernelInstance cpu_staging_kernel(DType dtype, const Target& target) {
  return KernelSource()
      .type("Data", is_16_bit(dtype) ? DType::f16 : dtype)
      .number("kVectorBytes", target.vector_bytes)
      .instantiate("kit/cpu/copy_matrix.hpp", "CopyMatrix", "copy_matrix");
}

Matrices Staging::input(Launcher& launcher, const Matrices& matrix) const {
  const Matrices staged = output(launcher, matrix);
  if (!has_packed_rows(matrix, dtype)) copy(launcher, matrix, staged);
  return staged;
}

Matrices Staging::output(Launcher& launcher, const Matrices& matrix) const {
  if (has_packed_rows(matrix, dtype)) return matrix;
  const std::int64_t columns = round_up(matrix.columns, kPackBytes / size_of(dtype));
  const std::int64_t pitch = staged_pitch(columns, dtype);
  const std::int64_t elements = matrix.rows * pitch;
  void* data = launcher.scratch(matrix.count * elements * size_of(dtype));
  return {{data, matrix.rows, columns, pitch, 1}, matrix.count, elements};
}

void Staging::finish(Launcher& launcher, const Matrices& staged, const Matrices& matrix) const {
  if (!has_packed_rows(matrix, dtype)) copy(launcher, staged, matrix);
}

void Staging::copy(Launcher& launcher, const Matrices& from, const Matrices& to) const {
  const CopyArguments arguments{from, to};
  const int side = CopyArguments::block_side(size_of(dtype));
  constexpr std::int64_t kBlocksPerTask = 8;
  launcher.launch(kernel,
                  {to.count * ceil_div(to.rows, side) * ceil_div(to.columns, side), kBlocksPerTask},
                  &arguments);
}

}  // namespace structjit
