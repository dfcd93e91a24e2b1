#include "tests/ldr/scenario.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <numeric>

#include "tests/ldr/reference.hpp"

namespace structjit::testing::krylov {
namespace {

using Input = TensorView<const void>;
using Output = TensorView<void>;

template <class Void>
std::optional<TensorView<Void>>& member(Bands<Void>& bands, std::size_t band) {
  return *std::array{&bands.subdiag, &bands.diag, &bands.superdiag, &bands.top_right,
                     &bands.bottom_left}[band];
}

struct Drawn {
  Input view;
  Values values;
};

struct DrawnOperator {
  Displacement<void> view;
  BandValues values;
};

/// Makes a scenario's tensors, and checks its outputs.
class Tensors {
 public:
  Tensors(const Stream& stream, const Scenario& scenario)
      : rows{scenario.batch, scenario.n},
        lags{scenario.batch, scenario.rank, scenario.n},
        vectors{scenario.rank, scenario.n},
        line{scenario.n},
        stream_(stream),
        scenario_(scenario) {}

  Drawn input(const Dims& shape) {
    return input(shape, [](double value, std::size_t /*index*/) { return value; });
  }

  /// Powers of these neither blow up nor die out soon.
  DrawnOperator displacement(const Kind& kind) {
    if (kind.bands.empty())
      return {Shift{kind.corner}, {Values(band_shape(0)[0], 1), {}, {}, {kind.corner}}};
    Bands<const void> views;
    BandValues values;
    const double spread = 1 / static_cast<double>(scenario_.n + 1);
    for (const char letter : kind.bands) {
      const std::size_t band = std::string_view("ldutb").find(letter);
      const bool leads = letter == kind.bands[0] || letter == 't';
      const Drawn drawn = input(band_shape(band), [&](double value, std::size_t index) {
        if (kind.zero_period != 0 && (index + 1) % kind.zero_period == 0) return 0.0;
        if (kind.bands == "d") return value * (scenario_.n % 2 == 0 ? 0.7 : 1);
        return leads ? std::copysign(kind.gain, value) + 4 * spread * (std::abs(value) - 0.5)
                     : value * spread;
      });
      member(views, band) = drawn.view;
      values[band] = drawn.values;
    }
    return {views, values};
  }

  [[nodiscard]] Matrices matrices(const DrawnOperator& a, const Drawn& v) const {
    return {a.values, v.values, static_cast<std::size_t>(scenario_.batch),
            static_cast<std::size_t>(scenario_.rank), static_cast<std::size_t>(scenario_.n)};
  }

  const Output& output(std::string name, const Dims& shape, Values expected) {
    outputs_.push_back({std::move(name), tensor(shape), std::move(expected)});
    return outputs_.back().tensor.view();
  }

  Bands<void> outputs(const Kind& kind, const BandValues& expected) {
    Bands<void> views;
    for (const char letter : kind.bands) {
      const std::size_t band = std::string_view("ldutb").find(letter);
      member(views, band) = output(std::string("band ") + letter, band_shape(band), expected[band]);
    }
    return views;
  }

  void check_outputs() {
    for (const Expected& output : outputs_) {
      INFO(output.name, concat(": ", scenario_.dtype, " ", lags));
      CHECK(error_of(output.tensor.read(), output.values) <= tolerance_of(scenario_.dtype));
    }
    outputs_.clear();
  }

  const Dims rows;
  const Dims lags;
  const Dims vectors;
  const Dims line;

 private:
  struct Expected {
    std::string name;
    TestTensor tensor;
    Values values;
  };

  [[nodiscard]] TestTensor tensor(const Dims& shape) const {
    return {stream_, scenario_.dtype, shape,
            shape.size() == 0 ? Placement::dense : scenario_.placement};
  }

  Drawn input(const Dims& shape, const std::function<double(double, std::size_t)>& change) {
    TestTensor& made = inputs_.emplace_back(tensor(shape));
    Values values = random_values(made.size(), random_);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = change(values[i].real(), i);
    return {made.input(), made.write(values)};
  }

