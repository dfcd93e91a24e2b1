#pragma once

#include <span>
#include <string_view>

#include "autotune/sweep/contender.hpp"
#include "autotune/sweep/twiddles.hpp"

namespace structjit::sweep {

/// One way to do the study's Tasks. Its name and its tier are stored in files.
struct Variant {
  std::string_view name;
  std::string_view tier;
  double error_bound;
  void (*set_up)(Contender& contender, Twiddles& twiddles);
  bool only_filters = false;

  [[nodiscard]] bool serves(Direction direction) const {
    return !only_filters || direction == Direction::filter;
  }
};

std::span<const Variant> variants();

}  // namespace structjit::sweep
