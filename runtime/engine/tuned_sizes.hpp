#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/record.hpp"
#include "cache/store.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

/// What tuning has found so far, for the sizes that have no record of their own.
class TunedSizes {
 public:
  /// The store's records are read at the first question.
  explicit TunedSizes(cache::Store& store) : store_(store) {}

  void add(const cache::Record& record);
  /// A size that is too small to tune, and whose Config this process has loaded.
  void add_small(const Problem& problem, const Config& config, std::string_view device_model);

  /// The winner at the nearest size that differs from `problem` only in its counts, and raced a
  /// kernel of the kind of `first_choice`. Failing that, `first_choice` if a small size has it
  /// loaded. Nothing if a search of its own could pay: there is no such size, or `problem` is far
  /// larger than all of them.
  std::optional<std::string> winner_near(const Problem& problem, const Config& first_choice,
                                         std::string_view device_model);

 private:
  struct Size {
    Problem problem;
    cache::Record record;
  };

  struct SmallSize {
    Problem problem;
    Config config;
    std::string device_model;
  };

  void remember(const cache::Record& record);

  cache::Store& store_;
  std::mutex mutex_;
  bool has_read_store_ = false;
  std::vector<Size> sizes_;
  std::vector<SmallSize> small_sizes_;
};

}  // namespace structjit
