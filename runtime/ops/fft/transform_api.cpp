#include <algorithm>
#include <tuple>

#include <structjit/fft.hpp>

#include "runtime/engine/call.hpp"
#include "runtime/ops/fft/axis_pass.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/several_axes.hpp"
#include "runtime/ops/fft/stft/schema.hpp"
#include "runtime/ops/fft/type1.hpp"

namespace structjit::ops::fft {
namespace {

using namespace parameters;
using kernels::TransformKind;

constexpr std::array<std::string_view, 3> kNorms{"backward", "ortho", "forward"};

constexpr auto tensors_for(Holds result) {
  return std::array{input("x").required_gradient().not_saved().gradient_may_be("grad_y"),
                    output("y").of(result).may_be("x").gradient()};
}

constexpr auto one_axis(Holds result) {
  return joined(tensors_for(result),
                std::array{kAxis, integer("n").optional(), choice("norm", kNorms)});
}

constexpr auto several_axes(Holds result) {
  return joined(tensors_for(result),
                std::array{integers("axes").optional(), integers("sizes").optional(),
                           choice("norm", kNorms)});
}

constexpr auto kOneComplex = one_axis(Holds::data);
constexpr auto kOneFromReal = one_axis(Holds::complex);
constexpr auto kOneToReal = one_axis(Holds::real);
constexpr auto kSeveralComplex = several_axes(Holds::data);
constexpr auto kSeveralFromReal = several_axes(Holds::complex);
constexpr auto kSeveralToReal = several_axes(Holds::real);

constexpr std::array kTrigonometric{integer("type").by_default(2).within(1, 4),
                                    flag("orthogonalize").optional()};
constexpr auto kOneTrigonometric = joined(one_axis(Holds::data), kTrigonometric);
constexpr auto kSeveralTrigonometric = joined(several_axes(Holds::data), kTrigonometric);

Pass checked_pass(const Transform& transform, int given_axis, std::optional<std::int64_t> size,
                  const Argument& x, const Argument& y) {
  const int axis = check_axis(given_axis, x);
  const bool counts_result = transform.kind == TransformKind::irfft && y.rank() == x.rank();
  const std::int64_t n = size.value_or((counts_result ? y : x).extent(axis));
  // The extension of type 1 must be neither empty nor too long.
  const std::int64_t least = transform.is_type1 && !transform.is_sine() ? 2 : 1;
  const std::int64_t most =
      transform.is_type1 ? kLongestSignal / 2 + (transform.is_sine() ? -1 : 1) : kLongestSignal;
  if (n < least || n > most) {
    fail(ErrorCode::invalid_argument, "the transform has n = ", n, " points, but ",
         transform.is_type1 ? "type 1 " : "", "needs ", least, " to ", most);
  }
  return {transform, axis, n};
}

template <const auto& kParameters>
void along_one_axis(const Call& call, const Transform& transform) {
  const Args<kParameters> args(call);
  const Argument& x = args.of_pass("x");
  const Argument& y = args.of_pass("y");
  const Pass pass = checked_pass(transform, args.template get<int>("axis"),
                                 args.template find<std::int64_t>("n"), x, y);
  check_shape(y, with_extent(x, pass.axis, pass.outputs()), "for this input and n");
  if (!call.writes()) return;
  const bool adjoint = args.is_backward();
  execute(call.stream(), Step(pass, adjoint, adjoint ? y : x, adjoint ? x : y));
}

using List = std::optional<std::span<const std::int64_t>>;

std::int64_t checked_count(const List& axes, const List& sizes, const Argument& x) {
  const std::int64_t count = axes ? std::ssize(*axes) : sizes ? std::ssize(*sizes) : x.rank();
  if (count < 1 || count > x.rank()) {
    fail(ErrorCode::invalid_argument, "the transform has ", count, " axes, but x has shape ",
         *x.shape, ", and at least one is needed");
  }
  if (sizes && std::ssize(*sizes) != count)
    fail(ErrorCode::invalid_argument, "there are ", sizes->size(), " sizes for ", count, " axes");
  return count;
}

/// In the order of the forward call. A real transform is real along the last of its axes only.
std::span<Pass> checked_passes(const Transform& transform, const List& axes, const List& sizes,
                               const Argument& x, const Argument& y, std::span<Pass> room) {
  using enum TransformKind;
  const std::int64_t count = checked_count(axes, sizes, x);
  const std::span<Pass> passes = room.first(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) {
    const auto at = static_cast<std::size_t>(i);
    const std::int64_t axis = axes ? (*axes)[at] : i - count;
    if (axis < -x.rank() || axis >= x.rank())
      fail(ErrorCode::invalid_argument, "axes has ", axis, ", but x has shape ", *x.shape);
    Transform own = transform;
    if (i + 1 < count && (own.kind == rfft || own.kind == irfft))
      own.kind = own.kind == rfft ? fft : ifft;
    auto size = sizes ? std::optional((*sizes)[at]) : std::nullopt;
    if (size == -1) size = x.extent(static_cast<int>(axis));
    const Pass pass = checked_pass(own, static_cast<int>(axis), size, x, y);
    if (std::ranges::count(passes.first(at), pass.axis, &Pass::axis) > 0)
      fail(ErrorCode::invalid_argument, "axes has axis ", pass.axis, " twice");
    passes[at] = pass;
  }
  // Cutting before padding keeps the tensors in between small.
  std::ranges::sort(passes, {}, [&](const Pass& pass) {
    const TransformKind kind = pass.transform.kind;
    return std::tuple(kind != rfft, kind == irfft, pass.n > x.extent(pass.axis), -pass.axis);
  });
  return passes;
}

template <const auto& kParameters>
void along_axes(const Call& call, const Transform& transform) {
  const Args<kParameters> args(call);
  const Argument& x = args.of_pass("x");
  const Argument& y = args.of_pass("y");
  std::array<Pass, Dims::kMaxRank> room{};
  const std::span<Pass> passes =
      checked_passes(transform, args.list("axes"), args.list("sizes"), x, y, room);
  Dims shape = *x.shape;
  for (const Pass& pass : passes) shape[pass.axis] = pass.outputs();
  check_shape(y, shape, "for this input and these sizes");
  if (!call.writes()) return;

  const bool adjoint = args.is_backward();
  if (adjoint) std::ranges::reverse(passes);
  transform_axes(call.stream(), passes, adjoint, adjoint ? y : x, adjoint ? x : y);
}

template <const auto& kParameters>
void run(const Call& call, const Transform& transform) {
  if constexpr (kParameters[2].name == "axis") {
    along_one_axis<kParameters>(call, transform);
  } else {
    along_axes<kParameters>(call, transform);
  }
}

template <const auto& kParameters, TransformKind kKind>
constexpr Schema fourier(std::string_view name) {
  const TypeSet complex{DType::c64, DType::c128};
  return {name, kKind == TransformKind::rfft ? kSingleOrDouble : complex, kParameters,
          [](const Call& call) {
            run<kParameters>(call, {kKind, Args<kParameters>(call).template get<FftNorm>("norm")});
          }};
}

/// The inverse of type 2 is type 3, and the reverse, with the other direction's scale.
template <const auto& kParameters, TransformKind kType2, bool kInverse = false>
constexpr Schema trigonometric(std::string_view name) {
  return {name, kSingleOrDouble, kParameters, [](const Call& call) {
            const Args<kParameters> args(call);
            int type = args.template get<int>("type");
            auto norm = args.template get<FftNorm>("norm");
            const bool is_type1 = type == 1;
            if (is_type1) {
              type = 2;
            } else if (kInverse && type != 4) {
              type = 5 - type;
            }
            if (kInverse && norm != FftNorm::ortho)
              norm = norm == FftNorm::forward ? FftNorm::backward : FftNorm::forward;
            run<kParameters>(
                call, {static_cast<TransformKind>(static_cast<int>(kType2) + type - 2), norm,
                       args.template find<bool>("orthogonalize").value_or(norm == FftNorm::ortho),
                       is_type1});
          }};
}

constexpr Schema kFft = fourier<kOneComplex, TransformKind::fft>("fft");
constexpr Schema kIfft = fourier<kOneComplex, TransformKind::ifft>("ifft");
constexpr Schema kRfft = fourier<kOneFromReal, TransformKind::rfft>("rfft");
constexpr Schema kIrfft = fourier<kOneToReal, TransformKind::irfft>("irfft");
constexpr Schema kDct = trigonometric<kOneTrigonometric, TransformKind::dct2>("dct");
constexpr Schema kDst = trigonometric<kOneTrigonometric, TransformKind::dst2>("dst");
constexpr Schema kIdct = trigonometric<kOneTrigonometric, TransformKind::dct2, true>("idct");
constexpr Schema kIdst = trigonometric<kOneTrigonometric, TransformKind::dst2, true>("idst");

constexpr Schema kFftn = fourier<kSeveralComplex, TransformKind::fft>("fftn");
constexpr Schema kIfftn = fourier<kSeveralComplex, TransformKind::ifft>("ifftn");
constexpr Schema kRfftn = fourier<kSeveralFromReal, TransformKind::rfft>("rfftn");
constexpr Schema kIrfftn = fourier<kSeveralToReal, TransformKind::irfft>("irfftn");
constexpr Schema kDctn = trigonometric<kSeveralTrigonometric, TransformKind::dct2>("dctn");
constexpr Schema kDstn = trigonometric<kSeveralTrigonometric, TransformKind::dst2>("dstn");
constexpr Schema kIdctn = trigonometric<kSeveralTrigonometric, TransformKind::dct2, true>("idctn");
constexpr Schema kIdstn = trigonometric<kSeveralTrigonometric, TransformKind::dst2, true>("idstn");

}  // namespace

extern constinit const Family kFamily{{&kTransform, &kSeveralAxes, &kConvolution, &kWelch, &kSteps,
                                       &kStft, &kFrameSteps, &kType1Steps},
                                      {&kFft,
                                       &kIfft,
                                       &kRfft,
                                       &kIrfft,
                                       &kDct,
                                       &kDst,
                                       &kIdct,
                                       &kIdst,
                                       &kFftn,
                                       &kIfftn,
                                       &kRfftn,
                                       &kIrfftn,
                                       &kDctn,
                                       &kDstn,
                                       &kIdctn,
                                       &kIdstn,
                                       &kFftconvSchema,
                                       &kPreparedSchema,
                                       &kSpectrumSchema,
                                       &kCirculantSchema,
                                       &kToeplitzSchema,
                                       &kWelchSchema,
                                       &kStftSchema,
                                       &kStftPowerSchema,
                                       &kIstftSchema}};

}  // namespace structjit::ops::fft
