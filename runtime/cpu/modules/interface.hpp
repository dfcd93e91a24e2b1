#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/kernel.hpp"

// The contract between libstructjit and its two modules for the CPU. All are built and installed
// together, so C++ types may cross it. Failures are thrown as structjit::Error.
namespace structjit::cpu {

struct HostCpu {
  std::string triple;
  std::string name;
  std::vector<std::string> features;  ///< Sorted, each with a + or a -.
};

using RangeBody = std::function<void(std::int64_t begin, std::int64_t end)>;

/// What running kernels needs: oneTBB's thread pool, and the detection of the CPU.
struct HostModule {
  static constexpr const char* kFile = "libstructjit_cpu.so";
  static constexpr const char* kSymbol = "structjit_host_module";

  const char* library_version;
  HostCpu (*host)();
  /// The first call fixes the pool's cores, as those of the main thread.
  int (*pool_size)();
  void (*parallel_for)(int threads, std::int64_t count, const RangeBody& body);
};

/// Clang and LLVM.
struct CompilerModule {
  static constexpr const char* kFile = "libstructjit_llvm.so";
  static constexpr const char* kSymbol = "structjit_compiler_module";

  const char* library_version;
  Binary (*compile)(const CompileJob& job);
  /// The same code, as text.
  Binary (*compile_to_assembly)(const CompileJob& job);
};

}  // namespace structjit::cpu
