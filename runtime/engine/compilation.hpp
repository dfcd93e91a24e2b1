#pragma once

#include <optional>
#include <string>

#include "cache/entry.hpp"
#include "runtime/kernel.hpp"

// From a KernelInstance to its Binary. None of this needs the target's device.
namespace structjit {

/// "sm_80", "x86-64-v3" and so on. Throws an Error that lists the names.
Target named_target(std::string_view architecture);

/// The named targets whose code a device runs, best first.
std::vector<Target> named_targets_for(const Target& device);

CompileJob compile_job(const KernelInstance& kernel, const Target& target);

/// Covers all that the compiler reads. It holds no path, and not the compiler's version.
std::string key_of(const CompileJob& job);

Binary compile(const CompileJob& job, const Target& target, const std::string& nvrtc_library);

cache::KernelFacts facts_of(const KernelInstance& kernel, const CompileJob& job,
                            const Target& target, const Binary& binary);
cache::Entry to_entry(const KernelInstance& kernel, const CompileJob& job, const Target& target,
                      const Binary& binary);
std::optional<Binary> binary_from_entry(cache::Entry entry);

}  // namespace structjit
