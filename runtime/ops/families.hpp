#pragma once

#include <span>

#include "runtime/engine/operation.hpp"

namespace structjit {

/// Every operation of the library.
std::span<const Operation* const> operations();

}  // namespace structjit
