#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/arithmetic.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/block_sparse/operands.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::block_sparse {
namespace {

using kernels::Matrix;
using kernels::Nonlinearity;

/// The extents of a trial, which are a Problem's unless it is huge or contradicts itself.
struct Extents {
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t dense_columns;
  std::int64_t tiles;
};

template <class Typed>
Extents extents_for(const Typed& problem, bool vector, Device device) {
  constexpr std::int64_t kLongestSide = 1 << 21;
  const std::int64_t most = max_trial_elements(device);
  const std::int64_t pack = problem.unaligned ? 1 : 16 / size_of(problem.dtype());
  const auto side = [&](std::int64_t extent, std::int64_t limit) {
    return round_up(std::clamp<std::int64_t>(extent, 1, limit), pack);
  };
  const std::int64_t rows = side(problem.rows, kLongestSide);
  const std::int64_t inner = side(problem.inner, kLongestSide);
  const std::int64_t grid = ceil_div(rows, problem.tile) * ceil_div(inner, problem.tile);
  const std::int64_t most_tiles = std::min(most / (problem.tile * problem.tile), kLongestSide);
  return {rows, inner, vector ? 1 : side(problem.dense_columns, most / std::max(rows, inner)),
          std::clamp<std::int64_t>(problem.tiles, 1, std::min(grid, most_tiles))};
}

/// The block columns in each block row. The k-th longest row has `longest` / k tiles, or else its
/// share of those that are left.
using Pattern = std::vector<std::vector<std::int32_t>>;

Pattern random_pattern(const Extents& extents, std::int64_t tile, std::int64_t longest) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp): every trial is meant to be the same.
  Pattern pattern(static_cast<std::size_t>(ceil_div(extents.rows, tile)));
  std::vector<std::int32_t> columns(static_cast<std::size_t>(ceil_div(extents.inner, tile)));
  std::iota(columns.begin(), columns.end(), 0);
  std::int64_t left = extents.tiles;
  std::int64_t rank = 0;
  for (std::vector<std::int32_t>& row : pattern) {
    const std::int64_t share = ceil_div(left, std::ssize(pattern) - rank++);
    const std::int64_t count =
        std::min({std::max(longest / rank, share), left, std::ssize(columns)});
    for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
      std::swap(columns[i], columns[i + random() % (columns.size() - i)]);
    }
    row.assign(columns.begin(), columns.begin() + count);
    std::ranges::sort(row);
    left -= count;
  }
  std::ranges::shuffle(pattern, random);
  return pattern;
}

/// `pattern` is that of op(A). Its tiles are stored in its order.
Schedule schedule_of(const Pattern& pattern, const Extents& extents, std::int64_t tile,
                     std::int64_t fill, bool transposed) {
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> columns;
  std::int64_t longest = 0;
  for (std::int32_t row = 0; const std::vector<std::int32_t>& own : pattern) {
    rows.insert(rows.end(), own.size(), row++);
    columns.insert(columns.end(), own.begin(), own.end());
    longest = std::max(longest, std::ssize(own));
  }
  const std::int64_t most_nonzeros = ceil_div(longest * fill, tile);
  TileList list{extents.rows, extents.inner,           tile,          rows,
                columns,      std::ssize(rows) * fill, most_nonzeros, most_nonzeros};
  if (transposed) {
    std::swap(list.rows, list.columns);
    std::swap(list.block_rows, list.block_columns);
  }
  return make_schedule(list);
}

std::int64_t first_slot(const Pattern& pattern, std::int64_t block_row) {
  return std::accumulate(pattern.begin(), pattern.begin() + block_row, std::int64_t{0},
                         [](std::int64_t sum, const auto& row) { return sum + std::ssize(row); });
}

Matrix dense_matrix(const void* data, std::int64_t rows, std::int64_t columns, bool column_major) {
  return {const_cast<void*>(data), rows, columns, column_major ? 1 : columns,
          column_major ? rows : 1};
}

std::int64_t offset_in(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  return row * matrix.row_stride + column * matrix.column_stride;
}

