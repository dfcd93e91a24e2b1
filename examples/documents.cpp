// Attention within documents, with a bias for each distance that is learned by gradient descent.
//
//   structjit_documents [cpu|cuda]
//
// To run it where there is no compiler:
//
//   STRUCTJIT_RECORD=workload.json structjit_documents
//   structjit preseed workload.json --allow-code --target sm_90 --output bundle
//   STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=bundle structjit_documents

#include <algorithm>
#include <cstdio>
#include <random>
#include <string_view>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr std::int64_t kTokens = 512;
constexpr std::int64_t kWidth = 32;
constexpr std::int64_t kDistances = 16;  ///< All longer ones share the last bias.
constexpr std::int64_t kLag = 3;

std::vector<float> noise(std::mt19937& random, float size) {
  std::vector<float> values(kTokens * kWidth);
  for (float& value : values) value = std::normal_distribution<float>(0, size)(random);
  return values;
}

/// The task is to copy the value of the token kLag places back, in the same document.
bool learn_lag(const sj::Stream& stream) {
  std::vector<std::int32_t> ids(kTokens);
  for (std::int32_t token = 0; std::int32_t& id : ids) id = token++ / 150;
  const sj::Buffer<std::int32_t> document(stream, {kTokens}, ids);
  const auto mask =
      sj::BlockMask::from_function(stream,
                                   sj::UserFunction("return j <= i && document[i] == document[j];",
                                                    {{"document", document.view()}}),
                                   1, 1, kTokens, kTokens);

  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): every run is meant to be the same.
  const sj::Dims shape{1, 1, kTokens, kWidth};
  const std::vector<float> values = noise(random, 1);
  const sj::Buffer<float> q(stream, shape, noise(random, 0.3F));
  const sj::Buffer<float> k(stream, shape, noise(random, 0.3F));
  const sj::Buffer<float> v(stream, shape, values);
  sj::Buffer<float> out(stream.device(), shape);
  sj::Buffer<float> grad_out(stream.device(), shape);
  sj::Buffer<float> lse(stream.device(), {1, 1, kTokens, 2});

  std::vector<float> biases(kDistances);
  sj::Buffer<float> bias(stream, {kDistances}, biases);
  sj::Buffer<float> grad_bias(stream.device(), {kDistances});
  const sj::UserFunction add_bias("return score + bias[clamp(i - j, 0, bias.size(0) - 1)];",
                                  {{"bias", bias.view()}});
  const sj::AttentionOptions options{.mask = &mask, .score_mod = &add_bias};

  float loss = 0;
  for (int step = 0; step <= 40; ++step) {
    sj::attention(stream, q.view(), k.view(), v.view(), out.view(), lse.view(), options);
    std::vector<float> errors = out.download(stream);
    loss = 0;
    for (std::int64_t i = 0; i < kTokens * kWidth; ++i) {
      const std::int64_t token = i / kWidth;
      const bool has_answer = token >= kLag && ids[token - kLag] == ids[token];
      errors[i] = has_answer ? errors[i] - values[i - kLag * kWidth] : 0;
      loss += errors[i] * errors[i] / (kTokens * kWidth);
    }
    if (step % 10 == 0) std::printf("step %2d  loss %.4f\n", step, loss);

    grad_out.upload(stream, errors);
    sj::attention_backward(stream, grad_out.view(), q.view(), k.view(), v.view(), out.view(),
                           lse.view(), {.score_mod = {{"bias", grad_bias.view()}}}, options);
    for (std::size_t i = 0; const float gradient : grad_bias.download(stream))
      biases[i++] -= 12 * gradient / (kTokens * kWidth);
    bias.upload(stream, biases);
  }
  const auto lag = std::ranges::max_element(biases) - biases.begin();
  std::printf("the largest bias is %td tokens back; %lu kernels compiled\n", lag,
              sj::stats().compiles);
  return lag == kLag && loss < 0.05;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (argc > 2 || (argc == 2 && name != "cpu" && name != "cuda"))
    throw std::runtime_error("give cpu, cuda or nothing");
  const sj::Device named = name == "cpu" ? sj::Device::cpu() : sj::Device::cuda();
  return learn_lag(sj::Stream::create(name.empty() ? sj::best_device() : named)) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