  [[nodiscard]] Dims band_shape(std::size_t band) const {
    if (band > 2) return {};
    return {band == 1 ? scenario_.n : std::max<std::int64_t>(scenario_.n - 1, 0)};
  }

  Stream stream_;
  Scenario scenario_;
  std::mt19937_64 random_{7};
  std::list<TestTensor> inputs_;
  std::list<Expected> outputs_;
};

/// Each row of `rows`, joined with `line` element by element.
template <class Join>
Values with_each_row(Values rows, const Values& line, const Join& join) {
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = join(rows[i], line[i % line.size()]);
  return rows;
}

Values times(const Values& rows, const Values& line) {
  return with_each_row(rows, line, std::multiplies());
}

Values sum_of_rows(const Values& rows, std::size_t n) {
  Values sums(n);
  for (std::size_t i = 0; i < rows.size(); ++i) sums[i % n] += rows[i];
  return sums;
}

Values with_rows_reversed(Values rows, std::int64_t n) {
  for (auto row = rows.begin(); row != rows.end(); row += n) std::reverse(row, row + n);
  return rows;
}

Values hadamard(const Values& rows, std::size_t n) {
  Values result(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t t = 0; t < n; ++t)
      result[i] += rows[i / n * n + t] * (std::popcount(i % n & t) % 2 == 0 ? 1.0 : -1.0);
  }
  return result;
}

}  // namespace

void check_krylov(const Stream& stream, const Kind& kind, const Scenario& scenario) {
  INFO(concat("bands '", kind.bands, "', corner ", kind.corner));
  Tensors tensors(stream, scenario);
  const DrawnOperator a = tensors.displacement(kind);
  const Drawn v = tensors.input(tensors.vectors);
  const Drawn u = tensors.input(tensors.rows);
  const Drawn w = tensors.input(tensors.lags);
  const Matrices matrices = tensors.matrices(a, v);
  const Values of_u = matrices.times(w.values);
  const Values of_w = matrices.transposed_times(u.values);
  const auto [of_v, of_bands] = matrices.gradients(u.values, w.values);

  for (const bool transposed : {false, true}) {
    INFO("transposed ", transposed);
    const auto like = [&](const char* name, bool is_u) {
      return tensors.output(name, is_u ? tensors.rows : tensors.lags, is_u ? of_u : of_w);
    };
    const Input& x = (transposed ? u : w).view;
    multiply(stream, transposed, a.view, v.view, x, like("y", !transposed));
    const auto backward = [&](const KrylovGradients<void>& gradients) {
      multiply_backward(stream, transposed, (transposed ? w : u).view, a.view, v.view, x,
                        gradients);
    };
    const KrylovGradients<void> all{like("x", transposed),
                                    tensors.output("v", tensors.vectors, of_v),
                                    tensors.outputs(kind, of_bands)};
    if (transposed) {
      backward(all);
    } else {
      backward({.input = all.input});
      backward({.v = all.v});
      backward({.a = all.a});
    }
    tensors.check_outputs();
  }
}

