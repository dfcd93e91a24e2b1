#include "tests/fft/scenario.hpp"

#include <numbers>

#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/several_axes.hpp"

namespace structjit::testing {

Roots::Roots(std::int64_t period) : period_(period) {
  const auto root = [&](std::int64_t k) {
    return std::polar(1.0, -2 * std::numbers::pi * ratio(k, period));
  };
  for (std::int64_t k = 0; k < std::min(kFine, period); ++k) fine_.push_back(root(k));
  for (std::int64_t k = 0; k < period; k += kFine) coarse_.push_back(root(k));
}

Exact Roots::operator()(std::int64_t numerator) const {
  const std::int64_t k = numerator % period_;
  return coarse_[k / kFine] * fine_[k % kFine];
}

void for_each_transform_candidate(const Stream& stream,
                                  const std::function<void(const Stream&)>& call,
                                  const std::function<void()>& check) {
  for (const CallInfo& info : prepare(stream, call)) {
    const Problem bucket = bucket_of(problem_from_json(info.problem, operations()));
    if (bucket.operation == &ops::fft::kSteps || bucket.operation == &ops::fft::kSeveralAxes)
      continue;
    INFO(info.problem);
    for (const Config& config :
         bucket.operation->candidates(bucket, backend_of(stream.device()).target())) {
      INFO(to_string(config));
      call(with_config(stream, config));
      check();
    }
    return;
  }
  call(stream);
  check();
}

}  // namespace structjit::testing
