#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/kernel.hpp"

// The contract between libstructjit and the module that holds Clang, ORC and oneTBB. The two are
// built and installed together, so C++ types may cross it. Failures are thrown as structjit::Error.
namespace structjit::cpu {

struct HostCpu {
  std::string triple;
  std::string name;
  std::vector<std::string> features;  ///< Sorted, each with a + or a -.
};

using RangeBody = std::function<void(std::int64_t begin, std::int64_t end)>;

struct Module {
  const char* library_version;
  HostCpu (*host)();
  Binary (*compile)(const CompileJob& job);
  /// The same code, as text.
  Binary (*compile_to_assembly)(const CompileJob& job);
  /// Links an object file into the process for good, and returns the address of `symbol`.
  void* (*load)(const std::string& object, const std::string& symbol);
  /// The first call fixes the pool's cores, as those of the main thread.
  int (*pool_size)();
  void (*parallel_for)(int threads, std::int64_t count, const RangeBody& body);
};

inline constexpr const char* kModuleSymbol = "structjit_cpu_module";

}  // namespace structjit::cpu
