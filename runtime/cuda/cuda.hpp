#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"

// What the engine sees of the CUDA back end. No CUDA header is needed to include it.
namespace structjit::cuda {

/// These two open and initialise the driver, and throw an Error that says why they cannot.
int device_count();
Backend& backend(int index);

/// Describes a typical GPU of an architecture such as "sm_80".
Target named_target(std::string_view architecture);
/// Those whose code a GPU runs, best first.
std::vector<Target> named_targets_for(const Target& device);

/// 86 for "sm_86".
int capability_of(std::string_view architecture);

/// What a compiler that knows only some capabilities builds for a GPU: a cubin of the GPU's major
/// version, or else PTX ("compute_90"), which the driver translates.
std::string best_known_architecture(const std::string& architecture, std::span<const int> known);

inline constexpr std::string_view kArchitectureFlag = "--gpu-architecture=";
std::vector<std::string> compile_flags(const Target& target);

/// Needs no GPU and does not touch the driver. An empty `nvrtc_library` means search for it.
Binary compile(const CompileJob& job, const Target& target, const std::string& nvrtc_library);
/// The PTX from which that is made.
Binary compile_to_ptx(const CompileJob& job, const Target& target,
                      const std::string& nvrtc_library);

}  // namespace structjit::cuda
