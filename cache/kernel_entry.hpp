#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace structjit::cache {

/// The metadata of an Entry whose payload is a cubin or an object file.
struct KernelFacts {
  std::string kernel;  ///< The entry point.
  std::string target;
  std::string library_version;
  std::string compiler;
  int compiler_version = 0;

  // The three parts of its key.
  std::string source;
  std::string templates;  ///< A digest of all that the source includes.
  std::vector<std::string> flags;
};

/// One line.
std::string to_json(const KernelFacts& facts);

/// Empty if `json` is something else.
std::optional<KernelFacts> kernel_facts_from_json(std::string_view json);

}  // namespace structjit::cache