void check_ldr(const Stream& stream, const Kind& a, const Kind& b, bool reversed,
               const Scenario& scenario) {
  INFO(concat("bands '", a.bands, "' and '", b.bands, "'"));
  Tensors tensors(stream, scenario);
  const DrawnOperator second = tensors.displacement(a);
  const DrawnOperator first = tensors.displacement(b);
  const Drawn g = tensors.input(tensors.vectors);
  const Drawn h = tensors.input(tensors.vectors);
  const Drawn bias = tensors.input(tensors.line);
  const Drawn x = tensors.input(tensors.rows);
  const Drawn grad_y = tensors.input(tensors.rows);
  const auto ordered = [&](const Values& rows) {
    return reversed ? with_rows_reversed(rows, scenario.n) : rows;
  };

  const Matrices of_g = tensors.matrices(second, g);
  const Matrices of_h = tensors.matrices(first, h);
  const Values w = of_h.transposed_times(x.values);
  const Values grad_w = of_g.transposed_times(ordered(grad_y.values));
  const auto [grad_g, grad_a] = of_g.gradients(ordered(grad_y.values), w);
  const auto [grad_h, grad_b] = of_h.gradients(x.values, grad_w);

  const LdrMatrix<void> matrix{second.view, g.view, first.view, h.view, reversed};
  const Values y = with_each_row(ordered(of_g.times(w)), bias.values, std::plus());
  detail::ldr(stream, "ldr_multiply", matrix,
              {{"x", x.view}, {"bias", bias.view}, {"y", tensors.output("y", tensors.rows, y)}});
  detail::ldr(stream, "ldr_multiply", matrix,
              {{"x", x.view},
               {"y", tensors.output("y with no bias", tensors.rows, ordered(of_g.times(w)))}});
  const LdrGradients<void> all{
      tensors.output("x", tensors.rows, of_h.times(grad_w)),
      tensors.output("g", tensors.vectors, grad_g),
      tensors.output("h", tensors.vectors, grad_h),
      tensors.output("bias", tensors.line, sum_of_rows(grad_y.values, scenario.n)),
      tensors.outputs(a, grad_a),
      tensors.outputs(b, grad_b)};
  for (const LdrGradients<void>& some : {LdrGradients<void>{.x = all.x, .b = all.b},
                                         {.g = all.g, .bias = all.bias},
                                         {.h = all.h, .a = all.a}})
    multiply_backward(stream, grad_y.view, matrix, x.view, some);
  tensors.check_outputs();
}

void check_fastfood(const Stream& stream, const Scenario& scenario) {
  const auto n = static_cast<std::size_t>(scenario.n);
  Tensors tensors(stream, scenario);
  const Drawn s = tensors.input(tensors.line);
  const Drawn g = tensors.input(tensors.line);
  const Drawn b = tensors.input(tensors.line);
  const Drawn bias = tensors.input(tensors.line);
  const Drawn x = tensors.input(tensors.rows);
  const Drawn grad_y = tensors.input(tensors.rows);
  std::vector<std::int32_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(2));
  const Buffer<std::int32_t> permutation(stream, tensors.line, order);

  const Values mixed = hadamard(times(x.values, b.values), n);
  const Values after_g = hadamard(times(grad_y.values, s.values), n);
  Values picked(mixed.size());
  Values returned(mixed.size());
  for (std::size_t i = 0; i < mixed.size(); ++i) {
    picked[i] = mixed[i / n * n + order[i % n]];
    returned[i / n * n + order[i % n]] = after_g[i] * g.values[i % n];
  }
  const Values before_s = hadamard(times(picked, g.values), n);
  const Values after_b = hadamard(returned, n);

  const FastfoodMatrix<void> matrix{s.view, g.view, b.view, permutation.view()};
  const Values y = with_each_row(times(before_s, s.values), bias.values, std::plus());
  detail::fastfood(
      stream, "fastfood_multiply", matrix,
      {{"x", x.view}, {"bias", bias.view}, {"y", tensors.output("y", tensors.rows, y)}});
  const auto summed = [&](const char* name, const Values& rows) {
    return tensors.output(name, tensors.line, sum_of_rows(rows, n));
  };
  for (const FastfoodGradients<void>& some :
       {FastfoodGradients<void>{.x = tensors.output("x", tensors.rows, times(after_b, b.values))},
        {.s = summed("s", times(before_s, grad_y.values)), .bias = summed("bias", grad_y.values)},
        {.g = summed("g", times(after_g, picked))},
        {.b = summed("b", times(after_b, x.values))}})
    detail::fastfood(stream, "fastfood_multiply_backward", matrix,
                     {{"x", x.view},
                      {"grad_y", grad_y.view},
                      {"grad_x", some.x},
                      {"grad_s", some.s},
                      {"grad_g", some.g},
                      {"grad_b", some.b},
                      {"grad_bias", some.bias}});
  tensors.check_outputs();
}

}  // namespace structjit::testing::krylov
