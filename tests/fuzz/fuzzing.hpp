#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

#include <structjit/error.hpp>

namespace structjit::fuzzing {

/// Each fuzzer defines this. An exception that leaves it is a finding.
void test_input(std::string_view input);

inline void require(bool condition) {
  if (!condition) std::abort();
}

/// What `read` returns, or nothing if it refuses its input in the one way that it may.
template <class Read>
auto unless_refused(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_argument);
    require(std::string_view(error.what()).size() < 2000);
    return {};
  }
}

}  // namespace structjit::fuzzing
