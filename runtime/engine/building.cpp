#include "runtime/engine/building.hpp"

#include "runtime/core/fork_gate.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

template <class Load>
std::optional<Executable> with_kernels(const StreamState& stream, Executable executable,
                                       const Load& load) {
  const ForkGate gate;
  const DeviceScope scope(*stream.backend, stream.native_queue);
  stream.backend->outside_capture([&] {
    for (const Kernel& kernel : executable.plan->kernels()) {
      const std::optional<LoadedKernel> loaded = load(kernel);
      if (!loaded) return;
      executable.kernels.push_back(*loaded);
    }
  });
  if (executable.kernels.size() < executable.plan->kernels().size()) return {};
  return executable;
}

}  // namespace

std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config) {
  Backend& backend = *stream.backend;
  return with_kernels(
      stream, {config, bucket.operation->plan(bucket, config, backend.target())},
      [&](const Kernel& kernel) { return session.kernels().load(backend, kernel); });
}

std::optional<Executable> build_first(const StreamState& stream, Session& session,
                                      std::span<const BundledChoice> choices) {
  for (const BundledChoice& choice : choices) {
    const auto load = [&](const Kernel& kernel) {
      return session.kernels().load(*stream.backend, kernel, choice.source);
    };
    auto plan = choice.bucket.operation->plan(choice.bucket, choice.config, choice.source.target);
    if (auto built = with_kernels(stream, {choice.config, std::move(plan)}, load)) return built;
  }
  return {};
}

}  // namespace structjit
