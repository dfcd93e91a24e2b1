#pragma once

#include <string>

#include "autotune/report/report.hpp"

namespace structjit::report {

/// One HTML page with the charts and the tables. It has no script, and fetches nothing.
std::string to_page(const Report& report);

}  // namespace structjit::report
