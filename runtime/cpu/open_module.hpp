#pragma once

#include <filesystem>

#include "runtime/cpu/module/interface.hpp"

namespace structjit::cpu {

/// Opens the module beside libstructjit on first use. Throws an Error that says why it cannot.
const Module& llvm();
bool is_llvm_open();

/// Where to look if the module is not beside this code. Call it before any thread starts.
void add_module_folder(const std::filesystem::path& folder);

}  // namespace structjit::cpu
