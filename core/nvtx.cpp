#include "core/nvtx.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

#include "core/locks.hpp"

namespace structjit {
namespace {

/// NVTX's first call opens the profiler's library, which a fork must not interrupt.
nvtxDomainHandle_t domain() {
  static constinit Lazy<nvtxDomainHandle_t> handle;
  return handle.get([] { return nvtxDomainCreateA("structjit"); });
}

}  // namespace

NvtxRange::NvtxRange(const std::string& name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name.c_str();
  nvtxDomainRangePushEx(domain(), &event);
}

NvtxRange::~NvtxRange() { nvtxDomainRangePop(domain()); }

}  // namespace structjit

#else

structjit::NvtxRange::NvtxRange(const std::string& /*name*/) {}
structjit::NvtxRange::~NvtxRange() = default;

#endif
