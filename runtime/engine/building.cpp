#include "runtime/engine/building.hpp"

#include "core/locks.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

template <class Load>
std::optional<Executable> with_kernels(const StreamState& stream, Executable executable,
                                       const Load& load) {
  const ForkGate gate;
  const DeviceScope scope(*stream.backend, stream.native_queue);
  KernelLibrary::Loaded loaded;
  stream.backend->outside_capture([&] { loaded = load(executable.plan->kernels()); });
  if (!loaded) return {};
  executable.kernels = std::move(*loaded);
  return executable;
}

}  // namespace

std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config) {
  Backend& backend = *stream.backend;
  return with_kernels(stream, {config, bucket.operation->plan(bucket, config, backend.target())},
                      [&](std::span<const Kernel> kernels) {
                        return session.kernels().load(backend, kernels, backend.target());
                      });
}

std::optional<Executable> build_first(const StreamState& stream, Session& session,
                                      std::span<const BundledChoice> choices) {
  for (const BundledChoice& choice : choices) {
    const auto load = [&](std::span<const Kernel> kernels) {
      return session.kernels().load(*stream.backend, kernels, choice.source);
    };
    auto plan = choice.bucket.operation->plan(choice.bucket, choice.config, choice.source.target);
    if (auto built = with_kernels(stream, {choice.config, std::move(plan)}, load)) return built;
  }
  return {};
}

}  // namespace structjit
