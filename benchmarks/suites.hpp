#pragma once

#include <functional>
#include <string>

#include <structjit/stream.hpp>

// Each returns whether all its rows met their floors.
namespace structjit::benchmark {

using RowFilter = std::function<bool(const std::string& row)>;

bool run_scan_rows(const Stream& stream, const RowFilter& wanted);
bool run_butterfly_rows(const Stream& stream, const RowFilter& wanted);
bool run_latency_rows(const Stream& stream);
bool run_growth_rows(const Stream& stream);

/// The latency rows start the program again to call this. It prints the first call's seconds.
void time_first_call(const Stream& stream, std::string_view family_name);

}  // namespace structjit::benchmark
