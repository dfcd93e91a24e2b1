#include "runtime/ops/monarch/low_rank.hpp"

#include <algorithm>
#include <cmath>

#include <Eigen/Eigenvalues>

namespace structjit::ops::monarch {
namespace {

/// The left singular vectors are the eigenvectors of the matrix times its adjoint.
template <class Matrix>
std::vector<RankOneTerm> terms_of_wide(const Matrix& matrix, std::int64_t count) {
  const Matrix adjoint = matrix.adjoint();
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(Matrix(matrix * adjoint));
  const Matrix leading =
      solver.eigenvectors().rightCols(std::min<std::int64_t>(count, matrix.rows()));
  const Matrix shares = adjoint * leading;
  std::vector<RankOneTerm> terms;
  for (Eigen::Index i = leading.cols() - 1; i >= 0; --i) {
    const double balance = std::sqrt(shares.col(i).norm());
    if (balance == 0) continue;
    RankOneTerm& term = terms.emplace_back();
    for (const auto value : leading.col(i)) term.column.emplace_back(value * balance);
    for (const auto value : shares.col(i)) term.row.emplace_back(std::conj(value) / balance);
  }
  return terms;
}

}  // namespace

std::vector<RankOneTerm> leading_terms(std::span<const Exact> matrix, std::int64_t rows,
                                       std::int64_t count) {
  if (count == 0) return {};
  // Eigen is column-major, so this is the transpose.
  const std::int64_t columns = std::ssize(matrix) / rows;
  Eigen::MatrixXcd wide = Eigen::Map<const Eigen::MatrixXcd>(matrix.data(), columns, rows);
  const bool is_transposed = columns <= rows;
  if (!is_transposed) wide.transposeInPlace();
  const bool is_real = std::ranges::all_of(matrix, [](Exact value) { return value.imag() == 0; });
  std::vector<RankOneTerm> terms =
      is_real ? terms_of_wide<Eigen::MatrixXd>(wide.real(), count) : terms_of_wide(wide, count);
  for (RankOneTerm& term : terms) {
    if (is_transposed) std::swap(term.column, term.row);
  }
  return terms;
}

}  // namespace structjit::ops::monarch
