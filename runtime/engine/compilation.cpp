#include "runtime/engine/compilation.hpp"

#include <nlohmann/json.hpp>

#include <structjit/diagnostics.hpp>

#include "runtime/core/counters.hpp"
#include "runtime/core/digest.hpp"
#include "runtime/core/text.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"

namespace structjit {
namespace {

using Json = nlohmann::ordered_json;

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

CompileJob compile_job(const Kernel& kernel, const Target& target) {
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

cache::Entry to_entry(const Kernel& kernel, const CompileJob& job, const Target& target,
                      const Binary& binary) {
  const Json metadata{{"kernel", kernel.name},
                      {"target", target.architecture},
                      {"library_version", version()},
                      {"compiler", binary.compiler},
                      {"compiler_version", binary.compiler_version},
                      {"source", job.source},
                      {"templates", digest_of_headers(job)},
                      {"flags", job.flags}};
  return {metadata.dump(), binary.bytes};
}

std::optional<Binary> binary_from_entry(cache::Entry entry) {
  try {
    const Json metadata = Json::parse(entry.metadata);
    return Binary{std::move(entry.payload), metadata.at("compiler"),
                  metadata.at("compiler_version")};
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace structjit
