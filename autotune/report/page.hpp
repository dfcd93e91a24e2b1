#pragma once

#include <string>

#include "autotune/report/report.hpp"

namespace structjit::report {

/// One HTML page with the charts and the tables. It has no script, and fetches nothing.
std::string to_page(const Report& report);

/// Whether `to_page` wrote it, in any release.
bool is_own_page(std::string_view file);

}  // namespace structjit::report
