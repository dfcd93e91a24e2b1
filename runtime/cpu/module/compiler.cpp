#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <structjit/error.hpp>

#include "runtime/cpu/module/parts.hpp"

namespace structjit::cpu::llvm_module {
namespace {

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

}  // namespace

Binary compile(const CompileJob& job) {
  require_llvm();
  std::vector<const char*> arguments{"-emit-obj", "-I", kIncludeFolder, "-x", "c++", kSourcePath};
  for (const std::string& flag : job.flags) arguments.push_back(flag.c_str());

  std::string log;
  llvm::raw_string_ostream log_stream(log);
  const auto options = llvm::makeIntrusiveRefCnt<clang::DiagnosticOptions>();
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
    clang::EmitObjAction action;
    succeeded = compiler.ExecuteAction(action);
  }
  if (!succeeded) {
    throw Error(ErrorCode::compile_failed, "Clang " LLVM_VERSION_STRING " failed:\n" + log);
  }
  return {object.str().str(), "LLVM", 1000 * LLVM_VERSION_MAJOR + 10 * LLVM_VERSION_MINOR, log};
}

}  // namespace structjit::cpu::llvm_module
