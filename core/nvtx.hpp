#pragma once

#include <string>

namespace structjit {

/// Marks its scope on a profiler's timeline, in the NVTX domain "structjit". With no profiler
/// attached it tests one pointer, and in a build without NVTX's header it does nothing.
class NvtxRange {
 public:
  explicit NvtxRange(const std::string& name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace structjit
