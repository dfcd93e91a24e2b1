#include "benchmarks/samples.hpp"

#include <array>
#include <numeric>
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
  TensorView<T> add(const Dims& shape, float low = 0.1F, float high = 0.7F) {
    return keep(random_buffer<T>(stream_, shape, low, high));
  }

  template <class T>
  TensorView<T> add(const Dims& shape, const std::vector<T>& values) {
    return keep(Buffer<T>(stream_, shape, values));
  }

  Sample with(Call forward, Call backward) {
    sample_.forward = std::move(forward);
    sample_.backward = std::move(backward);
    return std::move(sample_);
  }

 private:
  template <class T>
  TensorView<T> keep(Buffer<T> buffer) {
    const auto kept = std::make_shared<Buffer<T>>(std::move(buffer));
    sample_.operand_bytes += kept->size() * sizeof(T);
    sample_.operands.push_back(kept);
    return kept->view();
  }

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

Sample short_convolution(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add<bf16>({operands.batch(16), 1024 * scale, 1024});
  const auto y = operands.add<bf16>(x.shape());
  const auto grad_x = operands.add<bf16>(x.shape());
  const auto weight = operands.add({1024, 4});
  const auto grad_weight = operands.add(weight.shape());
  return operands.with([=](const Stream& on) { causal_conv1d(on, x, weight, y, {.silu = true}); },
                       [=](const Stream& on) {
                         causal_conv1d_backward(on, y, x, weight, grad_x,
                                                {.silu = true, .grad_weight = grad_weight});
                       });
}

Sample mamba(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto data = [&] { return operands.add<bf16>({operands.batch(16), 512 * scale, 1024}); };
  const auto states = [&] { return operands.add<bf16>({operands.batch(16), 512 * scale, 16}); };
  const auto rates = [&] { return operands.add({1024, 16}, -1, 0); };
  const SelectiveScanInputs<bf16> inputs{data(), data(), rates(), states(), states()};
  const SelectiveScanGradients<bf16> gradients{data(), data(), rates(), states(), states()};
  const auto y = data();
  return operands.with(
      [=](const Stream& on) { selective_scan(on, inputs, y); },
      [=](const Stream& on) { selective_scan_backward(on, y, inputs, gradients); });
}

Sample mamba2(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const std::int64_t batch = operands.batch(16);
  const auto data = [&] { return operands.add<bf16>({batch, 512 * scale, 16, 64}); };
  const auto steps = [&] { return operands.add({batch, 512 * scale, 16}); };
  const auto states = [&] { return operands.add<bf16>({batch, 512 * scale, 1, 128}); };
  const auto rates = [&] { return operands.add({16}, -1, 0); };
  const SsdInputs<bf16> inputs{data(), steps(), rates(), states(), states()};
  const SsdGradients<bf16> gradients{data(), steps(), rates(), states(), states()};
  const auto y = data();
  return operands.with([=](const Stream& on) { ssd(on, inputs, y); },
                       [=](const Stream& on) { ssd_backward(on, y, inputs, gradients); });
}

Sample gated_delta_rule(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const std::int64_t batch = operands.batch(16);
  const auto data = [&] { return operands.add<bf16>({batch, 512 * scale, 8, 128}); };
  const auto gates = [&](float low) { return operands.add({batch, 512 * scale, 8}, low, low + 1); };
  const LinearAttentionInputs<bf16> inputs{.q = data(),
                                           .k = data(),
                                           .v = data(),
                                           .log_decay = gates(-1),
                                           .beta = gates(0),
                                           .delta = true,
                                           .normalize_qk = true};
  const LinearAttentionGradients<bf16> gradients{data(), data(), data(), gates(0), gates(0)};
  const auto y = data();
  return operands.with(
      [=](const Stream& on) { linear_attention(on, inputs, y); },
      [=](const Stream& on) { linear_attention_backward(on, y, inputs, gradients); });
}

Sample iir_filter(const Stream& stream, std::int64_t scale) {
  constexpr std::int64_t kSections = 4;
  Operands operands(stream);
  const auto x = operands.add({operands.batch(64), 65536 * scale});
  const auto y = operands.add(x.shape());
  const auto grad_x = operands.add(x.shape());
  std::vector<float> low_pass;
  for (int i = 0; i < kSections; ++i)
    low_pass.insert(low_pass.end(), {0.1F, 0.2F, 0.1F, 1, -0.9F, 0.3F});
  const auto sos = operands.add({kSections, 6}, low_pass);
  const auto grad_sos = operands.add(sos.shape());
  return operands.with([=](const Stream& on) { sosfilt(on, sos, x, y); },
                       [=](const Stream& on) {
                         sosfilt_backward(on, y, sos, grad_x, {.x = x, .grad_sos = grad_sos});
                       });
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

Sample spectrogram(const Stream& stream, std::int64_t scale) {
  Operands operands(stream);
  const auto x = operands.add({operands.batch(64), 80000 * scale});
  const auto spectra = operands.add<c64>({x.shape()[0], 500 * scale + 1, 201});
  const auto grad_x = operands.add(x.shape());
  const StftOptions<float> options{.n_fft = 400, .hop_length = 160, .window = operands.add({400})};
  return operands.with(
      [=](const Stream& on) { stft(on, x, spectra, options); },
      [=](const Stream& on) { stft_backward(on, spectra, x, {.x = grad_x}, options); });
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

/// A step of decoding, which has no backward pass.
Sample paged_decode(const Stream& stream, std::int64_t scale) {
  constexpr std::int64_t kPageSize = 16;
  Operands operands(stream);
  const std::int64_t batch = operands.batch(32);
  const std::int64_t pages = 64 * scale;
  std::vector<std::int32_t> table(batch * pages);
  std::iota(table.rbegin(), table.rend(), 0);
  const auto cached = [&] { return operands.add<bf16>({batch * pages, kPageSize, 8, 128}); };
  const std::vector lengths(batch, static_cast<std::int32_t>(pages * kPageSize));
  const PagedCache cache{cached().untyped(), cached().untyped(),
                         operands.add({batch, pages}, table), operands.add({batch}, lengths)};
  const auto q = operands.add<bf16>({batch, 32, 128});
  const auto out = operands.add<bf16>(q.shape());
  return operands.with([=](const Stream& on) { paged_attention(on, q, cache, out); },
                       [](const Stream& /*on*/) {});
}

constexpr std::array kFamilies{Family{"scan", scan},
                               Family{"causal_conv1d", short_convolution},
                               Family{"selective_scan", mamba, 2},
                               Family{"ssd", mamba2, 2},
                               Family{"gated_delta_rule", gated_delta_rule, 2},
                               Family{"sosfilt", iir_filter},
                               Family{"butterfly", butterfly},
                               Family{"hadamard", hadamard},
                               Family{"fft1024", transform<1024>},
                               Family{"fft1000", transform<1000>},
                               Family{"fftconv", convolution},
                               Family{"welch", power_spectrum},
                               Family{"stft", spectrogram},
                               Family{"monarch", monarch},
                               Family{"ldr", toeplitz},
                               Family{"spmm", sparse_product},
                               Family{"attention", windowed_attention},
                               Family{"paged_attention", paged_decode}};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace structjit::benchmark
