#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/record.hpp"
#include "cache/store.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

/// What tuning has found so far, for the sizes that have no record of their own.
class TunedSizes {
 public:
  /// The store's records are read at the first question.
  explicit TunedSizes(cache::Store& store) : store_(store) {}

  void add(const cache::Record& record);
  /// A size that this process serves, and so has loaded the kernels of.
  void add_served(const Problem& problem, const Plan& plan, std::string_view device_model);

  struct Nearest {
    std::string winner;
    /// `problem` is so much larger than every tuned size that a search of its own could pay.
    bool is_outgrown;
  };
  /// Of the sizes that differ from `problem` only in their counts, and raced a kernel of the kind
  /// of `first_choice`.
  std::optional<Nearest> nearest(const Problem& problem, const Config& first_choice,
                                 std::string_view device_model);

  /// Whether sizes that differ from `problem` only in their counts have loaded all of these.
  bool has_loaded(const Problem& problem, const Plan& plan, std::string_view device_model);

 private:
  struct Size {
    Problem problem;
    cache::Record record;
  };

  struct ServedKernel {
    Problem problem;
    std::string source;
    std::string device_model;
  };

  void remember(const cache::Record& record);
  [[nodiscard]] bool is_served(const Problem& problem, const KernelInstance& kernel,
                               std::string_view device_model) const;

  cache::Store& store_;
  std::mutex mutex_;
  bool has_read_store_ = false;
  std::vector<Size> sizes_;
  std::vector<ServedKernel> served_;
};

}  // namespace structjit
