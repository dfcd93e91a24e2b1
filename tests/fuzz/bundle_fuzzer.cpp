// A manifest that opens must survive being written, and name no path outside its bundle.

#include <filesystem>

#include "cache/bundle.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  const auto manifest = unless_refused([&] { return cache::parse_manifest(input); });
  if (!manifest) return;
  const std::string written = to_json(*manifest);
  require(to_json(cache::parse_manifest(written)) == written);
  for (const auto& keys : {manifest->kernels, manifest->records}) {
    for (const std::string& key : keys) require(key.find_first_of("/.") == std::string::npos);
  }
}
