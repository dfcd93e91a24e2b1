#include <algorithm>
#include <cmath>
#include <vector>

#include <structjit/buffer.hpp>

#include "runtime/engine/call.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/fft/stft/passes.hpp"
#include "runtime/ops/fft/stft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using namespace parameters;
using kernels::Framing;
using kernels::PadMode;
using kernels::StftOutput;
using std::int64_t;

constexpr std::array<std::string_view, 4> kPadModes{"reflect", "constant", "replicate", "circular"};

constexpr Parameter kWindow = input("window").of(Holds::real).optional().gradient();
constexpr std::array kFraming{integer("n_fft").within(1, kLongestSignal),
                              integer("hop_length").optional(), integer("win_length").optional(),
                              flag("center").by_default(true),
                              flag("normalized").by_default(false)};
constexpr auto kAnalysis =
    joined(kFraming, std::array{choice("pad_mode", kPadModes), flag("onesided").optional()});

constexpr auto kStftParameters =
    joined(std::array{input("x").gradient(), kWindow, output("y").of(Holds::complex).gradient()},
           kAnalysis);
constexpr auto kPowerParameters =
    joined(std::array{input("x").gradient(), kWindow, output("y").of(Holds::real).gradient()},
           joined(kAnalysis, std::array{integer("power").by_default(2).within(1, 2)}));
constexpr auto kInverseParameters =
    joined(std::array{input("x").gradient(), kWindow, output("y").of(Holds::any).gradient()},
           joined(kFraming, std::array{flag("check_window").by_default(true)}));

/// All but the counts of the samples and the frames.
template <const auto& kParameters>
Framing framing_of(const Args<kParameters>& args) {
  const Argument& window = args["window"];
  const auto size = args.template get<int>("n_fft");
  const int64_t hop = args.template find<int64_t>("hop_length").value_or(size / 4);
  if (hop < 1) fail(ErrorCode::invalid_argument, "hop_length is ", hop, ", but must be positive");
  const int64_t weights = args.template find<int64_t>("win_length")
                              .value_or(window && window.rank() == 1 ? window.extent(0) : size);
  if (weights < 1 || weights > size) {
    fail(ErrorCode::invalid_argument, "win_length is ", weights,
         ", but must be from 1 to n_fft, which is ", size);
  }
  check_shape(window, {weights}, "one weight for each of win_length samples");
  if (window && weights > 1 && (*window.strides)[0] != 1)
    fail(ErrorCode::unsupported_layout, "window has strides ", *window.strides, ", but needs [1]");

  Framing framing{};
  framing.hop = hop;
  framing.size = size;
  framing.pad = args.template get<bool>("center") ? size / 2 : 0;
  framing.pad_mode = PadMode::constant;
  framing.window = window.data;
  framing.window_begin = static_cast<int>((size - weights) / 2);
  framing.window_end = static_cast<int>(framing.window_begin + weights);
  return framing;
}

/// Fills in the counts for the signals `x`.
void cut(Framing& framing, const Argument& x) {
  if (x.rank() == 0 || x.extent(-1) == 0)
    fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape, ", and so no samples");
  const int64_t length = x.extent(-1);
  const int64_t padded = length + 2 * int64_t{framing.pad};
  if (padded < framing.size) {
    fail(ErrorCode::invalid_argument, x.name, " has ", length,
         " samples, which do not fill one frame of n_fft = ", framing.size);
  }
  const int64_t least = framing.pad_mode == PadMode::reflect    ? framing.pad + 1
                        : framing.pad_mode == PadMode::circular ? framing.pad
                                                                : 1;
  if (length < least) {
    fail(ErrorCode::invalid_argument, x.name, " has ", length, " samples, but pad_mode \"",
         kPadModes.at(static_cast<std::size_t>(framing.pad_mode)), "\" needs ", least,
         " for n_fft = ", framing.size);
  }
  framing.length = length;
  framing.hop = std::min<int64_t>(framing.hop, padded);
  framing.frames = (padded - framing.size) / framing.hop + 1;
}

/// The signals are numbered by the axes before the last `own_axes`.
kernels::Signals signals_before(const Argument& tensor, int own_axes) {
  if (!tensor) return {};
  const Dims& strides = *tensor.strides;
  const int rank = tensor.rank();
  kernels::Signals signals{const_cast<void*>(tensor.data), merged_stride(tensor, rank - own_axes),
                           0, strides[rank - 1], 0};
  if (own_axes == 2) {
    signals.inner_stride = strides[rank - 2];
    signals.length = static_cast<int>(tensor.extent(-1));
  }
  return signals;
}

StftCall describe(const Framing& framing, const Argument& samples, const Argument& spectra,
                  bool one_sided) {
  if (samples.rank() == Dims::kMaxRank) {
    fail(ErrorCode::invalid_argument, samples.name, " has ", samples.rank(),
         " axes, which leaves none for the frames");
  }
  Dims shape = with_extent(samples, samples.rank() - 1, framing.frames);
  shape.push_back(one_sided ? framing.size / 2 + 1 : framing.size);
  check_shape(spectra, shape, "[..., frames, frequencies]");
  return {
      {framing, row_count(samples), signals_before(samples, 1), signals_before(spectra, 2), 1, 1},
      real_of(samples.dtype),
      is_complex(samples.dtype),
      one_sided,
      StftOutput::complex};
}

