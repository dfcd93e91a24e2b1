// Fits a butterfly to reverse its input, by gradient descent through the typed calls.

#include <cstdio>
#include <random>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

int main() try {
  constexpr std::int64_t kSteps = 3;
  constexpr std::int64_t kSize = 1 << kSteps;
  constexpr float kRate = 0.1F;
  const sj::Stream stream(sj::best_device());

  // The rows of the identity go in, so the matrix itself comes out.
  std::vector<float> identity(kSize * kSize);
  std::vector<float> reversal(kSize * kSize);
  for (std::int64_t i = 0; i < kSize; ++i)
    identity[i * kSize + i] = reversal[i * kSize + kSize - 1 - i] = 1;
  const sj::Buffer<float> x(stream, {kSize, 1, kSize}, identity);
  sj::Buffer<float> y(stream.device(), x.shape());
  sj::Buffer<float> twiddle(stream.device(), {1, 1, kSteps, kSize / 2, 2, 2});
  sj::Buffer<float> grad_twiddle(stream.device(), twiddle.shape());

  std::mt19937 random(1);
  std::vector<float> weights(twiddle.size());
  for (float& weight : weights) weight = std::uniform_real_distribution<float>(0.3F, 0.7F)(random);

  float loss = 0;
  for (int step = 0; step <= 200; ++step) {
    twiddle.upload(stream, weights);
    sj::butterfly_multiply(stream, twiddle.view(), x.view(), y.view());

    std::vector<float> errors = y.download(stream);
    loss = 0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      errors[i] -= reversal[i];
      loss += errors[i] * errors[i] / 2;
    }
    if (step % 50 == 0) std::printf("step %3d  loss %.2e\n", step, loss);

    y.upload(stream, errors);
    sj::butterfly_multiply_backward(stream, y.view(), twiddle.view(), x.view(),
                                    {.twiddle = grad_twiddle.view()});
    const std::vector<float> gradient = grad_twiddle.download(stream);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= kRate * gradient[i];
  }
  return loss < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
