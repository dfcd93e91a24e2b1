#pragma once

#include "kit/epilogue/arguments.hpp"
#include "kit/user/function.hpp"

// A user's epilogue(value, row, column), at the place where a kernel stores its results.
namespace structjit::kernels {

template <class Config>
inline constexpr bool kHasEpilogue = requires { requires Config::kHasEpilogue; };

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

/// For a Vector of kLanes results, each `down` rows and `across` columns from the one before.
template <class Config, int kLanes, class Arguments, class Values>
Values apply_epilogue_to_lanes(const Arguments& arguments, Values values, u32 row, u32 column,
                               u32 down, u32 across) {
  if constexpr (kHasEpilogue<Config>) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      set_lane(values, lane,
               apply_epilogue<Config>(arguments, get_lane(values, lane), row + lane * down,
                                      column + lane * across));
    }
  }
  return values;
}

}  // namespace structjit::kernels
