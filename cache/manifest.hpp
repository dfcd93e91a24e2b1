#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace structjit::cache {

struct BundledTarget {
  std::string name;        ///< "sm_90a", "x86-64-v3".
  std::string compiler;    ///< "NVRTC 13.0".
  int minimum_driver = 0;  ///< As Target::driver_version. 0 for a CPU.
};

/// A bundle's table of contents. Files that it does not list are no part of the bundle.
struct Manifest {
  std::string library_version;
  std::vector<BundledTarget> targets;
  std::set<std::string> kernels;  ///< Both hold keys.
  std::set<std::string> records;
};

std::string to_json(const Manifest& manifest);

/// Throws an Error that says what is wrong.
Manifest parse_manifest(std::string_view text);

}  // namespace structjit::cache
