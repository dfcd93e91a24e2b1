#include "python/bindings/fork_delay.hpp"

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace structjit::python {
namespace {

namespace nb = nanobind;

// The GIL guards both.
int running_calls = 0;
int waiting_forks = 0;

void wait_for_zero(const int& count) {
  while (count > 0) {
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace

ForkDelay::ForkDelay() {
  wait_for_zero(waiting_forks);
  ++running_calls;
}

ForkDelay::~ForkDelay() { --running_calls; }

void ForkDelay::register_hooks() {
  const auto before = [] {
    ++waiting_forks;
    wait_for_zero(running_calls);
  };
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(before),
      nb::arg("after_in_parent") = nb::cpp_function([] { --waiting_forks; }),
      nb::arg("after_in_child") = nb::cpp_function([] { waiting_forks = 0; }));
}

}  // namespace structjit::python
