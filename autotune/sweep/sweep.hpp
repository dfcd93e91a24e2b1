#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <structjit/deploy.hpp>

#include "autotune/report/report.hpp"
#include "runtime/engine/problem.hpp"

// The two kinds of sweep. What fails becomes a row, and only a missing device or compiler, or a bad
// option, is an Error.
namespace structjit::sweep {

/// Gets the rows of each Cell as soon as it is done, with how many Cells are done and in all.
using Listener =
    std::function<void(std::span<const report::Row> rows, std::size_t done, std::size_t total)>;

inline constexpr int kUsualLimit = 131072;

struct StudyOptions {
  /// Empty for all of them.
  std::vector<std::string> variants{};
  std::vector<std::string> directions{};
  std::vector<int> sizes{64, 256, 1024, 4096};
  std::vector<int> batches{1, 64};
  /// A limit sweep takes the place of `sizes` and `batches`. Its sizes double up to this one.
  std::optional<int> limit{};
  /// By default the library's own, and fewer for very large sizes.
  std::optional<int> training_steps{};
  std::uint64_t seed = 0;
  double seconds_per_row = 0.05;
};

/// Throws an Error that names the first bad option.
void check(const StudyOptions& options);

/// Holds the ways to a Fourier transform against each other.
void run_study(Device device, const StudyOptions& options, const Listener& listener);

/// Does the same for every Config of each Problem, in the tuner's worker. It stores no record.
void sweep_problems(Device device, std::span<const Problem> problems, const TuneOptions& options,
                    const Listener& listener);

}  // namespace structjit::sweep