double activated(Nonlinearity kind, double x) {
  switch (kind) {
    case Nonlinearity::relu: return std::max(x, 0.0);
    case Nonlinearity::gelu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Nonlinearity::silu: return x / (1 + std::exp(-x));
    case Nonlinearity::tanh: return std::tanh(x);
    case Nonlinearity::sigmoid: return 1 / (1 + std::exp(-x));
    case Nonlinearity::none: break;
  }
  return x;
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const SpmmProblem& problem, Trial& trial) {
  const DType dtype = problem.dtype();
  const std::int64_t tile = problem.tile;
  const std::int64_t area = tile * tile;
  const std::int64_t fill =
      problem.takes_rows() ? std::clamp<std::int64_t>(problem.fill, 1, area) : area;
  const Extents extents = extents_for(problem, problem.vector, trial.device());
  const auto [rows, inner, n, tiles] = extents;
  const Pattern pattern = random_pattern(extents, tile, problem.longest_row);
  const Schedule schedule = schedule_of(pattern, extents, tile, fill, problem.transposed);

  // Sums stay near 1, where the activations bend, however long a row is.
  const double scale =
      std::sqrt(static_cast<double>(rows) / static_cast<double>(tiles * fill + rows));
  const Trial::Input values = trial.input(dtype, tiles * area, [&](std::mt19937_64& random) {
    const bool kept = std::uniform_int_distribution<std::int64_t>(1, area)(random) <= fill;
    return kept ? scale * draw_data(random) : 0;
  });
  const Trial::Input b = trial.input(dtype, inner * n, draw_data);
  const bool by_row = problem.bias == kernels::BiasAxis::rows;
  const Trial::Input bias = trial.input(dtype, by_row ? rows : n, draw_data);
  Trial::Output& c = trial.output("c", dtype, rows * n);
  const Matrix from = dense_matrix(b.data, inner, n, problem.column_major);
  const Matrix to = dense_matrix(c.data, rows, n, problem.column_major);

  const std::int64_t row_step = problem.transposed ? 1 : tile;
  std::set<std::int64_t> checked_rows = spread(24, rows);
  const auto longest = std::ranges::max_element(pattern, {}, &Pattern::value_type::size);
  checked_rows.insert((longest - pattern.begin()) * tile);
  for (const std::int64_t row : checked_rows) {
    const std::int64_t first = first_slot(pattern, row / tile);
    for (const std::int64_t column : spread(12, n)) {
      double sum = problem.bias == kernels::BiasAxis::none ? 0 : bias[by_row ? row : column].real();
      std::int64_t slot = first;
      for (const std::int64_t block : pattern[static_cast<std::size_t>(row / tile)]) {
        for (std::int64_t k = 0; k < std::min(tile, inner - block * tile); ++k) {
          sum += values[slot * area + row % tile * row_step + k * (tile / row_step)].real() *
                 b[offset_in(from, block * tile + k, column)].real();
        }
        ++slot;
      }
      c.expected.emplace_back(offset_in(to, row, column), activated(problem.activation, sum));
    }
  }
  const SpmmOperands operands = spmm_operands(
      {schedule.summary, trial.indices(schedule.words), values.data}, problem.transposed, from, to,
      {bias.data, by_row ? rows : n, 1, false}, StreamK::automatic);
  return common::finish_trial(trial, kSpmm.erase(problem), operands, c,
                              common::Epilogue(problem.epilogue, trial, rows, n));
}

std::shared_ptr<const void> set_up_trial(const SampledProblem& problem, Trial& trial) {
  const SampledProblem own = problem;
  const DType dtype = own.dtype();
  const std::int64_t tile = own.tile;
  const Extents extents = extents_for(own, false, trial.device());
  const auto [rows, inner, n, tiles] = extents;
  const Pattern pattern = random_pattern(extents, tile, 0);
  const Schedule schedule = schedule_of(pattern, extents, tile, tile * tile, false);

  // Periodic inputs can line up, and a long sum of their products must not overflow f16.
  const double scale = 1 / std::sqrt(n);
  const Trial::Input left = trial.input(
      dtype, rows * n, [&](std::mt19937_64& random) { return scale * draw_data(random); });
  const Trial::Input right = trial.input(dtype, inner * n, draw_data);
  Trial::Output& values = trial.output("values", dtype, tiles * tile * tile);
  const Matrix first = dense_matrix(left.data, rows, n, own.column_major);
  const Matrix second = dense_matrix(right.data, inner, n, own.column_major);

  const std::int64_t samples = std::clamp<std::int64_t>((1 << 17) / n, 1, 8);
  for (const std::int64_t row : spread(8, rows)) {
    const std::vector<std::int32_t>& blocks = pattern[static_cast<std::size_t>(row / tile)];
    const std::int64_t slot = first_slot(pattern, row / tile);
    for (const std::int64_t k : spread(4 * samples, std::ssize(blocks) * tile)) {
      const std::int64_t column = blocks[static_cast<std::size_t>(k / tile)] * tile + k % tile;
      double sum = 0;
      for (std::int64_t i = 0; i < n && column < inner; ++i) {
        sum += left[offset_in(first, row, i)].real() * right[offset_in(second, column, i)].real();
      }
      values.expected.emplace_back(((slot + k / tile) * tile + row % tile) * tile + k % tile, sum);
    }
  }
  return std::make_shared<SampledOperands>(sampled_operands(
      {schedule.summary, trial.indices(schedule.words), values.data}, first, second));
}

}  // namespace structjit::ops::block_sparse
