#pragma once

#include <optional>
#include <tuple>

namespace structjit::ops::fft {

/// Calls a pure function, unless this thread's last call of it had the same arguments. A transform
/// asks about its length twice, and the next one mostly has the same.
template <auto kFind, class... Arguments>
auto remembered(Arguments... arguments) {
  thread_local std::optional<std::tuple<Arguments...>> last_arguments;
  thread_local decltype(kFind(arguments...)) last_answer;
  if (last_arguments != std::tuple(arguments...)) {
    last_answer = kFind(arguments...);
    last_arguments.emplace(arguments...);
  }
  return last_answer;
}

}  // namespace structjit::ops::fft
