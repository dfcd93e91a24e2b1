#pragma once

#include "runtime/cpu/module/interface.hpp"

namespace structjit::cpu {

/// Opens the module beside libstructjit on first use. Throws an Error that says why it cannot.
const Module& llvm();
bool is_llvm_open();

}  // namespace structjit::cpu
