#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/cpu/modules/interface.hpp"

// What the engine sees of the CPU back end.
namespace structjit::cpu {

/// Memory and copies work at once. Each module is opened when it is first needed.
Backend& backend();

/// "x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4-bf16" or "aarch64".
Target named_target(std::string_view architecture);
/// Those whose code a CPU runs, best first.
std::vector<Target> named_targets_for(const Target& device);
Target host_target();

std::vector<std::string> compile_flags(const Target& target);
Binary compile(const CompileJob& job);

/// These open a module beside libstructjit on first use, or throw an Error that says why they
/// cannot.
const HostModule& host_module();
const CompilerModule& llvm();

/// Where to look if the modules are not beside this code. Call it before any thread starts.
void add_module_folder(const std::filesystem::path& folder);

}  // namespace structjit::cpu
