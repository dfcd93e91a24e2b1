// merge_attention, against the formulas in float64.

#include <cmath>

#include "core/tensor_checks.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using enum ErrorCode;

namespace {

constexpr double kNone = -std::numeric_limits<double>::infinity();

/// `shape` is that of one part. In the second row the first part is empty, and in the third all
/// are.
void check_merge(const Stream& stream, DType dtype, std::int64_t parts, const Dims& shape,
                 Placement placement = Placement::dense) {
  INFO(concat(dtype, ", ", parts, " of ", shape, ", placement ", static_cast<int>(placement)));
  const bool packed = shape.size() == 3;
  const Dims numbers = packed ? Dims{shape[1], shape[0]} : Dims{shape[0], shape[1], shape[2]};
  const auto stacked = [&](DType type, const Dims& one) {
    Dims all{parts};
    for (const std::int64_t extent : one) all.push_back(extent);
    return TestTensor(stream, type, all, placement);
  };
  const std::int64_t width = shape[shape.size() - 1];
  const std::int64_t rows = element_count(numbers);
  const auto number_of = [&](std::int64_t part, std::int64_t row) {
    return part * rows + (packed ? row % shape[1] * shape[0] + row / shape[1] : row);
  };

  std::mt19937_64 random(rows);
  TestTensor outs = stacked(dtype, shape);
  TestTensor lses = stacked(DType::f32, numbers);
  Values o = random_values(outs.size(), random);
  Values l = random_values(lses.size(), random);
  for (std::int64_t part = 0; part < parts; ++part) {
    for (std::int64_t row = 0; row < rows; ++row) {
      Exact& own = l[number_of(part, row)];
      own = 3 * own.real() + (row == 0 ? 200 : 0);
      if (row != 2 && (row != 1 || part != 0)) continue;
      own = kNone;
      std::fill_n(o.begin() + (part * rows + row) * width, width, std::nan(""));
    }
  }
  o = outs.write(o);
  l = lses.write(l);
  TestTensor grad_out(stream, dtype, shape, placement);
  TestTensor grad_lse(stream, DType::f32, numbers, placement);
  const Values d_o = grad_out.write(random_values(grad_out.size(), random));
  const Values d_l = grad_lse.write(random_values(grad_lse.size(), random));

  Values merged(d_o.size());
  Values merged_lse(d_l.size());
  Values d_outs(o.size());
  Values d_lses(l.size());
  for (std::int64_t row = 0; row < rows; ++row) {
    double total = 0;
    for (std::int64_t part = 0; part < parts; ++part)
      total += std::exp(l[number_of(part, row)].real());
    merged_lse[number_of(0, row)] = std::log(total);
    const auto for_each_element = [&](const auto& visit) {
      for (std::int64_t part = 0; part < parts; ++part) {
        const double own = std::exp(l[number_of(part, row)].real());
        for (std::int64_t at = row * width; own > 0 && at < (row + 1) * width; ++at)
          visit(part, own / total, at, part * rows * width + at);
      }
    };
    for_each_element([&](auto, double weight, auto at, auto in) { merged[at] += weight * o[in]; });
    for_each_element([&](auto part, double weight, auto at, auto in) {
      d_outs[in] = weight * d_o[at];
      d_lses[number_of(part, row)] += weight * (d_o[at] * (o[in] - merged[at]) +
                                                (at % width == 0 ? d_l[number_of(0, row)] : 0));
    });
  }

  const TestTensor out(stream, dtype, shape, placement);
  const TestTensor lse(stream, DType::f32, numbers, placement);
  const TestTensor grad_outs = stacked(dtype, shape);
  const TestTensor grad_lses = stacked(DType::f32, numbers);
  const auto inputs = std::to_array<detail::Arg>({{"outs", outs.input()}, {"lses", lses.input()}});
  detail::call(stream, "merge_attention",
               {detail::Arg::group(inputs), {"out", out.view()}, {"lse", lse.view()}});
  detail::call(stream, "merge_attention_backward",
               {detail::Arg::group(inputs),
                {"grad_out", grad_out.input()},
                {"grad_lse", grad_lse.input()},
                {"grad_outs", grad_outs.view()},
                {"grad_lses", grad_lses.view()}});
  CHECK(error_of(out.read(), merged) <= tolerance_of(dtype));
  CHECK(error_of(grad_outs.read(), d_outs) <= tolerance_of(dtype));
  CHECK(error_of(grad_lses.read(), d_lses) <= tolerance_of(DType::f32));
  CHECK(std::ranges::equal(lse.read(), merged_lse, [](Exact found, Exact expected) {
    return found == expected || std::abs(found - expected) <= 1e-6 * (1 + std::abs(found));
  }));
}

}  // namespace

DEVICE_TEST("merge_attention: every type, padded and packed, with gradients") {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    check_merge(stream, dtype, 3, {2, 3, 37, 72});
    check_merge(stream, dtype, 2, {41, 3, 264});
  }
}

DEVICE_TEST("merge_attention: any number of parts, widths and strides") {
  for (const std::int64_t parts : {0, 1, 33}) check_merge(stream, DType::f32, parts, {1, 2, 5, 8});
  check_merge(stream, DType::f32, 2, {0, 2, 8});
  for (const std::int64_t width : {1, 131}) check_merge(stream, DType::bf16, 3, {9, 2, width});
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check_merge(stream, DType::bf16, 3, {2, 2, 7, 16}, placement);
  }
}

DEVICE_TEST("merge_attention: the typed calls, with what is optional left out") {
  const Buffer<float> outs(stream, {2, 1, 1, 1}, std::vector{4.F, 8.F});
  const Buffer<float> lses(stream, {2, 1, 1}, std::vector{std::log(3.F), 0.F});
  Buffer<float> out(stream.device(), {1, 1, 1});
  Buffer<float> grad_lses(stream.device(), {2, 1, 1});
  merge_attention(stream, outs.view(), lses.view(), out.view());
  CHECK(out.download(stream)[0] == doctest::Approx(5));
  merge_attention_backward(stream, out.view(), outs.view(), lses.view(),
                           {.lses = grad_lses.view()});
  CHECK(grad_lses.download(stream)[1] == doctest::Approx(0.25 * 5 * (8 - 5)));

  check_error(invalid_argument, {"outs has shape [2, 1, 1]", "parts"},
              [&] { merge_attention(stream, lses.view(), lses.view(), out.view()); });
  check_error(invalid_argument, {"lses has shape [2, 1, 1, 1]"},
              [&] { merge_attention(stream, outs.view(), outs.view(), out.view()); });
  check_error(invalid_argument, {"out has shape [2, 1, 1]", "one part"},
              [&] { merge_attention(stream, outs.view(), lses.view(), grad_lses.view()); });
}

DEVICE_TEST("merge_attention: a log-sum-exp of NaN spoils its row") {
  const Buffer<float> outs(stream, {2, 1, 1, 1}, std::vector{4.F, 8.F});
  const Buffer<float> lses(stream, {2, 1, 1}, std::vector{-INFINITY, NAN});
  Buffer<float> out(stream.device(), {1, 1, 1});
  Buffer<float> lse(stream.device(), {1, 1});
  merge_attention(stream, outs.view(), lses.view(), out.view(), lse.view());
  CHECK(std::isnan(out.download(stream)[0]));
  CHECK(std::isnan(lse.download(stream)[0]));
}
