#pragma once

#include <string>

#include "autotune/report/report.hpp"

namespace structjit::report {

/// The rows, under the names that they have in JSON. No spreadsheet takes a text for a formula.
std::string to_csv(const Report& report);

/// Whether `to_csv` wrote it.
bool is_own_csv(std::string_view file);

}  // namespace structjit::report
