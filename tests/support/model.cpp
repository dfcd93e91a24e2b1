// Plays a program that is to be deployed. It runs scans forward and backward on random data, checks
// them against float64, and prints the statistics:
//
//   structjit_model cpu|cuda [warm] [unforeseen]
//
// `warm` calls warm_up first. `unforeseen` adds calls of other sizes and alignments.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <random>
#include <set>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

/// Dense [rows, length, channels], `offset` elements into its memory.
struct Layout {
  std::int64_t rows;
  std::int64_t length;
  std::int64_t channels = 1;
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t end() const { return offset + rows * length * channels; }
};

class Tensor {
 public:
  Tensor(const sj::Stream& stream, const Layout& layout, std::vector<float> initial)
      : values(std::move(initial)), layout_(layout), buffer_(stream, {layout.end()}, values) {}

  sj::TensorView<float> view() {
    return {buffer_.device(),
            buffer_.data() + layout_.offset,
            {layout_.rows, layout_.length, layout_.channels}};
  }

  void check(const sj::Stream& stream, const std::vector<double>& expected) {
    values = buffer_.download(stream);
    const double peak =
        std::abs(std::ranges::max(expected, {}, [](double v) { return std::abs(v); }));
    for (std::int64_t i = layout_.offset; i < layout_.end(); ++i) {
      const bool close = std::abs(values[i] - expected[i]) <= 1e-5 * peak;
      if (!close) throw std::runtime_error("element " + std::to_string(i) + " is wrong");
    }
  }

  std::vector<float> values;

 private:
  Layout layout_;
  sj::Buffer<float> buffer_;
};

void train(const sj::Stream& stream, const Layout& layout) {
  std::mt19937 random(3);
  const auto drawn = [&](float low, float high) {
    std::vector<float> values(layout.end());
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution(low, high)(random); });
    return Tensor(stream, layout, values);
  };
  const std::vector<float> poison(layout.end(), std::numeric_limits<float>::quiet_NaN());
  Tensor x = drawn(-1, 1);
  Tensor c = drawn(0.9F, 1);
  Tensor grad_y = drawn(-1, 1);
  Tensor y(stream, layout, poison);
  Tensor grad_x(stream, layout, poison);
  Tensor grad_c(stream, layout, poison);
  sj::linear_recurrence(stream, x.view(), c.view(), y.view(), {.axis = 1});
  sj::linear_recurrence_backward(stream, grad_y.view(), c.view(), y.view(), grad_x.view(),
                                 grad_c.view(), {.axis = 1});

  const std::int64_t step = layout.channels;
  const auto time = [&](std::int64_t i) { return (i - layout.offset) / step % layout.length; };
  std::vector<double> states(layout.end());
  std::vector<double> x_gradients(layout.end());
  std::vector<double> c_gradients(layout.end());
  for (std::int64_t i = layout.offset; i < layout.end(); ++i) {
    states[i] = x.values[i] + (time(i) > 0 ? c.values[i] * states[i - step] : 0);
  }
  for (std::int64_t i = layout.end() - 1; i >= layout.offset; --i) {
    const bool last = time(i) == layout.length - 1;
    x_gradients[i] = grad_y.values[i] + (last ? 0 : c.values[i + step] * x_gradients[i + step]);
    c_gradients[i] = time(i) > 0 ? states[i - step] * x_gradients[i] : 0;
  }
  y.check(stream, states);
  grad_x.check(stream, x_gradients);
  grad_c.check(stream, c_gradients);
  std::printf("right: [%ld, %ld, %ld] at offset %ld\n", layout.rows, layout.length, layout.channels,
              layout.offset);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::set<std::string> words(argv + 1, argv + argc);
  const bool gpu = words.contains("cuda");
  const sj::Stream stream = sj::Stream::create(gpu ? sj::Device::cuda() : sj::Device::cpu());
  std::uint64_t loaded_early = 0;
  if (words.contains("warm")) {
    const sj::WarmUpReport report = sj::warm_up(stream);
    std::printf("ready=%zu ok=%d\n", report.ready, report.ok());
    loaded_early = sj::stats().bundle_hits;
  }

  const std::int64_t rows = gpu ? 1024 : 64;
  train(stream, {rows, 4000});
  train(stream, {rows, 3900});
  train(stream, {rows / 32, 2000, 128});
  if (words.contains("unforeseen")) {
    for (const Layout& layout : std::initializer_list<Layout>{
             {rows, 37}, {1, 300001}, {rows, 4000, 1, 1}, {3, 77, 5}, {rows, 1}}) {
      train(stream, layout);
    }
  }
  const sj::Stats stats = sj::stats();
  std::printf(
      "compiles=%lu disk_hits=%lu tunings=%lu record_hits=%lu fallbacks=%lu late_loads=%lu\n",
      stats.compiles, stats.disk_hits, stats.tunings, stats.record_hits, stats.fallbacks,
      stats.bundle_hits - loaded_early);
} catch (const std::exception& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