template <const auto& kParameters>
void analyze(const Call& given, StftOutput output) {
  const Args<kParameters> args(given);
  const Argument& x = args["x"];
  const bool one_sided = args.template find<bool>("onesided").value_or(!is_complex(x.dtype));
  if (one_sided && is_complex(x.dtype))
    fail(ErrorCode::invalid_argument, "onesided is true, but a complex signal has both sides");
  Framing framing = framing_of(args);
  framing.pad_mode = args.template get<PadMode>("pad_mode");
  cut(framing, x);
  StftCall call = describe(framing, x, args.of_pass("y"), one_sided);
  call.output = output;
  if (args.template get<bool>("normalized")) call.scale = 1 / std::sqrt(framing.size);
  if (!given.writes()) return;
  if (!args.is_backward()) {
    execute(given.stream(), [&](Launcher& launcher) { stft(launcher, call); });
    return;
  }
  const StftGradients gradients{signals_before(args["grad_x"], 1), args["grad_window"]};
  execute(given.stream(), [&](Launcher& launcher) { stft_backward(launcher, call, gradients); });
}

/// The bytes of a window that is on a GPU. Empty if that cannot be waited for.
std::vector<double> downloaded(const Stream& stream, const Argument& window) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  if (state.backend->is_capturing(state.queue())) return {};
  std::vector<double> copy(static_cast<std::size_t>(window.extent(0)));
  const TensorView<const void> view(window.device, window.dtype, window.data, *window.shape, {1});
  detail::download(stream, view, copy.data(), copy.size());
  return copy;
}

/// The nonzero overlap-add (NOLA) condition, for the samples that are asked for.
void check_invertible(const Stream& stream, const Framing& framing, const Argument& window) {
  if (StreamState::of(stream).prepared) return;
  const void* weights = window.data;
  std::vector<double> copy;
  if (window && window.device.kind != DeviceKind::cpu) {
    copy = downloaded(stream, window);
    if (copy.empty()) return;
    weights = copy.data();
  }
  const auto square = [&](int64_t i) {
    return window ? std::norm(read_element(window.dtype, weights, i)) : 1;
  };
  for (int64_t t = 0; t < std::min(framing.length, framing.end()); ++t) {
    double envelope = 0;
    for (int64_t frame = framing.last_frame_over(t), first = framing.first_frame_over(t);
         frame >= first && envelope < kernels::kLeastEnvelope; --frame) {
      envelope += square(t - framing.start_of(frame) - framing.window_begin);
    }
    if (!(envelope >= kernels::kLeastEnvelope)) {
      fail(ErrorCode::invalid_argument,
           "the window cannot be inverted with hop_length = ", framing.hop,
           ": its squares add up to ", envelope, " at sample ", t, ", but need ",
           kernels::kLeastEnvelope,
           ". Overlap the frames more, centre them, or take a window with no zeros");
    }
    // Between the first frame and the last, the envelope repeats with each hop.
    if (t == framing.size + framing.hop)
      t = std::max<int64_t>(t, framing.start_of(framing.frames - 1));
  }
}

void synthesize(const Call& given) {
  const Args<kInverseParameters> args(given);
  const Argument& x = args["x"];
  const Argument& y = args.of_pass("y");
  if (y.dtype != x.dtype) check_dtype(y, real_of(x.dtype), &x);
  if (x.rank() < 2 || x.extent(-2) == 0)
    fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape, ", and so no frames");
  if (y.rank() == 0) fail(ErrorCode::invalid_argument, y.name, " has no axis for the samples");
  Framing framing = framing_of(args);
  if (const int weights = framing.window_end - framing.window_begin; framing.hop > weights) {
    fail(ErrorCode::invalid_argument,
         "the window cannot be inverted with hop_length = ", framing.hop, ": win_length is ",
         weights, ", so no frame has the samples in between");
  }
  framing.length = y.extent(-1);
  framing.frames = x.extent(-2);
  StftCall call = describe(framing, y, x, !is_complex(y.dtype));
  call.scale = 1 / (args.get<bool>("normalized") ? std::sqrt(framing.size) : framing.size);
  if (!given.writes()) return;
  if (args.is_backward()) {
    const StftGradients gradients{signals_before(args["grad_x"], 2), args["grad_window"]};
    execute(given.stream(), [&](Launcher& launcher) { istft_backward(launcher, call, gradients); });
    return;
  }
  if (args.get<bool>("check_window")) check_invertible(given.stream(), framing, args["window"]);
  execute(given.stream(), [&](Launcher& launcher) { istft(launcher, call); });
}

constexpr TypeSet kRealOrComplex{DType::f32, DType::f64, DType::c64, DType::c128};

}  // namespace

constexpr Schema kStftSchema{"stft", kRealOrComplex, kStftParameters, [](const Call& call) {
                               analyze<kStftParameters>(call, StftOutput::complex);
                             }};

constexpr Schema kStftPowerSchema{
    "stft_power", kRealOrComplex, kPowerParameters, [](const Call& call) {
      const bool squares = Args<kPowerParameters>(call).get<int>("power") == 2;
      analyze<kPowerParameters>(call, squares ? StftOutput::power : StftOutput::magnitude);
    }};

constexpr Schema kIstftSchema{"istft", {DType::c64, DType::c128}, kInverseParameters, synthesize};

}  // namespace structjit::ops::fft
