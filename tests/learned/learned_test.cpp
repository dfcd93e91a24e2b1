#include <cmath>
#include <limits>
#include <numbers>

#include "runtime/ops/learned/saved_butterfly.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

constexpr double kBound = 1e-5;
constexpr ErrorCode kInvalid = ErrorCode::invalid_argument;

std::int64_t reversed(std::int64_t index, std::int64_t size) {
  std::int64_t result = 0;
  for (std::int64_t bit = 1; bit < size; bit *= 2) result = 2 * result + index / bit % 2;
  return result;
}

Values dft_matrix(std::int64_t n, bool inverse) {
  const auto size = static_cast<double>(n);
  Values matrix(n * n);
  for (std::int64_t i = 0; i < n * n; ++i) {
    const double turns = static_cast<double>(i / n * (i % n) % n) / size;
    matrix[i] = std::polar(inverse ? 1 / size : 1, (inverse ? 2 : -2) * std::numbers::pi * turns);
  }
  return matrix;
}

/// By the definition, in float64.
Values matrix_of(const LearnedButterfly& butterfly) {
  const std::int64_t n = butterfly.size;
  Values matrix(n * n);
  for (std::int64_t k = 0; k < n; ++k)
    matrix[k * n + (butterfly.bit_reversal ? reversed(k, n) : k)] = 1;
  const c64* t = butterfly.twiddle.data();
  for (std::int64_t stride = 1; stride < n; stride *= 2) {
    for (std::int64_t pair = 0; pair < n / 2; ++pair, t += 4) {
      Exact* low = &matrix[(pair / stride * 2 * stride + pair % stride) * n];
      Exact* high = low + stride * n;
      for (std::int64_t k = 0; k < n; ++k) {
        std::tie(low[k], high[k]) = std::pair(Exact(t[0]) * low[k] + Exact(t[1]) * high[k],
                                              Exact(t[2]) * low[k] + Exact(t[3]) * high[k]);
      }
    }
  }
  return matrix;
}

Residual residual_of(const LearnedButterfly& butterfly, const Values& goal) {
  const Values matrix = matrix_of(butterfly);
  Residual errors;
  Residual entries;
  for (std::size_t i = 0; i < goal.size(); ++i) {
    const double error = std::abs(matrix[i] - goal[i]);
    errors = {std::max(errors.peak, error), std::hypot(errors.frobenius, error)};
    entries = {std::max(entries.peak, std::abs(goal[i])),
               std::hypot(entries.frobenius, std::abs(goal[i]))};
  }
  return {errors.peak / entries.peak, errors.frobenius / entries.frobenius};
}

/// Checks the residual that came with it, and returns the float64 one.
Residual verified(const LearnedButterfly& butterfly, const Values& goal) {
  const Residual own = residual_of(butterfly, goal);
  CHECK(std::abs(butterfly.residual.peak - own.peak) < 1e-6);
  CHECK(std::abs(butterfly.residual.frobenius - own.frobenius) < 1e-6);
  return own;
}

LearnedButterfly random_butterfly(std::int64_t n, bool bit_reversal, std::mt19937_64& random) {
  LearnedButterfly butterfly{n, bit_reversal};
  for (const Exact entry : random_values(2 * n * butterfly.shape()[2], random))
    butterfly.twiddle.emplace_back(entry);
  return butterfly;
}

TensorView<const c128> square(const Values& matrix, std::int64_t n) {
  return {Device::cpu(), matrix.data(), {n, n}};
}

}  // namespace

DEVICE_TEST("learned: training from a random start reaches the DFT and its inverse") {
  for (const std::int64_t n : {2, 16, 256}) {
    for (const bool inverse : {false, true}) {
      INFO(n, " ", inverse);
      const LearnedButterfly fitted = learn_fft(stream, n, {inverse, {.seed = 7}});
      CHECK(verified(fitted, dft_matrix(n, inverse)).peak < kBound);
      CHECK(fitted.training_steps == TrainingOptions().steps);
    }
  }
}

DEVICE_TEST("learned: the start is random, and set by the seed") {
  const auto trained = [&](int steps, std::uint64_t seed) {
    return learn_fft(stream, 16, {.training = {.steps = steps, .seed = seed}});
  };
  CHECK(verified(trained(0, 1), dft_matrix(16, false)).frobenius > 1);
  CHECK(trained(50, 1).twiddle == trained(50, 1).twiddle);
  CHECK(trained(50, 1).twiddle != trained(50, 2).twiddle);
}

