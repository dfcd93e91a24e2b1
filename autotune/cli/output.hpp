#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autotune/report/wording.hpp"
#include "core/text.hpp"

namespace structjit::cli {

using report::bytes_text;
using report::rounded;

/// Results go to standard output, and progress and errors to standard error. Both add a newline.
void print_line(std::string_view line);
void print_note(std::string_view line);

using Row = std::vector<std::string>;

/// Pads the columns so that they line up.
void print_table(const std::vector<Row>& rows);

}  // namespace structjit::cli
