#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>

#include <mutex>

#include <structjit/error.hpp>

#include "runtime/cpu/module/parts.hpp"

namespace structjit::cpu::llvm_module {
namespace {

namespace orc = llvm::orc;

/// All that a kernel may call: what the compiler emits by itself, and a little of libm.
constexpr std::array kRuntimeSymbols{
    "memcpy", "memmove", "memset", "fma",  "fmaf", "sinf",  "cosf",          "sincosf",
    "sin",    "cos",     "sincos", "logf", "erfc", "erfcf", "__extendhfsf2", "__truncsfhf2"};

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

}  // namespace

void* load(const std::string& object, const std::string& symbol) {
  require_llvm();
  static auto* const loader = new Loader();  // Never destroyed: kernels may run during exit.
  return loader->load(object, symbol);
}

}  // namespace structjit::cpu::llvm_module
