#include "benchmarks/samples.hpp"

#include <array>
#include <random>

#include "benchmarks/harness.hpp"

namespace structjit::benchmark {
namespace {

template <class T>
Buffer<T> random_buffer(const Stream& stream, const Dims& shape, float low, float high) {
  Buffer<T> buffer(stream.device(), shape);
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(low, high);
  std::vector<T> values(buffer.size());
  // Drawing every value of a large tensor would take longer than timing it.
  constexpr std::size_t kPeriod = 1'000'003;
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = i < kPeriod ? T(uniform(random)) : values[i - kPeriod];
  buffer.upload(stream, values);
  return buffer;
}

/// Gathers the tensors of a Sample.
class Operands {
 public:
  explicit Operands(const Stream& stream) : stream_(stream) {}

  /// A CPU gets a smaller batch.
  [[nodiscard]] std::int64_t batch(std::int64_t on_gpu) const {
    return stream_.device().kind == DeviceKind::cuda ? on_gpu : on_gpu / 16;
  }

  template <class T = float>
  TensorView<T> add(const Dims& shape) {
    const auto buffer = std::make_shared<Buffer<T>>(random_buffer<T>(stream_, shape, 0.1F, 0.7F));
    sample_.operand_bytes += buffer->size() * sizeof(T);
    sample_.operands.push_back(buffer);
    return buffer->view();
  }

  Sample with(Call forward, Call backward) {
    sample_.forward = std::move(forward);
    sample_.backward = std::move(backward);
    return std::move(sample_);
  }

