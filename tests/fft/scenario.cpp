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

Values textbook_fft(const Values& x) {
  const std::int64_t n = std::ssize(x);
  const Roots roots(n);
  Values from = x;
  Values to(n);
  for (std::int64_t done = 1; done < n; done *= 2, from.swap(to)) {
    for (std::int64_t i = 0; i < n / 2; ++i) {
      const std::int64_t k = i % done;
      const Exact turned = from[i + n / 2] * roots(k * (n / 2 / done));
      to[2 * i - k] = from[i] + turned;
      to[2 * i - k + done] = from[i] - turned;
    }
  }
  return from;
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
