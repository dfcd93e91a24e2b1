#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <structjit/learned_fft.hpp>

#include "runtime/ops/learned/fourier.hpp"

namespace structjit::ops::learned {

/// The matrix that a butterfly is fitted to.
class Goal {
 public:
  /// Writes the matrix's product with one probe, over gain().
  using Response = std::function<void(std::int64_t probe, std::span<c64> result)>;

  virtual ~Goal() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  /// The root mean square of its singular values. Fitting divides that out.
  [[nodiscard]] virtual double gain() const = 0;
  virtual void read_column(std::int64_t column, std::span<Exact> entries) const = 0;
  /// How many columns its residual is measured on.
  [[nodiscard]] virtual std::int64_t columns_to_check() const { return size(); }

  /// Probe j has phases[t] * exp(-2 pi i j t / n) at t. The n probes are dense and orthogonal, so
  /// their mean squared error is the matrix's, and a product with one takes only O(n) time.
  [[nodiscard]] virtual Response response(std::span<const Exact> phases) const = 0;
};

class FourierGoal final : public Goal {
 public:
  /// Throws an Error if no butterfly has this size.
  FourierGoal(std::int64_t size, bool inverse);

  [[nodiscard]] std::int64_t size() const override { return fourier_.size(); }
  [[nodiscard]] double gain() const override;
  [[nodiscard]] std::int64_t columns_to_check() const override;
  void read_column(std::int64_t column, std::span<Exact> entries) const override;
  [[nodiscard]] Response response(std::span<const Exact> phases) const override;

 private:
  HostFourier fourier_;
  bool inverse_;
};

class MatrixGoal final : public Goal {
 public:
  /// Throws an Error that says what is wrong with `matrix`, which must outlive this.
  explicit MatrixGoal(const TensorView<const void>& matrix);

  [[nodiscard]] std::int64_t size() const override { return matrix_.shape()[0]; }
  [[nodiscard]] double gain() const override { return gain_; }
  void read_column(std::int64_t column, std::span<Exact> entries) const override;
  [[nodiscard]] Response response(std::span<const Exact> phases) const override;

  /// An entry over gain().
  [[nodiscard]] Exact normalized(std::int64_t row, std::int64_t column) const;

 private:
  [[nodiscard]] Exact entry(std::int64_t row, std::int64_t column) const;

  TensorView<const void> matrix_;
  double gain_ = 0;
};

/// The column that each input position of the butterfly stands for.
std::vector<std::int64_t> input_order(std::int64_t size, bool bit_reversal);

/// Both give the twiddle of the goal over its gain.
std::vector<c64> train(const Stream& stream, const Goal& goal, bool bit_reversal,
                       const TrainingOptions& options);
std::vector<c64> factorize(const MatrixGoal& goal, bool bit_reversal);

/// Runs the butterfly's kernel on unit vectors.
Residual measure_residual(const Stream& stream, const Goal& goal,
                          const LearnedButterfly& butterfly);

}  // namespace structjit::ops::learned
