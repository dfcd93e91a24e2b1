#pragma once

#include "butterfly/arguments.hpp"

namespace structjit::kernels {

/// An array of a worker, with a Value for each position.
template <class Value>
struct Positions {
  Value* slots;

  Value& operator[](int position) const { return slots[slot_of_position(position)]; }

  /// Indexed by the bits that are clear in `first`. Constant indices make constant offsets.
  Positions along_with(int first) const { return {&(*this)[first]}; }
};

}  // namespace structjit::kernels
