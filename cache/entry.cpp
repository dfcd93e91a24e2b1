#include "cache/entry.hpp"

#include "runtime/core/digest.hpp"
#include "runtime/core/text.hpp"

namespace structjit::cache {
namespace {

constexpr int kFormat = 1;

std::string first_line(std::string_view key, std::string_view rest) {
  return concat("structjit ", kFormat, " ", digest({key, rest}), "\n");
}

}  // namespace

std::string encode(std::string_view key, const Entry& entry) {
  const std::string rest = concat(entry.metadata, "\n", entry.payload);
  return first_line(key, rest) + rest;
}

std::optional<Entry> decode(std::string_view key, std::string_view file) {
  const std::string_view rest = file.substr(file.find('\n') + 1);
  const auto metadata_end = rest.find('\n');
  if (!file.starts_with(first_line(key, rest)) || metadata_end == std::string_view::npos) return {};
  return Entry{std::string(rest.substr(0, metadata_end)),
               std::string(rest.substr(metadata_end + 1))};
}

}  // namespace structjit::cache
