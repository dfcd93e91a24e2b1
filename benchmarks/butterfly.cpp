#include <bit>

#include "benchmarks/harness.hpp"
#include "benchmarks/suites.hpp"

namespace structjit::benchmark {
namespace {

template <class T>
bool run_butterfly(const Stream& stream, const std::string& name, std::int64_t rows,
                   std::int64_t size, double forward_floor, double backward_floor) {
  const Dims shape{rows, 1, size};
  const auto twiddle = random_buffer<T>(
      stream, {1, 1, std::countr_zero(static_cast<std::uint64_t>(size)), size / 2, 2, 2}, -1.2F,
      1.2F);
  const auto x = random_buffer<T>(stream, shape, -1, 1);
  const auto grad_y = random_buffer<T>(stream, shape, -2, 1);
  Buffer<T> result(stream.device(), shape);
  Buffer<T> grad_twiddle(stream.device(), twiddle.shape());
  const auto forward = [&](const Stream& on) {
    butterfly_multiply(on, twiddle.view(), x.view(), result.view());
  };
  const auto backward = [&](const Stream& on) {
    butterfly_multiply_backward(on, grad_y.view(), twiddle.view(), x.view(),
                                {.x = result.view(), .twiddle = grad_twiddle.view()});
  };
  const Work copy = [&] { result.copy_from(stream, x); };
  const bool met = compare(stream, name + " forward", forward, copy, 1, forward_floor);
  return compare(stream, name + " backward", backward, copy, 1.5, backward_floor) && met;
}

template <class T>
bool run_hadamard(const Stream& stream, const std::string& name,
                  std::initializer_list<std::int64_t> sizes, double floor) {
  constexpr std::int64_t kValues = 1 << 25;
  const auto x = random_buffer<T>(stream, {kValues}, -1, 1);
  Buffer<T> y(stream.device(), x.shape());
  bool met = true;
  for (const std::int64_t size : sizes) {
    const Dims shape{kValues / size, size};
    const auto call = [&](const Stream& on) {
      hadamard_transform(on, TensorView<const T>(on.device(), x.data(), shape),
                         TensorView<T>(on.device(), y.data(), shape));
    };
    met &= compare(
        stream, name + " n = " + std::to_string(size), call, [&] { y.copy_from(stream, x); }, 1,
        floor);
  }
  return met;
}

}  // namespace

bool run_butterfly_rows(const Stream& stream, const RowFilter& wanted) {
  if (stream.device() == Device::cpu())
    return !wanted("C2") || run_butterfly<float>(stream, "C2", 4096, 1024, 0.35, 0);
  bool met = true;
  if (wanted("B1")) met &= run_butterfly<float>(stream, "B1", 131072, 256, 0.88, 0.55);
  if (wanted("B2")) met &= run_butterfly<float>(stream, "B2", 32768, 1024, 0.83, 0.40);
  if (wanted("B3")) met &= run_butterfly<float>(stream, "B3", 8192, 4096, 0.50, 0.23);
  if (wanted("B4")) met &= run_butterfly<c64>(stream, "B4", 32768, 1024, 0.70, 0.30);
  if (wanted("B5")) met &= run_butterfly<bf16>(stream, "B5", 32768, 1024, 0.60, 0.22);
  if (wanted("H1")) met &= run_hadamard<float>(stream, "H1", {128, 1024, 4096}, 0.95);
  if (wanted("H2")) met &= run_hadamard<f16>(stream, "H2", {128, 1024, 4096}, 0.85);
  if (wanted("H3")) met &= run_hadamard<f16>(stream, "H3", {32768}, 0.55);
  return met;
}

}  // namespace structjit::benchmark
