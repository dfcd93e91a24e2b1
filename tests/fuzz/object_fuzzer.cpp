// An object file is linked or refused. Its code is never run.

#include "runtime/cpu/loader.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  try {
    const cpu::LoadedObject loaded = cpu::load_object(input, "entry");
    const auto* entry = static_cast<const std::byte*>(loaded.entry);
    require(entry >= loaded.memory.get() &&
            entry < loaded.memory.get() + loaded.memory.get_deleter().bytes);
  } catch (const Error& error) {
    require(error.code() == ErrorCode::compile_failed);
  }
}
