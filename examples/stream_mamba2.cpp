// Streams tokens through a Mamba-2 layer: a prompt at once, and then one token at a time, from
// states of a fixed size. The result must be that of taking all the tokens at once.
//
//   structjit_stream_mamba2 [cpu|cuda]
//
// The layer is a projection, a causal convolution, the scan and another projection. It has random
// weights, and no norm.

#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr std::int64_t kModel = 128;
constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kHeadWidth = 64;
constexpr std::int64_t kStateWidth = 64;
constexpr std::int64_t kTaps = 4;
constexpr std::int64_t kPrompt = 100;
constexpr std::int64_t kTokens = 132;

constexpr std::int64_t kInner = kHeads * kHeadWidth;
/// x, B and C go through the convolution.
constexpr std::int64_t kConvolved = kInner + 2 * kStateWidth;
/// The first projection makes z, those three, and dt.
constexpr std::int64_t kProjected = kInner + kConvolved + kHeads;

using Floats = sj::Buffer<float>;
using View = sj::TensorView<float>;

Floats uniform(const sj::Stream& stream, const sj::Dims& shape, float low, float high) {
  static std::mt19937 random(1);
  Floats buffer(stream.device(), shape);
  std::vector<float> values(buffer.size());
  for (float& value : values) value = std::uniform_real_distribution(low, high)(random);
  buffer.upload(stream, values);
  return buffer;
}

/// Some of the columns of a matrix with a row for each token, as a batch of 1 of `inner`. A step's
/// tensors have no axis of time.
View columns(Floats& matrix, std::int64_t first, const sj::Dims& inner, std::int64_t tokens,
             bool is_step) {
  sj::Dims shape{1};
  sj::Dims strides{0};
  if (!is_step) {
    shape.push_back(tokens);
    strides.push_back(matrix.shape()[1]);
  }
  for (const std::int64_t extent : inner) shape.push_back(extent);
  for (const std::int64_t stride : sj::contiguous_strides(inner)) strides.push_back(stride);
  return {matrix.device(), matrix.data() + first, shape, strides};
}

View rows(Floats& matrix, std::int64_t first, std::int64_t count) {
  const std::int64_t width = matrix.shape()[1];
  return {matrix.device(), matrix.data() + first * width, {count, width}};
}

class Layer {
 public:
  explicit Layer(const sj::Stream& stream) : stream_(stream) {}

  /// Starts a sequence with these tokens, and keeps its states.
  void prefill(const View& input, const View& output) { run(input, output, false); }
  /// Continues it by one token.
  void step(const View& input, const View& output) { run(input, output, true); }

 private:
  void run(const View& input, const View& output, bool is_step) {
    const std::int64_t tokens = input.shape()[0];
    const auto part = [&](Floats& matrix, std::int64_t first, const sj::Dims& inner) {
      return columns(matrix, first, inner, tokens, is_step);
    };
    const View raw = part(projected_, kInner, {kConvolved});
    const View convolved = part(convolved_, 0, {kConvolved});
    const sj::SsdInputs<float> inputs{.x = part(convolved_, 0, {kHeads, kHeadWidth}),
                                      .dt = part(projected_, kInner + kConvolved, {kHeads}),
                                      .a = rates_.view(),
                                      .b = part(convolved_, kInner, {1, kStateWidth}),
                                      .c = part(convolved_, kInner + kStateWidth, {1, kStateWidth}),
                                      .d = skip_.view(),
                                      .z = part(projected_, 0, {kHeads, kHeadWidth}),
                                      .dt_bias = dt_bias_.view(),
                                      .dt_softplus = true};
    const View y = part(scanned_, 0, {kHeads, kHeadWidth});

    sj::blockdiag_multiply(stream_, input, in_weight_.view(), rows(projected_, 0, tokens));
    if (is_step) {
      sj::causal_conv1d_step(stream_, latest_.view(), raw, taps_.view(), convolved, {.silu = true});
      sj::ssd_step(stream_, state_.view(), inputs, y);
    } else {
      sj::causal_conv1d(stream_, raw, taps_.view(), convolved,
                        {.silu = true, .final_state = latest_.view()});
      sj::ssd(stream_, inputs, y, {.final_state = state_.view()});
    }
    sj::blockdiag_multiply(stream_, rows(scanned_, 0, tokens), out_weight_.view(), output);
  }

  sj::Stream stream_;
  // A block-diagonal matrix of one block is a dense one.
  Floats in_weight_ = uniform(stream_, {1, kProjected, kModel}, -0.2F, 0.2F);
  Floats out_weight_ = uniform(stream_, {1, kModel, kInner}, -0.1F, 0.1F);
  Floats taps_ = uniform(stream_, {kConvolved, kTaps}, -1, 1);
  Floats rates_ = uniform(stream_, {kHeads}, -2, -0.5F);
  Floats skip_ = uniform(stream_, {kHeads}, 0, 1);
  Floats dt_bias_ = uniform(stream_, {kHeads}, -4, -2);

  Floats latest_{stream_.device(), {1, kTaps - 1, kConvolved}};
  Floats state_{stream_.device(), {1, kHeads, kHeadWidth, kStateWidth}};

  Floats projected_{stream_.device(), {kTokens, kProjected}};
  Floats convolved_{stream_.device(), {kTokens, kConvolved}};
  Floats scanned_{stream_.device(), {kTokens, kInner}};
};

sj::Device device_named(std::string_view name) {
  if (name == "cpu") return sj::Device::cpu();
  if (name == "cuda") return sj::Device::cuda();
  throw std::invalid_argument("usage: structjit_stream_mamba2 [cpu|cuda]");
}

}  // namespace

int main(int argc, char** argv) try {
  const sj::Stream stream(argc > 1 ? device_named(argv[1]) : sj::best_device());
  Layer layer(stream);
  Floats input = uniform(stream, {kTokens, kModel}, -1, 1);

  Floats streamed(stream.device(), input.shape());
  layer.prefill(rows(input, 0, kPrompt), rows(streamed, 0, kPrompt));
  for (std::int64_t t = kPrompt; t < kTokens; ++t)
    layer.step(rows(input, t, 1), rows(streamed, t, 1));

  Floats at_once(stream.device(), input.shape());
  layer.prefill(input.view(), at_once.view());

  const std::vector<float> expected = at_once.download(stream);
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; const float value : streamed.download(stream)) {
    difference += std::pow(value - expected[i], 2);
    size += std::pow(expected[i++], 2);
  }
  const double error = std::sqrt(difference / size);
  std::printf("a prompt of %d tokens and %d steps differ from one pass by %.1e\n", int{kPrompt},
              int{kTokens - kPrompt}, error);
  return error < 1e-5 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
