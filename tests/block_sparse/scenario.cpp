#include "tests/block_sparse/scenario.hpp"

#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/block_sparse/schema.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/arithmetic.hpp"

namespace structjit::testing::sparse {
namespace {

std::int64_t unit_of(const Scenario& scenario) { return scenario.tile == 1 ? 24 : scenario.tile; }

bool is_in_gap(const Scenario& scenario, std::int64_t index, std::int64_t extent) {
  return extent > 2 * unit_of(scenario) && index / unit_of(scenario) == 1;
}

SparsePattern random_pattern(const Stream& stream, const Scenario& scenario,
                             std::mt19937_64& random) {
  const auto extent = [&](std::int64_t units, int lack) {
    return std::max<std::int64_t>(units * unit_of(scenario) - (scenario.ragged ? lack : 0), 0);
  };
  const Dims shape{extent(scenario.units_down, 3), extent(scenario.units_across, 5)};
  const auto is_full = [&](int index) { return scenario.skewed && (index == 0 || index == 3); };
  std::bernoulli_distribution is_stored(scenario.density);
  std::vector<std::pair<int, int>> tiles;
  for (int row = 0; row < ceil_div(shape[0], scenario.tile); ++row) {
    for (int column = 0; column < ceil_div(shape[1], scenario.tile); ++column) {
      if (is_in_gap(scenario, row * scenario.tile, shape[0])) continue;
      if (is_in_gap(scenario, column * scenario.tile, shape[1])) continue;
      if (is_full(row) || is_full(column) || is_stored(random)) tiles.emplace_back(row, column);
    }
  }
  std::ranges::shuffle(tiles, random);
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> columns;
  for (const auto& [row, column] : tiles) {
    rows.push_back(row);
    columns.push_back(column);
  }
  return {stream, shape, scenario.tile, rows, columns};
}

Dims dense_shape(const Scenario& scenario, std::int64_t rows) {
  return scenario.vector ? Dims{rows} : Dims{rows, scenario.n};
}

/// Fills a dense input with values up to `scale`, and with NaN where no tile should look.
Values fill_input(TestTensor& tensor, const Scenario& scenario, double scale,
                  std::mt19937_64& random) {
  const std::int64_t rows = tensor.view().shape()[0];
  Values values = random_values(tensor.size(), random);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const bool unused = is_in_gap(scenario, i / (std::ssize(values) / rows), rows);
    values[i] = unused ? std::numeric_limits<double>::quiet_NaN() : scale * values[i].real();
  }
  return tensor.write(values);
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return std::max(x, 0.0);
    case Activation::gelu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
  }
  return {};
}

std::string describe(const Scenario& scenario, const SparsePattern& pattern) {
  return concat(scenario.dtype, " ", pattern.shape(), " with ", pattern.tiles(), " tiles of ",
                scenario.tile, ", dense ", dense_shape(scenario, 0), ", placements ",
                static_cast<int>(scenario.first), " ", static_cast<int>(scenario.second),
                ", stream_k ", static_cast<int>(scenario.stream_k));
}

void check_candidates(const Stream& stream, const std::function<void(const Stream&)>& call,
                      TestTensor& output, const std::function<void(const Values&)>& check) {
  for_each_candidate(stream, call, [&](const Stream& forced) {
    output.poison();
    call(forced);
    const Values result = output.read();
    check(result);
    output.poison();
    call(forced);
    CHECK_MESSAGE((output.read() == result), "a second run gave other bits");
  });
}

}  // namespace

RandomMatrix::RandomMatrix(const Stream& stream, const Scenario& scenario, std::mt19937_64& random)
    : pattern(random_pattern(stream, scenario, random)),
      tensor(stream, scenario.dtype, pattern.values_shape(), scenario.values) {
  refill(scenario.fill, random);
}

void RandomMatrix::refill(double fill, std::mt19937_64& random) {
  std::bernoulli_distribution is_filled(fill);
  std::uniform_real_distribution<double> uniform(-1, 1);
  // The padding gets values too, as it would from a user's initialiser, and must have no effect.
  Values drawn(tensor.size());
  for (Exact& value : drawn) value = is_filled(random) ? uniform(random) : 0;
  values = tensor.write(drawn);
}

void RandomMatrix::for_each_value(
    const std::function<void(std::int64_t, std::int64_t, std::size_t)>& visit) const {
  const std::int64_t tile = pattern.tile();
  const Dims shape = pattern.shape();
  const auto rows = pattern.block_rows();
  const auto columns = pattern.block_columns();
  for (std::int64_t index = 0; index < std::ssize(tensor); ++index) {
    const std::int64_t slot = index / (tile * tile);
    const std::int64_t row = rows[slot] * tile + index / tile % tile;
    const std::int64_t column = columns[slot] * tile + index % tile;
    if (row < shape[0] && column < shape[1]) visit(row, column, index);
  }
}

