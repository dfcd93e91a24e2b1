#include <structjit/diagnostics.hpp>

#include "runtime/core/counters.hpp"
#include "runtime/core/text.hpp"

namespace structjit {

std::string_view version() { return STRUCTJIT_VERSION; }

Stats stats() {
  return {counters.compiles,    counters.disk_hits,   counters.tunings,
          counters.record_hits, counters.bundle_hits, counters.fallbacks};
}

std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return concat(device.kind == DeviceKind::cpu ? "cpu:" : "cuda:", device.index);
}

}  // namespace structjit
