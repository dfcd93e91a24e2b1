// Only the very bytes that were written pass for an entry, and any metadata is safe to read.

#include "cache/entry.hpp"
#include "cache/record.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace cache;
  constexpr std::string_view kKey = "0123456789abcdef0123456789abcdef";
  if (const auto entry = decode(kKey, input)) {
    require(encode(kKey, *entry) == input && !has_newer_format(input));
  } else {
    has_newer_format(input);
  }

  // No mutation keeps a checksum right, so the rest is given one.
  const std::string_view rest = input.substr(input.find('\n') + 1);
  const std::string_view metadata = rest.substr(0, rest.find('\n'));
  std::string file =
      encode(kKey, {std::string(metadata), std::string(rest.substr(metadata.size()))});
  require(decode(kKey, file).value().metadata == metadata);
  file[input.size() * 31 % file.size()] ^= 1;
  require(!decode(kKey, file));

  record_from_json(metadata);
  if (const auto facts = kernel_facts_from_json(metadata)) {
    require(to_json(kernel_facts_from_json(to_json(*facts)).value()) == to_json(*facts));
  }
}
