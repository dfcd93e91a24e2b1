// A records file that opens must survive being written.

#include "cache/record.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace cache;
  if (const auto record = record_from_json(input)) {
    require(record_from_json(to_json(*record)).has_value());
  }
  const auto records = unless_refused([&] { return parse_records_file(input); });
  if (!records) return;
  const std::string written = to_records_file(*records);
  require(to_records_file(parse_records_file(written)) == written);
}
