#pragma once

#include <string_view>

#include <structjit/diagnostics.hpp>

#include "runtime/core/text.hpp"

namespace structjit {

void log_message(LogLevel level, std::string_view message);

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
  log_message(level, concat(parts...));
}

}  // namespace structjit
