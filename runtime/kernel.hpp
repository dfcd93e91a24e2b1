#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <structjit/device.hpp>
#include <structjit/types.hpp>

#include "runtime/templates.hpp"

namespace structjit {

/// What policies and compilers know about a device. It can describe one that is not present.
struct Target {
  DeviceKind kind = DeviceKind::cpu;
  std::string architecture{};  ///< "sm_90a", "x86-64-v3", "znver3".
  std::string model{};         ///< Tuning records are kept for each model.

  // CPU only.
  std::string triple{};
  std::vector<std::string> features{};  ///< Beyond the architecture's own: "+avx2", "-sse4a".
  int vector_bytes = 0;

  // GPU only.
  int multiprocessors = 0;
  int shared_memory_limit = 0;  ///< Bytes for one block.
  int driver_version = 0;       ///< 1000 * major + 10 * minor, or 0 for a GPU that is not present.
};

/// A GPU runs the kernels of its own tier, and those of the tiers before it.
enum class Tier {
  portable,
  mma,    ///< mma.sync and cp.async: sm_80 and later.
  wgmma,  ///< wgmma and TMA: sm_90a alone.
};

inline Tier tier_of(const Target& gpu) {
  if (gpu.architecture == "sm_90a") return Tier::wgmma;
  return gpu.architecture == "sm_75" ? Tier::portable : Tier::mma;
}

/// Whether a full vector of it can take two terms of a sum in each lane: kit/simd/bfloat_pairs.hpp.
inline bool multiplies_pairs(const Target& cpu, DType dtype) {
  return dtype == DType::bf16 && cpu.vector_bytes == 64 &&
         std::ranges::count(cpu.features, "+avx512bf16") > 0;
}

/// Only x86 without AVX-512 has as few as 16.
inline int vector_registers_of(const Target& cpu) {
  return cpu.triple.starts_with("x86") && cpu.vector_bytes < 64 ? 16 : 32;
}

/// One specialisation of a kernel template.
struct KernelInstance {
  std::string name;    ///< The entry point, which is what profilers show.
  std::string source;  ///< One include, one configuration struct and one instantiation.
  int threads = 0;     ///< For each block, on a GPU.
  int dynamic_shared_bytes = 0;
};

/// Everything that a compiler reads, and so everything that a cache key covers.
struct CompileJob {
  std::string source;
  std::vector<TemplateFile> headers;
  std::vector<std::string> flags;  ///< They name the target too.
};

/// A cubin or an object file, or PTX for a GPU that is newer than the compiler.
struct Binary {
  std::string bytes{};
  std::string compiler{};    ///< "NVRTC", "LLVM".
  int compiler_version = 0;  ///< 1000 * major + 10 * minor.
  std::string log{};         ///< The compiler's remarks. They are not cached.
};

/// "13.0" for 13000.
inline std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace structjit
