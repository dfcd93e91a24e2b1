#pragma once

#include <optional>

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {

/// What the plans of both back ends do: scan, and then sum the gradient of a broadcast `c`.
class RecurrencePlan : public Plan {
 public:
  void issue(const void* operands, Launcher& launcher) const final;

 protected:
  RecurrencePlan(const RecurrenceProblem& bucket, const Target& target);

  /// The part of a kernel's configuration that comes from the Problem.
  [[nodiscard]] KernelSource source() const;
  [[nodiscard]] std::string_view kernel_name() const;
  [[nodiscard]] const RecurrenceProblem& bucket() const { return bucket_; }

  /// Sets `pieces`. Returns how many partial sums each sequence gives a constant c's gradient.
  virtual std::int64_t cut(kernels::ScanArguments& arguments) const = 0;
  virtual void scan(kernels::ScanArguments& arguments, Launcher& launcher) const = 0;

 private:
  void scan_and_fill(kernels::ScanArguments& arguments, Launcher& launcher) const;

  RecurrenceProblem bucket_;
  std::optional<StridedSum> sum_;
  std::optional<std::size_t> fill_unused_;
};

}  // namespace structjit::ops::scan
