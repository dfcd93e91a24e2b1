#pragma once

#include <functional>
#include <string>
#include <vector>

#include <structjit/structjit.hpp>

namespace structjit::benchmark {

using Work = std::function<void()>;

/// The median seconds of each piece of work on the device. They are timed in turn, several times.
std::vector<double> time_side_by_side(const Stream& stream, const std::vector<Work>& works);

/// Prints one result. Returns whether it meets its floor.
bool report(const std::string& row, const std::string& measured, double value, double floor,
            bool lower_is_better = false);

}  // namespace structjit::benchmark
