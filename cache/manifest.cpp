#include "cache/manifest.hpp"

#include <nlohmann/json.hpp>

#include "cache/document.hpp"
#include "cache/entry.hpp"
#include "core/text.hpp"

namespace structjit::cache {
namespace {

constexpr int kFormat = 1;

/// Keys become paths, so nothing else may pass for one.
std::set<std::string> keys_at(const Json& object, const char* name) {
  std::set<std::string> keys;
  for (const std::string& key : texts_at(object, name)) {
    if (!is_key(key)) {
      fail(ErrorCode::invalid_argument, "\"", name, "\" has \"", excerpt(key), "\", not a key");
    }
    keys.insert(key);
  }
  return keys;
}

}  // namespace

std::string to_json(const Manifest& manifest) {
  Json targets = Json::array();
  for (const auto& [name, compiler, minimum_driver] : manifest.targets) {
    targets.push_back({{"name", name}, {"compiler", compiler}, {"minimum_driver", minimum_driver}});
  }
  const Json json{{"format", kFormat},
                  {"library_version", manifest.library_version},
                  {"targets", targets},
                  {"kernels", manifest.kernels},
                  {"records", manifest.records}};
  return to_text(json, 2) + "\n";
}

Manifest parse_manifest(std::string_view text) {
  const Json json = parse_document(text, kFormat);
  Manifest manifest{
      text_at(json, "library_version"), {}, keys_at(json, "kernels"), keys_at(json, "records")};
  for (const Json& target : list_at(json, "targets")) {
    manifest.targets.push_back(
        {text_at(target, "name"), text_at(target, "compiler"), count_at(target, "minimum_driver")});
  }
  return manifest;
}

}  // namespace structjit::cache
