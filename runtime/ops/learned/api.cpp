#include <cmath>
#include <utility>

#include <structjit/learned_fft.hpp>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "runtime/ops/learned/fitting.hpp"
#include "runtime/ops/learned/saved_butterfly.hpp"

namespace structjit {
namespace {

using ops::learned::Goal;

constexpr std::size_t kMaxFileBytes = std::size_t{512} << 20;

/// Spreads the goal's gain over the steps, and measures the result.
LearnedButterfly finish(const Stream& stream, const Goal& goal, bool bit_reversal,
                        std::vector<c64> twiddle, int training_steps) {
  LearnedButterfly result{goal.size(), bit_reversal, std::move(twiddle), {}, training_steps};
  const double share = std::pow(goal.gain(), 1 / static_cast<double>(result.shape()[2]));
  for (c64& entry : result.twiddle) entry = c64(share * c128(entry));
  result.residual = ops::learned::measure_residual(stream, goal, result);
  return result;
}

LearnedButterfly learn(const Stream& stream, const Goal& goal, bool bit_reversal,
                       const TrainingOptions& options) {
  return finish(stream, goal, bit_reversal,
                ops::learned::train(stream, goal, bit_reversal, options), options.steps);
}

}  // namespace

LearnedButterfly learn_fft(const Stream& stream, std::int64_t n, const LearnFftOptions& options) {
  return learn(stream, ops::learned::FourierGoal(n, options.inverse), /*bit_reversal=*/true,
               options.training);
}

LearnedButterfly detail::learn_butterfly(const Stream& stream, const TensorView<const void>& matrix,
                                         const LearnButterflyOptions& options) {
  return learn(stream, ops::learned::MatrixGoal(matrix), options.bit_reversal, options.training);
}

LearnedButterfly detail::factorize_butterfly(const Stream& stream,
                                             const TensorView<const void>& matrix,
                                             const FactorizeOptions& options) {
  const ops::learned::MatrixGoal goal(matrix);
  return finish(stream, goal, options.bit_reversal,
                ops::learned::factorize(goal, options.bit_reversal),
                /*training_steps=*/0);
}

void save_butterfly(const LearnedButterfly& butterfly, const std::filesystem::path& path) {
  cache::write_user_file(path, ops::learned::encode_butterfly(butterfly));
}

LearnedButterfly load_butterfly(const std::filesystem::path& path) {
  const std::string file = cache::read_user_file(path, kMaxFileBytes);
  return cache::within(path.string(), [&] { return ops::learned::decode_butterfly(file); });
}

}  // namespace structjit
