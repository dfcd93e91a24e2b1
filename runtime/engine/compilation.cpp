#include "runtime/engine/compilation.hpp"

#include <structjit/diagnostics.hpp>

#include "core/digest.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"

namespace structjit {
namespace {

std::string digest_of_headers(const CompileJob& job) {
  std::string digests;
  for (const TemplateFile& header : job.headers) digests += digest({header.path, header.text});
  return digest({digests});
}

}  // namespace

Target named_target(std::string_view architecture) {
  return architecture.starts_with("sm_") ? cuda::named_target(architecture)
                                         : cpu::named_target(architecture);
}

std::vector<Target> named_targets_for(const Target& device) {
  return device.kind == DeviceKind::cuda ? cuda::named_targets_for(device)
                                         : cpu::named_targets_for(device);
}

CompileJob compile_job(const KernelInstance& kernel, const Target& target) {
  return {
      kernel.source, included_templates(kernel.source, embedded_templates()),
      target.kind == DeviceKind::cuda ? cuda::compile_flags(target) : cpu::compile_flags(target)};
}

std::string key_of(const CompileJob& job) {
  return digest({job.source, digest_of_headers(job), join(job.flags, "\n")});
}

Binary compile(const CompileJob& job, const Target& target, const std::string& nvrtc_library) {
  Binary binary = target.kind == DeviceKind::cuda ? cuda::compile(job, target, nvrtc_library)
                                                  : cpu::compile(job);
  ++counters.compiles;
  return binary;
}

cache::KernelFacts facts_of(const KernelInstance& kernel, const CompileJob& job,
                            const Target& target, const Binary& binary) {
  return {kernel.name,
          target.architecture,
          std::string(version()),
          binary.compiler,
          binary.compiler_version,
          job.source,
          digest_of_headers(job),
          job.flags};
}

cache::Entry to_entry(const KernelInstance& kernel, const CompileJob& job, const Target& target,
                      const Binary& binary) {
  return {to_json(facts_of(kernel, job, target, binary)), binary.bytes};
}

std::optional<Binary> binary_from_entry(cache::Entry entry) {
  const std::optional<cache::KernelFacts> facts = cache::kernel_facts_from_json(entry.metadata);
  if (!facts) return {};
  return Binary{std::move(entry.payload), facts->compiler, facts->compiler_version};
}

}  // namespace structjit
