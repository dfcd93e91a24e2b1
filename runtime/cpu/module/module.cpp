#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <dlfcn.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/TargetParser/Host.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include <structjit/error.hpp>

#include "runtime/cpu/module/interface.hpp"

namespace structjit::cpu::llvm_module {
namespace {

namespace orc = llvm::orc;

std::atomic<bool> exiting{false};

/// Registers LLVM's targets once, and throws an Error once the process has begun to exit.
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

HostCpu host() {
  HostCpu cpu{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), {}};
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    cpu.features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  std::ranges::sort(cpu.features);
  return cpu;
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

Binary compile(const CompileJob& job) { return run_clang<clang::EmitObjAction>(job, "-emit-obj"); }
Binary compile_to_assembly(const CompileJob& job) {
  return run_clang<clang::EmitAssemblyAction>(job, "-S");
}

/// All that a kernel may call: what the compiler emits by itself, and a little of libm.
constexpr std::array kRuntimeSymbols{
    "memcpy", "memmove", "memset",        "fma",         "fmaf", "sinf",  "cosf",  "sincosf",
    "sin",    "cos",     "sincos",        "log",         "logf", "log2",  "log2f", "log1p",
    "log1pf", "expm1",   "expm1f",        "pow",         "powf", "tanh",  "erf",   "erff",
    "erfc",   "erfcf",   "floor",         "floorf",      "ceil", "ceilf", "trunc", "truncf",
    "rint",   "rintf",   "__extendhfsf2", "__truncsfhf2"};

class Loader {
 public:
  Loader()
      : jit_(unwrap(orc::LLJITBuilder()
                        .setObjectLinkingLayerCreator(
                            [](orc::ExecutionSession& session, const llvm::Triple& /*triple*/) {
                              return std::make_unique<orc::ObjectLinkingLayer>(session);
                            })
                        .setLinkProcessSymbolsByDefault(false)
                        .setPlatformSetUp(orc::setUpInactivePlatform)
                        .create())) {
    // The default reporter prints.
    jit_->getExecutionSession().setErrorReporter(
        [this](llvm::Error error) { details_ += llvm::toString(std::move(error)) + "; "; });
    orc::SymbolMap symbols;
    for (const char* name : kRuntimeSymbols) {
      if (void* address = dlsym(RTLD_DEFAULT, name)) {
        symbols[jit_->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                                llvm::JITSymbolFlags::Exported};
      }
    }
    check(jit_->getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols))));
  }

  /// Each object has a library of its own, since specialisations share their entry point's name.
  void* load(const std::string& object, const std::string& symbol) {
    const std::scoped_lock lock(mutex_);
    details_.clear();
    orc::JITDylib& library =
        jit_->getExecutionSession().createBareJITDylib(std::to_string(++libraries_));
    library.addToLinkOrder(jit_->getMainJITDylib());
    check(jit_->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    return unwrap(jit_->lookup(library, symbol)).toPtr<void*>();
  }

 private:
  void check(llvm::Error error) const {
    if (!error) return;
    throw Error(ErrorCode::compile_failed,
                "could not load a CPU kernel: " + details_ + llvm::toString(std::move(error)));
  }

  template <class T>
  [[nodiscard]] T unwrap(llvm::Expected<T> value) const {
    check(value.takeError());
    return std::move(*value);
  }

  std::mutex mutex_;
  std::string details_;
  std::uint64_t libraries_ = 0;
  std::unique_ptr<orc::LLJIT> jit_;
};

void* load(const std::string& object, const std::string& symbol) {
  require_llvm();
  static auto* const loader = new Loader();  // Never destroyed: kernels may run during exit.
  return loader->load(object, symbol);
}

constexpr int kMaxThreads = 1024;

/// One arena for each thread count in use, found without a lock and never destroyed.
tbb::task_arena& arena_of(int threads) {
  static constinit std::array<std::atomic<tbb::task_arena*>, kMaxThreads + 1> arenas{};
  auto& slot = arenas[static_cast<std::size_t>(threads)];
  tbb::task_arena* arena = slot.load(std::memory_order_acquire);
  if (arena != nullptr) return *arena;
  auto fresh = std::make_unique<tbb::task_arena>(threads);
  fresh->initialize();
  return slot.compare_exchange_strong(arena, fresh.get()) ? *fresh.release() : *arena;
}

int pool_size() { return std::min(tbb::info::default_concurrency(), kMaxThreads); }

void parallel_for(int threads, std::int64_t count, const RangeBody& body) {
  // oneTBB prints a warning if an arena asks for more threads than there are cores.
  threads = std::min({threads, pool_size()});
  arena_of(threads).execute([&] {
    tbb::parallel_for(
        tbb::blocked_range<std::int64_t>(0, count),
        [&](const tbb::blocked_range<std::int64_t>& range) { body(range.begin(), range.end()); });
  });
}

}  // namespace
}  // namespace structjit::cpu::llvm_module

extern "C" [[gnu::visibility("default")]] const structjit::cpu::Module* structjit_cpu_module() {
  namespace parts = structjit::cpu::llvm_module;
  static constexpr structjit::cpu::Module kModule{
      STRUCTJIT_VERSION, parts::host,      parts::compile,     parts::compile_to_assembly,
      parts::load,       parts::pool_size, parts::parallel_for};
  return &kModule;
}
