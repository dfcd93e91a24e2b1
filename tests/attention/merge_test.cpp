// merge_attention, against the formulas in float64.

#include <cmath>

#include "core/tensor_checks.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using enum ErrorCode;

namespace {

constexpr double kNone = -std::numeric_limits<double>::infinity();

struct Layout {
  std::int64_t parts;
  Dims shape;  ///< Of one part.
  bool packed = shape.size() == 3;
  Dims numbers = packed ? Dims{shape[1], shape[0]} : Dims{shape[0], shape[1], shape[2]};
  std::int64_t width = shape[shape.size() - 1];
  std::int64_t rows = element_count(numbers);

  /// Where a row's log-sum-exp is.
  [[nodiscard]] std::int64_t number_of(std::int64_t part, std::int64_t row) const {
    return part * rows + (packed ? row % shape[1] * shape[0] + row / shape[1] : row);
  }
};

/// Outputs and log-sum-exps, or their gradients.
struct Results {
  Values out;
  Values lse;
};

/// In the second row the first part is empty, and in the third all are.
Results random_parts(const Layout& layout, std::mt19937_64& random) {
  const std::int64_t count = layout.parts * layout.rows;
  Results parts{random_values(count * layout.width, random), random_values(count, random)};
  for (std::int64_t at = 0; at < count; ++at) {
    const std::int64_t row = at % layout.rows;
    Exact& lse = parts.lse[layout.number_of(at / layout.rows, row)];
    lse = 3 * lse.real() + (row == 0 ? 200 : 0);
    if (row != 2 && at != 1) continue;
    lse = kNone;
    std::fill_n(parts.out.begin() + at * layout.width, layout.width, std::nan(""));
  }
  return parts;
}

/// The merged results, and the gradients of the parts.
std::pair<Results, Results> reference(const Layout& layout, const Results& parts,
                                      const Results& grad) {
  Results merged{Values(grad.out.size()), Values(grad.lse.size())};
  Results grads{Values(parts.out.size()), Values(parts.lse.size())};
  for (std::int64_t row = 0; row < layout.rows; ++row) {
    const auto mass = [&](auto part) {
      return std::exp(parts.lse[layout.number_of(part, row)].real());
    };
    double total = 0;
    for (std::int64_t part = 0; part < layout.parts; ++part) total += mass(part);
    merged.lse[layout.number_of(0, row)] = std::log(total);
    const auto for_each_element = [&](const auto& visit) {
      for (std::int64_t part = 0; part < layout.parts; ++part) {
        for (std::int64_t d = 0; mass(part) > 0 && d < layout.width; ++d) {
          visit(part, mass(part) / total, row * layout.width + d,
                (part * layout.rows + row) * layout.width + d);
        }
      }
    };
    for_each_element(
        [&](auto, double weight, auto at, auto in) { merged.out[at] += weight * parts.out[in]; });
    const Exact of_lse = grad.lse[layout.number_of(0, row)] / static_cast<double>(layout.width);
    for_each_element([&](auto part, double weight, auto at, auto in) {
      grads.out[in] = weight * grad.out[at];
      grads.lse[layout.number_of(part, row)] +=
          weight * (grad.out[at] * (parts.out[in] - merged.out[at]) + of_lse);
    });
  }
  return {merged, grads};
}

void check_merge(const Stream& stream, DType dtype, std::int64_t parts, const Dims& shape,
                 Placement placement = Placement::dense) {
  INFO(concat(dtype, ", ", parts, " of ", shape, ", placement ", static_cast<int>(placement)));
  const Layout layout{parts, shape};
  const Dims& numbers = layout.numbers;
  const auto stacked = [&](DType type, const Dims& one) {
    Dims all{parts};
    for (const std::int64_t extent : one) all.push_back(extent);
    return TestTensor(stream, type, all, placement);
  };
  std::mt19937_64 random(layout.rows);
  TestTensor outs = stacked(dtype, shape);
  TestTensor lses = stacked(DType::f32, numbers);
  TestTensor grad_out(stream, dtype, shape, placement);
  TestTensor grad_lse(stream, DType::f32, numbers, placement);
  const Results drawn = random_parts(layout, random);
  const auto [merged, grads] = reference(layout, {outs.write(drawn.out), lses.write(drawn.lse)},
                                         {grad_out.write(random_values(grad_out.size(), random)),
                                          grad_lse.write(random_values(grad_lse.size(), random))});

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
  CHECK(error_of(out.read(), merged.out) <= tolerance_of(dtype));
  CHECK(error_of(grad_outs.read(), grads.out) <= tolerance_of(dtype));
  CHECK(error_of(grad_lses.read(), grads.lse) <= tolerance_of(DType::f32));
  CHECK(std::ranges::equal(lse.read(), merged.lse, [](Exact found, Exact expected) {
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

DEVICE_TEST("tuning: the trials of merging and appending agree with their kernels") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  for (const char* fields :
       {R"("merge_attention","dtype":"bf16")",
        R"("merge_attention","backward":true,"unaligned":true)",
        R"("append_to_pages","dtype":"f16","fp8":true)", R"("append_to_pages","unaligned":true)"}) {
    const Problem problem =
        problem_from_json(concat(R"({"elements":9000,"op":)", fields, "}"), operations());
    const auto configs = problem.operation->candidates(bucket_of(problem), state.backend->target());
    const cache::Record record =
        tune(stream, state.session(), problem, configs, std::chrono::steady_clock::now());
    CHECK_MESSAGE(record.attempts.at(0).verdict.empty(), record.problem,
                  record.attempts[0].verdict);
  }
}
