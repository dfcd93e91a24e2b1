#include "runtime/ops/common/staging.hpp"

#include "runtime/core/arithmetic.hpp"
#include "runtime/core/dtype.hpp"
#include "runtime/engine/kernel_source.hpp"

namespace structjit {

using kernels::CopyArguments;
using kernels::Matrix;

bool has_packed_rows(const Matrix& matrix, DType dtype) {
  constexpr std::int64_t kLongestStrideOfTma = std::int64_t{1} << 38;
  if (matrix.rows == 0 || matrix.columns == 0) return true;
  const int pack = kPackBytes / size_of(dtype);
  const bool rows_ascend = matrix.row_stride % pack == 0 && matrix.row_stride >= matrix.columns &&
                           matrix.row_stride < kLongestStrideOfTma;
  return is_aligned(matrix.data) && matrix.column_stride == 1 && matrix.columns % pack == 0 &&
         (matrix.rows == 1 || rows_ascend);
}

Kernel staging_kernel(DType dtype) {
  // Only bits are moved, so the two 16-bit types share a kernel.
  return KernelSource()
      .type("Data", is_16_bit(dtype) ? DType::f16 : dtype)
      .instantiate("common/cuda/copy_matrix.hpp", "CopyMatrix", "copy_matrix",
                   CopyArguments::kThreads);
}

Matrix Staging::input(Launcher& launcher, const Matrix& matrix) const {
  const Matrix staged = output(launcher, matrix);
  if (!has_packed_rows(matrix, dtype)) copy(launcher, matrix, staged);
  return staged;
}

Matrix Staging::output(Launcher& launcher, const Matrix& matrix) const {
  if (has_packed_rows(matrix, dtype)) return matrix;
  const std::int64_t columns = round_up(matrix.columns, kPackBytes / size_of(dtype));
  return {launcher.scratch(matrix.rows * columns * size_of(dtype)), matrix.rows, columns, columns,
          1};
}

void Staging::finish(Launcher& launcher, const Matrix& staged, const Matrix& matrix) const {
  if (!has_packed_rows(matrix, dtype)) copy(launcher, staged, matrix);
}

void Staging::copy(Launcher& launcher, const Matrix& from, const Matrix& to) const {
  const CopyArguments arguments{from, to};
  launcher.launch(kernel,
                  {ceil_div(to.rows, CopyArguments::kBlockSide) *
                   ceil_div(to.columns, CopyArguments::kBlockSide)},
                  &arguments);
}

}  // namespace structjit