DEVICE_TEST("learned: training reaches a user's matrix") {
  constexpr std::int64_t kSize = 16;
  std::vector<float> hadamard(kSize * kSize);
  for (unsigned i = 0; i < hadamard.size(); ++i)
    hadamard[i] = std::popcount(static_cast<unsigned>(i / kSize & i % kSize)) % 2 ? -1e3F : 1e3F;
  const TensorView real(Device::cpu(), hadamard.data(), {kSize, kSize});
  const LearnedButterfly fitted = learn_butterfly(stream, real, {.bit_reversal = false});
  CHECK(verified(fitted, {hadamard.begin(), hadamard.end()}).peak < kBound);

  // Unlike the DFT, this is not symmetric.
  Values weighted = dft_matrix(kSize, false);
  for (std::int64_t i = 0; i < kSize * kSize; ++i)
    weighted[i] *= std::polar(1 + static_cast<double>(i % 4) / 4, static_cast<double>(i % kSize));
  CHECK(verified(learn_butterfly(stream, square(weighted, kSize)), weighted).peak < kBound);
}

DEVICE_TEST("learned: factorising recovers any butterfly") {
  std::mt19937_64 random(3);
  for (const std::int64_t n : {2, 16, 256}) {
    for (const bool bit_reversal : {false, true}) {
      LearnedButterfly original = random_butterfly(n, bit_reversal, random);
      // Zeros leave slices that have no direction.
      for (std::size_t i = 0; bit_reversal && i < original.twiddle.size(); i += 5)
        original.twiddle[i] = 0;
      const Values matrix = matrix_of(original);
      const LearnedButterfly found = factorize_butterfly(stream, square(matrix, n), {bit_reversal});
      CHECK(verified(found, matrix).peak < kBound);
    }
  }
  const Values zeros(16 * 16);
  const LearnedButterfly nothing = factorize_butterfly(stream, square(zeros, 16));
  CHECK(matrix_of(nothing) == zeros);
  CHECK(nothing.residual.peak == 0);
}

DEVICE_TEST("learned: the residual shows a matrix that is no butterfly") {
  constexpr std::int64_t kSize = 256;
  std::mt19937_64 random(5);
  const Values clean = dft_matrix(kSize, false);
  const Values noise = random_values(clean.size(), random);
  CHECK(verified(factorize_butterfly(stream, square(noise, kSize)), noise).frobenius > 0.9);
  const auto unordered = factorize_butterfly(stream, square(clean, kSize), {.bit_reversal = false});
  CHECK(verified(unordered, clean).frobenius > 0.9);

  Values noisy = clean;
  for (std::size_t i = 0; i < noisy.size(); ++i) noisy[i] += 0.01 * noise[i];
  const LearnedButterfly fitted = factorize_butterfly(stream, square(noisy, kSize));
  CHECK(residual_of(fitted, clean).frobenius < verified(fitted, noisy).frobenius / 3);
}

DEVICE_TEST("learned: a strided matrix is read where it lies") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  std::mt19937_64 random(8);
  const Values matrix = matrix_of(random_butterfly(16, true, random));
  for (const Placement placement : {Placement::transposed, Placement::flipped, Placement::padded}) {
    TestTensor stored(Stream(Device::cpu()), DType::c128, {16, 16}, placement);
    stored.write(matrix);
    CHECK(verified(detail::factorize_butterfly(stream, stored.input(), {}), matrix).peak < kBound);
  }
}

