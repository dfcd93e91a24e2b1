#pragma once

#include <optional>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/user_code.hpp"
#include "runtime/ops/user_kernel/formula.hpp"

namespace structjit::ops::user_kernel {

/// All that a user says about a kernel. It is one text, so a workload holds all of it:
///
///     name: scale
///     inputs: T x[rows, n], int32 order[n] < n
///     outputs: T y[rows, n]
///     numbers: real gain = 1
///     candidate: THREADS=128
///     grid: rows
///     threads: THREADS
///     --- code
///     for (i64 i = thread; i < n; i += threads) ...
///
/// Like its UserCode, into which its views point, it is never destroyed.
struct Definition {
  static constexpr std::size_t kMostParameters = 16;

  enum class Role { input, output, in_place };

  struct Tensor {
    std::string_view name;
    Role role;
    std::optional<DType> dtype;  ///< None for T.
    /// Each is the name of an extent, or a number.
    std::vector<std::string_view> axes{};
    /// A formula. Integers that are read lie from 0 to below it.
    std::string_view bound{};
  };

  struct Number {
    std::string_view name;
    bool is_real;
    /// What a call that leaves it out gets, and so does a trial.
    std::int64_t integer = 0;
    double real = 0;
  };

  /// Throws an Error that names what is wrong with the text. It takes no lock.
  static const Definition& of(const UserCode& code);

  std::string_view name;
  std::vector<Tensor> tensors;
  /// Those of the tensors' axes, and the numbers that are declared `size`.
  std::vector<std::string_view> extents;
  std::vector<Number> numbers;
  std::vector<Config> candidates;
  std::string_view grid;
  std::string_view threads = "128";
  std::string_view reference_items;  ///< By default, the elements of the first output.
  std::string_view helpers;
  std::string_view code;
  std::string_view reference;

  /// For each block of a GPU.
  [[nodiscard]] int threads_of(const Config& candidate) const;
};

}  // namespace structjit::ops::user_kernel
