#include <llvm/ADT/StringMap.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include <structjit/error.hpp>

#include "runtime/cpu/module/parts.hpp"

namespace structjit::cpu::llvm_module {
namespace {

std::atomic<bool> exiting{false};

HostCpu host() {
  HostCpu cpu{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), {}};
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    cpu.features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  std::ranges::sort(cpu.features);
  return cpu;
}

}  // namespace

void require_llvm() {
  if (exiting) {
    throw Error(ErrorCode::unavailable,
                "a new CPU kernel cannot be compiled or loaded while the process is exiting");
  }
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    // LLVM's own statics are about to be destroyed when this runs.
    std::atexit([] { exiting = true; });
  });
}

}  // namespace structjit::cpu::llvm_module

extern "C" [[gnu::visibility("default")]] const structjit::cpu::Module* structjit_cpu_module() {
  namespace parts = structjit::cpu::llvm_module;
  static constexpr structjit::cpu::Module kModule{STRUCTJIT_VERSION, parts::host,
                                                  parts::compile,    parts::load,
                                                  parts::pool_size,  parts::parallel_for};
  return &kModule;
}
