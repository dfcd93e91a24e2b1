#pragma once

#include "kit/epilogue/arguments.hpp"
#include "kit/user/function.hpp"

// A user's epilogue(value, row, column), at the place where a kernel stores its results.
namespace structjit::kernels {

template <class Config>
inline constexpr bool kHasEpilogue = requires { requires Config::kHasEpilogue; };

/// `Config::kColumnReads`: the captured tensors that seem to be read with the column as their last
/// index. The others have a rank of 0 here.
struct ColumnReads {
  int numbers[2 * kMostCapturedTensors];

  constexpr int rank(int tensor) const { return numbers[tensor]; }
  constexpr int element_bytes(int tensor) const { return numbers[kMostCapturedTensors + tensor]; }
};

template <class Config, class Plain>
using ArgumentsOf = Conditional<kHasEpilogue<Config>, WithEpilogue<Plain>, Plain>;

/// `arguments` are ArgumentsOf. Padding takes the place of the last row or column.
template <class Config, class Arguments, class Real>
Real apply_epilogue([[maybe_unused]] const Arguments& arguments, Real value,
                    [[maybe_unused]] u32 row, [[maybe_unused]] u32 column) {
  if constexpr (kHasEpilogue<Config>) {
    const EpilogueArguments& own = arguments.epilogue;
    return user::evaluate<typename Config::Epilogue, Real>(
        own.captures, value, static_cast<int>(smallest(row, own.last_row)),
        static_cast<int>(smallest(column, own.last_column)));
  } else {
    return value;
  }
}

/// Whether there is an epilogue, and everything from this position on is padding. Asking between
/// groups of results also keeps ptxas from starting all their reads at once, which would spill.
template <class Config, class Arguments>
bool is_past_epilogue([[maybe_unused]] const Arguments& arguments, [[maybe_unused]] u32 row,
                      [[maybe_unused]] u32 column) {
  if constexpr (kHasEpilogue<Config>) {
    return row > arguments.epilogue.last_row || column > arguments.epilogue.last_column;
  } else {
    return false;
  }
}

}  // namespace structjit::kernels
