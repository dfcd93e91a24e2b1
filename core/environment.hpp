#pragma once

#include <optional>
#include <string>

#include <structjit/diagnostics.hpp>
#include <structjit/settings.hpp>

namespace structjit {

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

/// Empty if no variable names one.
std::string cache_dir_from_environment();

/// Both throw an Error that names a variable whose value makes no sense.
Settings settings_from_environment();
std::optional<LogLevel> log_level_from_environment();

}  // namespace structjit
