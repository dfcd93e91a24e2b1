#pragma once

#include "runtime/ops/common/user_function.hpp"
#include "runtime/ops/scan/schema.hpp"
#include "scan/associative/arguments.hpp"

namespace structjit::ops::scan::associative {

using kernels::ScanPass;

/// How many values an element has.
enum class Element { single, pair, triple, quadruple };
inline constexpr std::array<std::string_view, kernels::kMostScanValues> kElementNames{
    "single", "pair", "triple", "quadruple"};

/// A scan with a user's operator, or its backward pass. The fields are RecurrenceProblem's.
struct ScanProblem {
  DType dtype;
  Element element;
  bool backward;
  bool reverse;
  Layout layout;
  bool unaligned;
  bool nested;
  std::int64_t sequences;
  std::int64_t length;
  std::int64_t channels;
  const UserCode* combine;  ///< A workload that leaves it out means a sum.

  [[nodiscard]] int values() const { return static_cast<int>(element) + 1; }
  [[nodiscard]] bool time_last() const { return layout == Layout::time_last; }
  [[nodiscard]] bool is_packed() const { return time_last() && !unaligned; }
  [[nodiscard]] int usual_axes() const { return time_last() ? 1 : 2; }
  /// The elements in 16 bytes.
  [[nodiscard]] int pack() const { return 16 / size_of(dtype); }
  /// Of the call's heavier pass.
  [[nodiscard]] int run_bytes() const {
    return kernels::run_size(backward ? ScanPass::adjoint : ScanPass::inclusive, values()) *
           real_size_of(dtype);
  }
  [[nodiscard]] const UserCode& code() const {
    return combine != nullptr ? *combine : UserCode::of("combine", {}, "return a + b;");
  }
};

inline constexpr std::tuple kFields{
    choice_field("dtype", &ScanProblem::dtype, std::span(kDTypeNames).first(4)),
    choice_field("element", &ScanProblem::element, kElementNames),
    flag_field("backward", &ScanProblem::backward),
    flag_field("reverse", &ScanProblem::reverse),
    choice_field("layout", &ScanProblem::layout, kLayoutNames),
    flag_field("unaligned", &ScanProblem::unaligned),
    flag_field("nested", &ScanProblem::nested),
    count_field("sequences", &ScanProblem::sequences),
    count_field("length", &ScanProblem::length),
    count_field("channels", &ScanProblem::channels),
    code_field("combine", &ScanProblem::combine)};

extern const OperationOf<ScanProblem, kFields> kScan;
extern const Schema kSchema;

/// A Plan's operands. They all point the way of the forward pass.
struct ScanCall {
  ScanProblem problem{};
  kernels::AssociativeArguments arguments{};
  common::BoundFunction combine{};
};

/// Checks what the Schema does not, and classifies the layout.
ScanCall describe(const Call& call);

std::vector<Config> cuda_candidates(const ScanProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ScanProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const ScanProblem& bucket, const Config& config,
                                 const Target& target);
std::shared_ptr<const void> set_up_trial(const ScanProblem& problem, Trial& trial);

}  // namespace structjit::ops::scan::associative
