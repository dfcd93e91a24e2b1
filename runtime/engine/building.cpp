#include "runtime/engine/building.hpp"

#include "runtime/core/fork_gate.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {

std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config) {
  const ForkGate gate;
  Backend& backend = *stream.backend;
  const DeviceScope scope(backend, stream.native_queue);
  Executable executable{config, bucket.operation->plan(bucket, config, backend.target())};
  backend.outside_capture([&] {
    for (const Kernel& kernel : executable.plan->kernels()) {
      const std::optional<LoadedKernel> loaded = session.kernels().load(backend, kernel);
      if (!loaded) return;
      executable.kernels.push_back(*loaded);
    }
  });
  if (executable.kernels.size() < executable.plan->kernels().size()) return {};
  return executable;
}

}  // namespace structjit
