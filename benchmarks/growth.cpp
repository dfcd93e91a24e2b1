#include "benchmarks/harness.hpp"
#include "benchmarks/samples.hpp"
#include "benchmarks/suites.hpp"
#include "core/text.hpp"

namespace structjit::benchmark {
namespace {

constexpr std::int64_t kScale = 10;
/// Twice what is linear. That leaves room for a logarithm, and for data that leaves the cache.
constexpr double kMostGrowth = 2 * kScale;

/// Of a forward and a backward pass.
struct Cost {
  double seconds;
  double scratch_bytes;
  double operand_bytes;
};

Cost cost_of(const Stream& stream, const Sample& sample) {
  const auto both = [&](const Stream& on) {
    sample.forward(on);
    sample.backward(on);
  };
  const double seconds = time_side_by_side(stream, {[&] { both(stream); }}).front();
  const CallInfo neediest = std::ranges::max(prepare(stream, both), {}, &CallInfo::scratch_bytes);
  return {seconds, static_cast<double>(neediest.scratch_bytes),
          static_cast<double>(sample.operand_bytes)};
}

}  // namespace

bool run_growth_rows(const Stream& stream) {
  Settings untuned = settings();
  untuned.tune = TuneMode::off;
  const Stream on = stream.with_settings(untuned);
  bool met = true;
  for (const Family& family : families()) {
    const Cost small = cost_of(on, family.sample(on, 1));
    const Cost large = cost_of(on, family.sample(on, kScale));
    const auto scratch = [](const Cost& cost) {
      return std::round(100 * cost.scratch_bytes / cost.operand_bytes) / 100;
    };
    met &= report(concat(family.name, " growth"),
                  concat("times ", std::round(1e6 * small.seconds), " us; scratch is ",
                         scratch(small), ", then ", scratch(large), " times the operands"),
                  large.seconds / small.seconds, kMostGrowth, true);
  }
  return met;
}

}  // namespace structjit::benchmark
