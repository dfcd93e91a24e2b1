#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <random>

#include <structjit/error.hpp>

#include "runtime/cpu/modules/interface.hpp"

// LLVM's one use of glibc 2.36, which would keep the wheel from Ubuntu 22.04 and RHEL 9.
extern "C" std::uint32_t arc4random() noexcept { return std::random_device()(); }

namespace structjit::cpu {
namespace {

std::atomic<bool> exiting{false};

/// Registers LLVM's targets once, and throws an Error once the process has begun to exit.
void require_llvm() {
  if (exiting) {
    throw Error(ErrorCode::unavailable,
                "a new CPU kernel cannot be compiled while the process is exiting");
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

constexpr const char* kSourcePath = "/kernel.cpp";
constexpr const char* kIncludeFolder = "/templates/";

/// The compiler sees these files and nothing of the disk.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> files_of(const CompileJob& job) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  files->addFile(kSourcePath, 0, llvm::MemoryBuffer::getMemBuffer(job.source));
  for (const TemplateFile& header : job.headers) {
    files->addFile(kIncludeFolder + std::string(header.path), 0,
                   llvm::MemoryBuffer::getMemBuffer(header.text));
  }
  return files;
}

template <class Action>
Binary run_clang(const CompileJob& job, const char* action_flag) {
  require_llvm();
  std::vector<const char*> arguments{action_flag, "-I", kIncludeFolder, "-x", "c++", kSourcePath};
  for (const std::string& flag : job.flags) arguments.push_back(flag.c_str());

  std::string log;
  llvm::raw_string_ostream log_stream(log);
  const auto options = llvm::makeIntrusiveRefCnt<clang::DiagnosticOptions>();
  options->ShowPresumedLoc = true;  // A user's code has its own line numbers.
  clang::TextDiagnosticPrinter printer(log_stream, options.get());
  llvm::SmallString<0> object;

  clang::CompilerInstance compiler;
  compiler.createDiagnostics(&printer, /*ShouldOwnClient=*/false);
  bool succeeded = clang::CompilerInvocation::CreateFromArgs(compiler.getInvocation(), arguments,
                                                             compiler.getDiagnostics());
  if (succeeded) {
    compiler.createDiagnostics(&printer, /*ShouldOwnClient=*/false);  // Now with the -W flags.
    compiler.setVerboseOutputStream(log_stream);
    compiler.createFileManager(files_of(job));
    compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));
    Action action;
    succeeded = compiler.ExecuteAction(action);
  }
  if (!succeeded) {
    throw Error(ErrorCode::compile_failed, "Clang " LLVM_VERSION_STRING " failed:\n" + log);
  }
  return {object.str().str(), "LLVM", 1000 * LLVM_VERSION_MAJOR + 10 * LLVM_VERSION_MINOR, log};
}

Binary compile_to_object(const CompileJob& job) {
  return run_clang<clang::EmitObjAction>(job, "-emit-obj");
}
Binary compile_to_assembly(const CompileJob& job) {
  return run_clang<clang::EmitAssemblyAction>(job, "-S");
}

constexpr CompilerModule kModule{STRUCTJIT_VERSION, compile_to_object, compile_to_assembly};

}  // namespace
}  // namespace structjit::cpu

extern "C" [[gnu::visibility("default")]] const structjit::cpu::CompilerModule*
structjit_compiler_module() {
  return &structjit::cpu::kModule;
}