DEVICE_TEST("learned: bit_reverse moves every type, size and placement") {
  std::mt19937_64 random(2);
  for (const DType dtype : {DType::c64, DType::f16, DType::c128}) {
    for (const std::int64_t n : {1, 2, 4, 8, 2048}) {
      for (const Placement placement : {Placement::dense, Placement::flipped, Placement::sparse}) {
        TestTensor x(stream, dtype, {3, n}, placement);
        const TestTensor y(stream, dtype, {3, n}, placement);
        const Values given = x.write(random_values(x.size(), random));
        detail::call(stream, "bit_reverse", {{"x", x.input()}, {"y", y.view()}});
        Values expected(given.size());
        for (std::int64_t i = 0; i < 3 * n; ++i)
          expected[i] = given[i / n * n + reversed(i % n, n)];
        CHECK(y.read() == expected);
      }
    }
  }
  const Buffer<float> odd(stream.device(), {6});
  Buffer<float> result(stream.device(), {6});
  Buffer<float> even(stream.device(), {8});
  check_error(kInvalid, {"[6]", "power of two"},
              [&] { bit_reverse(stream, odd.view(), result.view()); });
  check_error(kInvalid, {"y", "x"}, [&] { bit_reverse(stream, even.view(), even.view()); });
}

DEVICE_TEST("learned: bad arguments are named") {
  const auto train = [&](std::int64_t n, const TrainingOptions& options) {
    return [=] { learn_fft(stream, n, {.training = options}); };
  };
  for (const std::int64_t n : {-4, 0, 1, 12, 1 << 21})
    check_error(kInvalid, {"n is", "power of two"}, train(n, {}));
  check_error(kInvalid, {"steps is -1"}, train(16, {.steps = -1}));
  check_error(kInvalid, {"batch is 0"}, train(16, {.batch = 0}));
  check_error(kInvalid, {"rate is"}, train(16, {.rate = std::nan("")}));

  Values matrix(16);
  const auto factorize = [&](Device device, const Dims& shape) {
    return [&stream, view = TensorView(device, matrix.data(), shape)] {
      factorize_butterfly(stream, view);
    };
  };
  check_error(kInvalid, {"[2, 8]", "[n, n]"}, factorize(Device::cpu(), {2, 8}));
  check_error(kInvalid, {"size of matrix is 3"}, factorize(Device::cpu(), {3, 3}));
  check_error(kInvalid, {"cuda:0", "CPU"}, factorize(Device::cuda(), {4, 4}));
  matrix[6] = std::nan("");
  check_error(kInvalid, {"[1, 2]", "finite"}, factorize(Device::cpu(), {4, 4}));

  const LearnedButterfly diverged = learn_fft(stream, 16, {.training = {.steps = 9, .rate = 1e30}});
  CHECK(diverged.residual.peak == std::numeric_limits<double>::infinity());
}

TEST_CASE("learned: a butterfly is saved and loaded, and the first format still loads") {
  const TemporaryFolder folder;
  const auto path = folder.path() / "saved";
  std::mt19937_64 random(1);
  LearnedButterfly original = random_butterfly(32, false, random);
  original.residual = {1.0 / 3, 1e-7};
  original.training_steps = 12;
  save_butterfly(original, path);
  const LearnedButterfly loaded = load_butterfly(path);
  CHECK(matrix_of(loaded) == matrix_of(original));
  CHECK(loaded.residual.peak == original.residual.peak);
  CHECK(loaded.residual.frobenius == original.residual.frobenius);
  CHECK(loaded.training_steps == 12);

  const auto before = files_under(folder.path());
  original.twiddle[3] = std::nanf("");
  check_error(kInvalid, {"finite"}, [&] { save_butterfly(original, path); });
  original.twiddle.pop_back();
  check_error(kInvalid, {"319 entries", "320"}, [&] { save_butterfly(original, path); });
  CHECK(files_under(folder.path()) == before);

  CHECK(residual_of(load_butterfly(fixture("butterfly-1")), dft_matrix(4, false)).peak < kBound);
}

TEST_CASE("learned: a damaged file is refused") {
  const std::string file = contents_of(fixture("butterfly-1"));
  const auto refused = [](const std::string& bytes, std::string_view words) {
    check_error(kInvalid, {words}, [&] { ops::learned::decode_butterfly(bytes); });
  };
  for (std::size_t i = 0; i < file.size(); ++i) {
    std::string flipped = file;
    flipped[i] ^= 4;
    refused(flipped, "it");
    refused(file.substr(0, i), "it");
  }
  refused("structjit-butterfly 2 0\n", "a newer one is needed");
  refused(ops::learned::kButterflyFile.seal(file.substr(file.find('\n') + 1) + "x"),
          "needs 128 bytes");
  check_error(kInvalid, {"block-sparse-1", "not a saved butterfly"},
              [] { load_butterfly(fixture("block-sparse-1")); });
}
