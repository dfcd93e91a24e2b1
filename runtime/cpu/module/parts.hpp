#pragma once

#include "runtime/cpu/module/interface.hpp"

namespace structjit::cpu::llvm_module {

/// Registers LLVM's targets once, and throws an Error once the process has begun to exit.
void require_llvm();

Binary compile(const CompileJob& job);
void* load(const std::string& object, const std::string& symbol);
int pool_size();
void parallel_for(int threads, std::int64_t count, const RangeBody& body);

}  // namespace structjit::cpu::llvm_module
