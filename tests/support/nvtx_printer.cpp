// A profiler, as NVTX sees one. Named in NVTX_INJECTION64_PATH, it prints each range as it closes:
// "range DOMAIN/OUTER/INNER".

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

thread_local std::vector<std::string> open_ranges;

nvtxDomainHandle_t create_domain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(const_cast<char*>(name));
}

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  const std::string outer =
      open_ranges.empty() ? reinterpret_cast<const char*>(domain) : open_ranges.back();
  open_ranges.push_back(outer + "/" + event->message.ascii);
  return static_cast<int>(open_ranges.size()) - 1;
}

int pop(nvtxDomainHandle_t /*domain*/) {
  std::printf("range %s\n", open_ranges.back().c_str());
  open_ranges.pop_back();
  return static_cast<int>(open_ranges.size());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t export_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
