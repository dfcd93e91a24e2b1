#include "tests/fuzz/fuzzing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  structjit::fuzzing::test_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