Values RandomMatrix::times(const Values& b, std::int64_t n, bool transpose) const {
  Values c(pattern.shape()[transpose ? 1 : 0] * n);
  for_each_value([&](std::int64_t row, std::int64_t column, std::size_t index) {
    if (transpose) std::swap(row, column);
    for (std::int64_t j = 0; j < n; ++j)
      c[row * n + j] += values[index].real() * b[column * n + j].real();
  });
  return c;
}

std::optional<Stream> sharing_or_skip(const Stream& stream, const Scenario& scenario) {
  using ops::block_sparse::kSpmm;
  ops::block_sparse::SpmmProblem large{};
  large.precision = ops::block_sparse::Precision::f16;
  large.tile = scenario.tile;
  large.rows = large.inner = large.dense_columns = large.tiles = 1 << 13;
  large.longest_row = large.fill = 1;
  for (const Config& config :
       kSpmm.candidates(kSpmm.erase(large), backend_of(stream.device()).target())) {
    if (config.kernel == "shared") return with_config(stream, config, &kSpmm);
  }
  skip("that kernel needs wgmma");
  return {};
}

void check_spmm(const Stream& stream, const Scenario& scenario) {
  std::mt19937_64 random(scenario.tile + scenario.n);
  const RandomMatrix a(stream, scenario, random);
  INFO(describe(scenario, a.pattern));
  const std::int64_t rows = a.pattern.shape()[scenario.transpose ? 1 : 0];
  const std::int64_t inner = a.pattern.shape()[scenario.transpose ? 0 : 1];
  const std::int64_t n = scenario.vector ? 1 : scenario.n;
  TestTensor b(stream, scenario.dtype, dense_shape(scenario, inner), scenario.first);
  TestTensor c(stream, scenario.dtype, dense_shape(scenario, rows), scenario.second);
  // Sums of about 1 reach the curved part of every activation.
  const double scale = 6 / std::sqrt(inner + 1);
  Values expected = a.times(fill_input(b, scenario, scale, random), n, scenario.transpose);

  const bool by_rows = scenario.bias == BiasAlong::rows;
  const Dims row_bias_shape = scenario.vector ? Dims{rows} : Dims{rows, 1};
  TestTensor bias(stream, scenario.wide_bias ? DType::f32 : scenario.dtype,
                  by_rows ? row_bias_shape : Dims{n}, scenario.first);
  const Values offsets = bias.write(random_values(bias.size(), random));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (scenario.bias != BiasAlong::none) expected[i] += offsets[by_rows ? i / n : i % n];
    expected[i] = activated(scenario.activation, expected[i].real());
  }

  const auto call = [&](const Stream& on) {
    detail::call(on, "spmm",
                 {{"b", b.input()},
                  {"values", a.tensor.input()},
                  {"bias", scenario.bias == BiasAlong::none ? nullptr : &bias.input()},
                  detail::arg_of(a.pattern),
                  {"c", c.view()},
                  {"transpose", scenario.transpose},
                  {"activation", scenario.activation},
                  {"route", scenario.route},
                  {"stream_k", scenario.stream_k}});
  };
  check_candidates(stream, call, c, [&](const Values& result) {
    CHECK(error_of(result, expected) <= tolerance_of(scenario.dtype));
  });
}

void check_sampled(const Stream& stream, const Scenario& scenario) {
  std::mt19937_64 random(scenario.tile + scenario.n);
  RandomMatrix a(stream, scenario, random);
  INFO(describe(scenario, a.pattern));
  const std::int64_t n = scenario.vector ? 1 : scenario.n;
  const Dims shape = a.pattern.shape();
  TestTensor left(stream, scenario.dtype, dense_shape(scenario, shape[0]), scenario.first);
  TestTensor right(stream, scenario.dtype, dense_shape(scenario, shape[1]), scenario.second);
  const Values left_values = fill_input(left, scenario, 1, random);
  const Values right_values = fill_input(right, scenario, 1, random);

  Values expected(a.tensor.size());
  std::vector<bool> is_padding(expected.size(), true);
  a.for_each_value([&](std::int64_t row, std::int64_t column, std::size_t index) {
    double sum = 0;
    for (std::int64_t j = 0; j < n; ++j)
      sum += left_values[row * n + j].real() * right_values[column * n + j].real();
    expected[index] = sum;
    is_padding[index] = false;
  });

  const auto call = [&](const Stream& on) {
    detail::call(on, "sampled_product",
                 {{"left", left.input()},
                  {"right", right.input()},
                  detail::arg_of(a.pattern),
                  {"values", a.tensor.view()}});
  };
  check_candidates(stream, call, a.tensor, [&](const Values& result) {
    CHECK(error_of(result, expected) <= tolerance_of(scenario.dtype));
    int stray = 0;
    for (std::size_t i = 0; i < result.size(); ++i) stray += is_padding[i] && result[i] != 0.0;
    CHECK_MESSAGE(stray == 0, "the padding is not zero");
  });
}

}  // namespace structjit::testing::sparse
