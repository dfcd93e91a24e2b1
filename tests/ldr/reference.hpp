#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "tests/support/test_tensor.hpp"

// Krylov products and their gradients, by applying the operator again and again in float64.
namespace structjit::testing::krylov {

/// A subdiagonal, a diagonal, a superdiagonal and the two corners. One that is empty is zero.
using BandValues = std::array<Values, 5>;

/// Calls `visit(band, index, row, column)` for each entry.
template <class Visit>
void for_each_entry(const BandValues& bands, std::size_t n, const Visit& visit) {
  for (std::size_t i = 0; i < bands[0].size(); ++i) visit(0, i, i + 1, i);
  for (std::size_t i = 0; i < bands[1].size(); ++i) visit(1, i, i, i);
  for (std::size_t i = 0; i < bands[2].size(); ++i) visit(2, i, i, i + 1);
  if (!bands[3].empty() && n > 0) visit(3, 0, 0, n - 1);
  if (!bands[4].empty() && n > 0) visit(4, 0, n - 1, 0);
}

/// The matrices Kr(A, v[i]).
class Matrices {
 public:
  Matrices(BandValues bands, const Values& v, std::size_t batch, std::size_t rank, std::size_t n)
      : bands_(std::move(bands)), batch_(batch), rank_(rank), n_(n), columns_(rank * n * n) {
    for (std::size_t i = 0; i < v.size(); ++i) columns_[i / n * n * n + i % n] = v[i].real();
    for (std::size_t column = 0; column < rank * n; ++column) {
      if (column % n == 0) continue;
      for_each_entry(bands_, n, [&](int band, std::size_t i, std::size_t to, std::size_t from) {
        columns_[column * n + to] += bands_[band][i].real() * columns_[(column - 1) * n + from];
      });
    }
  }

  [[nodiscard]] Values times(const Values& w) const {
    std::vector<double> u(batch_ * n_);
    for_each_term([&](std::size_t in_u, std::size_t in_w, std::size_t entry) {
      u[in_u] += columns_[entry] * w[in_w].real();
    });
    return {u.begin(), u.end()};
  }

  [[nodiscard]] Values transposed_times(const Values& u) const {
    std::vector<double> w(batch_ * rank_ * n_);
    for_each_term([&](std::size_t in_u, std::size_t in_w, std::size_t entry) {
      w[in_w] += columns_[entry] * u[in_u].real();
    });
    return {w.begin(), w.end()};
  }

  /// The gradients of dot(u, times(w)), by v and by the bands.
  [[nodiscard]] std::pair<Values, BandValues> gradients(const Values& u, const Values& w) const {
    std::vector<double> of_columns(columns_.size());
    for_each_term([&](std::size_t in_u, std::size_t in_w, std::size_t entry) {
      of_columns[entry] += u[in_u].real() * w[in_w].real();
    });
    BandValues of_bands;
    for (std::size_t band = 0; band < of_bands.size(); ++band)
      of_bands[band].resize(bands_[band].size());
    for (std::size_t column = rank_ * n_; column-- > 0;) {
      if (column % n_ == 0) continue;
      for_each_entry(bands_, n_, [&](int band, std::size_t i, std::size_t to, std::size_t from) {
        const double incoming = of_columns[column * n_ + to];
        of_bands[band][i] += incoming * columns_[(column - 1) * n_ + from];
        of_columns[(column - 1) * n_ + from] += incoming * bands_[band][i].real();
      });
    }
    Values of_v(rank_ * n_);
    for (std::size_t i = 0; i < of_v.size(); ++i) of_v[i] = of_columns[i / n_ * n_ * n_ + i % n_];
    return {of_v, of_bands};
  }

 private:
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    for (std::size_t row = 0; row < batch_; ++row) {
      for (std::size_t column = 0; column < rank_ * n_; ++column) {
        for (std::size_t i = 0; i < n_; ++i)
          visit(row * n_ + i, row * rank_ * n_ + column, column * n_ + i);
      }
    }
  }

  BandValues bands_;
  std::size_t batch_;
  std::size_t rank_;
  std::size_t n_;
  std::vector<double> columns_;
};

}  // namespace structjit::testing::krylov
