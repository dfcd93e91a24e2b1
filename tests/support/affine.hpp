#pragma once

#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/scan/call.hpp"

// An operation that the library does not have, whole: y = the running sum of 2 x + 1. It is the
// worked example of CONTRIBUTING.md.
namespace structjit::testing {
namespace affine {

/// What a call asks for. It has no pointers, and its counts are never compiled in.
struct AffineProblem {
  bool sums;  ///< Without it, y = 2 x + 1.
  std::int64_t length;
};

inline constexpr std::tuple kFields{flag_field("sums", &AffineProblem::sums),
                                    count_field("length", &AffineProblem::length)};

/// The Plan's operands, and the kernel's arguments.
struct Arguments {
  const float* x;
  float* y;
  long long length;
};

/// The policy: Configs that are all right for the whole bucket, best first.
inline std::vector<Config> candidates(const AffineProblem& /*bucket*/, const Target& /*target*/) {
  return {{"map", {{"block", 256}}}, {"map", {{"block", 1024}}}};
}

class AffinePlan final : public Plan {
 public:
  AffinePlan(const AffineProblem& bucket, const Config& config, const Target& target)
      : sums_(bucket.sums), block_(config["block"]) {
    const bool gpu = target.kind == DeviceKind::cuda;
    const char* loop =
        gpu ? R"(extern "C" __global__ void affine(Arguments a) {
                   const long long i = blockIdx.x * kBlock + threadIdx.x;
                   if (i < a.length) a.y[i] = 2 * a.x[i] + 1; })"
            : R"(extern "C" void affine(const Arguments* a, long long begin, long long end) {
                   for (auto i = begin * kBlock; i < end * kBlock && i < a->length; ++i)
                     a->y[i] = 2 * a->x[i] + 1; })";
    add({"affine",
         concat("struct Arguments { const float* x; float* y; long long length; };\n",
                "constexpr long long kBlock = ", block_, ";\n", loop),
         gpu ? block_ : 0});
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& arguments = *static_cast<const Arguments*>(operands);
    launcher.launch(0, {ceil_div(arguments.length, block_)}, &arguments);
    if (!sums_) return;

    // The sums are a child Problem: a scan whose coefficient is exp(0).
    auto* zero = static_cast<float*>(launcher.scratch(sizeof(float)));
    launcher.fill(zero, 0, sizeof(float));
    const auto c = TensorView(launcher.device(), zero, {}).untyped();
    const auto y = TensorView(launcher.device(), arguments.y, {arguments.length}).untyped();
    const ops::scan::ScanCall child =
        ops::scan::describe({{"x", &y}, {"c", &c}, {"y", &y}, {}, {}}, {false, false, true, 0});
    launcher.run(ops::scan::kLinearRecurrence.erase(child.problem), &child.arguments);
  }

 private:
  bool sums_;
  int block_;
};

inline std::unique_ptr<const Plan> plan(const AffineProblem& bucket, const Config& config,
                                        const Target& target) {
  return std::make_unique<AffinePlan>(bucket, config, target);
}

inline std::vector<Problem> children(const AffineProblem& bucket) {
  ops::scan::RecurrenceProblem sums{};
  sums.log_coefficients = true;
  sums.coefficients = kernels::Coefficients::constant;
  sums.sequences = sums.channels = 1;
  sums.length = bucket.length;
  return std::vector<Problem>(bucket.sums ? 1 : 0, ops::scan::kLinearRecurrence.erase(sums));
}

inline double bytes_moved(const AffineProblem& problem) {
  return 2.0 * sizeof(float) * static_cast<double>(problem.length);
}

/// The reference: seeded inputs, and what every candidate must give before its time counts.
inline std::shared_ptr<const void> set_up(const AffineProblem& problem, Trial& trial) {
  const Trial::Input x = trial.input(DType::f32, problem.length, draw_data);
  Trial::Output& y = trial.output("y", DType::f32, problem.length);
  double value = 0;
  for (std::int64_t i = 0; i < problem.length; ++i) {
    value = (problem.sums ? value : 0) + 2 * x[i].real() + 1;
    y.expected.emplace_back(i, value);
  }
  return std::make_shared<Arguments>(
      Arguments{static_cast<const float*>(x.data), static_cast<float*>(y.data), problem.length});
}

}  // namespace affine

inline constexpr OperationOf<affine::AffineProblem, affine::kFields> kAffine{{
    .name = "affine",
    .cuda = {affine::candidates, affine::plan},
    .cpu = {affine::candidates, affine::plan},
    .bytes_moved = affine::bytes_moved,
    .set_up = affine::set_up,
    .children = affine::children,
}};

namespace affine {

/// What a user's call takes.
inline constexpr std::array kParameters{parameters::input("x"),
                                        parameters::output("y").shaped_like("x").may_be("x"),
                                        parameters::flag("sums").by_default(true)};

/// The types, y's shape and the overlaps have been checked.
inline void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& x = args["x"];
  if (x.rank() != 1) fail(ErrorCode::invalid_argument, "x has shape ", *x.shape, ", but needs [n]");
  if (!call.writes()) return;
  if (x.extent(0) > 1 && ((*x.strides)[0] != 1 || (*args["y"].strides)[0] != 1))
    fail(ErrorCode::unsupported_layout, "x and y must be contiguous");
  const Arguments arguments{static_cast<const float*>(x.data),
                            static_cast<float*>(args["y"].view().data()), x.extent(0)};
  execute(call.stream(), kAffine.erase({args.get<bool>("sums"), x.extent(0)}), &arguments);
}

inline constexpr Schema kSchema{"affine", {DType::f32}, kParameters, run};

}  // namespace affine

inline constinit const Family kAffineFamily{{&kAffine}, {&affine::kSchema}};

}  // namespace structjit::testing
