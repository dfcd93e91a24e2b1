#pragma once

#include <string_view>

#include <structjit/stream.hpp>

// Each returns whether all its rows met their floors.
namespace structjit::benchmark {

bool run_latency_rows(const Stream& stream);
bool run_growth_rows(const Stream& stream);

/// The latency rows start the program again to call this. It prints the first call's seconds.
void time_first_call(const Stream& stream, std::string_view family_name);

}  // namespace structjit::benchmark
