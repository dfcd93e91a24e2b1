#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Figures and texts as people read them, whatever the locale.
namespace structjit::report {

/// `value` with one decimal.
std::string rounded(double value);

/// "1.23 us".
std::string time_text(double seconds);

/// "2.5e-07".
std::string error_text(double error);

/// "12.3 KiB".
std::string bytes_text(std::uint64_t bytes);

/// Control characters become spaces, so that a text from a file stays on its line and cannot
/// command a terminal.
std::string printable(std::string_view text);

/// For HTML and SVG, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

}  // namespace structjit::report
