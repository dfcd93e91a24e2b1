#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/core/text.hpp"

namespace structjit::cli {

/// Results go to standard output, and progress and errors to standard error. Both add a newline.
void print_line(std::string_view line);
void print_note(std::string_view line);

using Row = std::vector<std::string>;

/// Pads the columns so that they line up.
void print_table(const std::vector<Row>& rows);

/// "12.3 KiB".
std::string bytes_text(std::uint64_t bytes);

/// "1 kernel", "2 kernels".
std::string counted(std::size_t count, std::string_view noun);

/// `value` with one decimal.
std::string rounded(double value);

}  // namespace structjit::cli