 private:
  const Stream& stream_;
  Sample sample_;
};

Sample scan(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const Dims shape{operands.batch(512), 16384 * scale};
  const auto x = operands.add(shape);
  const auto c = operands.add(shape);
  const auto y = operands.add(shape);
  const auto grad_x = operands.add(shape);
  const auto grad_c = operands.add(shape);
  return operands.with(
      [=](const Stream& on) { linear_recurrence(on, x, c, y); },
      [=](const Stream& on) { linear_recurrence_backward(on, x, c, y, grad_x, grad_c); });
}

Sample butterfly(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto twiddle = operands.add({1, 1, 10, 512, 2, 2});
  const auto grad_twiddle = operands.add(twiddle.shape());
  const auto x = operands.add({operands.batch(8192) * scale, 1, 1024});
  const auto y = operands.add(x.shape());
  const auto grad_x = operands.add(x.shape());
  return operands.with([=](const Stream& on) { butterfly_multiply(on, twiddle, x, y); },
                       [=](const Stream& on) {
                         butterfly_multiply_backward(on, y, twiddle, x,
                                                     {.x = grad_x, .twiddle = grad_twiddle});
                       });
}

Sample hadamard(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add({operands.batch(8192) * scale, 1024});
  const auto y = operands.add(x.shape());
  const Call call = [=](const Stream& on) { hadamard_transform(on, x, y); };
  return operands.with(call, call);
}

template <std::int64_t kLength>
Sample transform(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add<c64>({operands.batch(8192) * scale, kLength});
  const auto y = operands.add<c64>(x.shape());
  return operands.with([=](const Stream& on) { fft(on, x, y); },
                       [=](const Stream& on) { fft_backward(on, x, y); });
}

Sample convolution(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto u = operands.add({16, operands.batch(512), 800 * scale});
  const auto k = operands.add({u.shape()[1], u.shape()[2]});
  const auto y = operands.add(u.shape());
  const auto grad_u = operands.add(u.shape());
  const auto grad_k = operands.add(k.shape());
  return operands.with(
      [=](const Stream& on) { fftconv(on, u, k, y); },
      [=](const Stream& on) { fftconv_backward(on, y, u, k, {.u = grad_u, .k = grad_k}); });
}

Sample power_spectrum(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add({operands.batch(64), 131072 * scale});
  const auto power = operands.add({x.shape()[0], 513});
  const auto grad_x = operands.add(x.shape());
  const WelchOptions options{.nperseg = 1024};
  return operands.with([=](const Stream& on) { welch(on, x, power, options); },
                       [=](const Stream& on) { welch_backward(on, power, x, grad_x, options); });
}

Sample monarch(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add<bf16>({operands.batch(8192) * scale, 1024});
  const auto y = operands.add<bf16>(x.shape());
  const auto grad_x = operands.add<bf16>(x.shape());
  const auto w = operands.add<bf16>({32, 32, 32});
  const auto grad_w1 = operands.add<bf16>(w.shape());
  const auto grad_w2 = operands.add<bf16>(w.shape());
  return operands.with([=](const Stream& on) { blockdiag_butterfly_multiply(on, x, w, w, y); },
                       [=](const Stream& on) {
                         blockdiag_butterfly_multiply_backward(
                             on, y, x, w, w, {.x = grad_x, .w1 = grad_w1, .w2 = grad_w2});
                       });
}

Sample toeplitz(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add({operands.batch(1024), 800 * scale});
  const auto y = operands.add(x.shape());
  const auto grad_x = operands.add(x.shape());
  const auto g = operands.add({4, x.shape()[1]});
  const auto grad_g = operands.add(g.shape());
  const auto grad_h = operands.add(g.shape());
  const auto matrix = toeplitz_like(g, g);
  return operands.with([=](const Stream& on) { ldr_multiply(on, matrix, x, y); },
                       [=](const Stream& on) {
                         ldr_multiply_backward(on, y, matrix, x,
                                               {.x = grad_x, .g = grad_g, .h = grad_h});
                       });
}

/// Each block row has as many tiles at any scale.
SparsePattern banded_pattern(const Stream& stream, std::int64_t block_rows) {
  constexpr std::int64_t kTile = 32;
  constexpr std::int64_t kTilesInRow = 12;
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
  for (std::int64_t i = 0; i < block_rows * kTilesInRow; ++i) {
    rows.push_back(i / kTilesInRow * kTile);
    columns.push_back((i / kTilesInRow + i % kTilesInRow) % block_rows * kTile);
  }
  const std::vector<float> values(rows.size(), 1);
  return BlockSparse<f16>::from_coo(stream, {block_rows * kTile, block_rows * kTile}, rows, columns,
                                    values, {.tile = kTile})
      .pattern();
}

Sample sparse_product(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const SparsePattern pattern = banded_pattern(stream, 128 * scale);
  const auto values = operands.add<f16>(pattern.values_shape());
  const auto grad_values = operands.add<f16>(values.shape());
  const auto b = operands.add<f16>({pattern.shape()[0], operands.batch(2048)});
  const auto c = operands.add<f16>(b.shape());
  const auto grad_b = operands.add<f16>(b.shape());
  const SpmmOptions<f16> dense{.route = SparseRoute::tiles};
  const SpmmOptions<f16> transposed{.transpose = true, .route = SparseRoute::tiles};
  return operands.with([=](const Stream& on) { spmm(on, pattern, values, b, c, dense); },
                       [=](const Stream& on) {
                         spmm(on, pattern, values, c, grad_b, transposed);
                         sampled_product(on, pattern, c, b, grad_values);
                       });
}

Sample windowed_attention(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const Dims shape{1, operands.batch(32), 2048 * scale, 64};
  const auto add = [&] { return operands.add<bf16>(shape); };
  const auto q = add();
  const auto k = add();
  const auto v = add();
  const auto out = add();
  const AttentionGradients<bf16> gradients{add(), add(), add()};
  const auto lse = operands.add({shape[0], shape[1], shape[2]});
  const AttentionOptions options{.causal = true, .window = {.left = 255}};
  return operands.with(
      [=](const Stream& on) { attention(on, q, k, v, out, lse, options); },
      [=](const Stream& on) { attention_backward(on, v, q, k, v, out, lse, gradients, options); });
}

constexpr std::array kFamilies{Family{"scan", scan},
                               Family{"butterfly", butterfly},
                               Family{"hadamard", hadamard},
                               Family{"fft1024", transform<1024>},
                               Family{"fft1000", transform<1000>},
                               Family{"fftconv", convolution},
                               Family{"welch", power_spectrum},
                               Family{"monarch", monarch},
                               Family{"ldr", toeplitz},
                               Family{"spmm", sparse_product},
                               Family{"attention", windowed_attention, 4}};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace structjit::benchmark
