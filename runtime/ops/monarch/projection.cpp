// The nearest Monarch matrix, after Dao et al. (2022).
//
// The entries that join one block of each factor make a slice of the matrix that no other pair
// touches. Its rank is the number of features between those two blocks, so the best one is the
// truncated SVD.

#include <cmath>
#include <vector>

#include <structjit/monarch.hpp>

#include "core/host_limits.hpp"
#include "core/text.hpp"
#include "runtime/ops/monarch/low_rank.hpp"
#include "runtime/ops/monarch/weights.hpp"

namespace structjit::detail {
namespace {

using ops::monarch::BlockProblem;
using std::int64_t;

class Projection {
 public:
  Projection(const TensorView<const void>& matrix, const BlockProblem& shape)
      : matrix_(matrix),
        shape_(shape),
        first_(shape.middle_features() * shape.inputs),
        second_(shape.middle_features() * shape.second_outputs) {
    for (int64_t row = 0; row < shape.out_features(); ++row) {
      for (int64_t column = 0; column < shape.in_features(); ++column) {
        const Exact value = entry(row, column);
        if (!std::isfinite(value.real()) || !std::isfinite(value.imag()))
          fail(ErrorCode::invalid_argument, "matrix is not finite at [", row, ", ", column, "]");
        peak_ = std::max({peak_, std::abs(value.real()), std::abs(value.imag())});
      }
    }
  }

  /// Returns the residual.
  double fit() {
    if (peak_ == 0) return 0;
    std::vector<Energy> energies(shape_.blocks * shape_.second_blocks);
    run_on_all_cores(energies.size(), [&](std::size_t pair) {
      const auto number = static_cast<int64_t>(pair);
      energies[pair] = fit_slice(number / shape_.second_blocks, number % shape_.second_blocks);
    });
    Energy total;
    for (const auto& [all, lost] : energies) total = {total.all + all, total.lost + lost};
    return std::sqrt(total.lost / total.all);
  }

  void write(const Argument& first, const Argument& second) const {
    write(first_, first);
    write(second_, second);
  }

 private:
  struct Energy {
    double all = 0;
    double lost = 0;
  };

  [[nodiscard]] Exact entry(int64_t row, int64_t column) const {
    return read_element(shape_.dtype, matrix_.data(),
                        row * matrix_.strides()[0] + column * matrix_.strides()[1]);
  }

  /// As it will be stored, so that the residual counts the rounding too.
  [[nodiscard]] Exact rounded(Exact value) const {
    Exact stored;
    write_element(shape_.dtype, &stored, 0, value);
    return read_element(shape_.dtype, &stored, 0);
  }

  Energy fit_slice(int64_t block, int64_t second_block) {
    const int64_t rows = shape_.second_outputs;
    const int64_t columns = shape_.inputs;
    const int64_t step = shape_.second_blocks;
    std::vector<int64_t> between;
    for (int64_t feature = block * shape_.outputs; feature < (block + 1) * shape_.outputs;
         ++feature) {
      if (feature % step == second_block) between.push_back(feature);
    }
    // Dividing by the peak keeps the squares in range.
    std::vector<Exact> slice(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i)
      slice[i] = entry(i / columns * step + second_block, block * columns + i % columns) / peak_;
    Energy energy{sum_of_squares(slice)};

    const double scale = std::sqrt(peak_);
    const auto terms = ops::monarch::leading_terms(slice, rows, std::ssize(between));
    for (std::size_t i = 0; i < terms.size(); ++i) {
      Exact* row_of_first = &first_[between[i] * columns];
      for (int64_t t = 0; t < columns; ++t) row_of_first[t] = rounded(terms[i].row[t] * scale);
      for (int64_t c = 0; c < rows; ++c) {
        const Exact weight = rounded(terms[i].column[c] * scale);
        second_[(second_block * rows + c) * shape_.second_inputs() + between[i] / step] = weight;
        const Exact factor = weight / peak_;
        for (int64_t t = 0; t < columns; ++t) slice[c * columns + t] -= factor * row_of_first[t];
      }
    }
    energy.lost = sum_of_squares(slice);
    return energy;
  }

  static double sum_of_squares(const std::vector<Exact>& values) {
    double sum = 0;
    for (const Exact value : values) sum += std::norm(value);
    return sum;
  }

  static void write(const std::vector<Exact>& values, const Argument& weights) {
    const kernels::Matrices to = ops::monarch::matrices_of(weights);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t row = i / to.columns;
      write_element(weights.dtype, to.data, to.offset(row / to.rows, row % to.rows, i % to.columns),
                    values[i]);
    }
  }

  const TensorView<const void>& matrix_;
  BlockProblem shape_;
  double peak_ = 0;
  std::vector<Exact> first_;
  std::vector<Exact> second_;
};

}  // namespace

double project_to_monarch(const TensorView<const void>& matrix, const TensorView<void>& w1,
                          const TensorView<void>& w2) {
  Argument dense("matrix", &matrix);
  Argument first("w1", &w1);
  Argument second("w2", &w2);
  for (Argument* tensor : {&dense, &first, &second}) {
    if (tensor->device.kind != DeviceKind::cpu)
      fail(ErrorCode::invalid_argument, tensor->name, " is on ", tensor->device,
           ", but must be on the CPU");
    check_view(*tensor, tensor->device);
  }
  check_dtype(first, dense);
  check_dtype(second, dense);
  const BlockProblem shape = ops::monarch::problem_of_weights(first, second);
  check_shape(
      dense, {shape.out_features(), shape.in_features()},
      concat("the features that w2 of ", w2.shape(), " gives and w1 of ", w1.shape(), " takes"));
  check_disjoint(first, dense);
  check_disjoint(first, second);
  check_disjoint(second, dense);

  Projection projection(matrix, shape);
  const double residual = projection.fit();
  projection.write(first, second);
  return residual;
}

}  // namespace structjit::detail
