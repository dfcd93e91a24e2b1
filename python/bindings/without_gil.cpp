#include "python/bindings/without_gil.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace structjit::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

std::atomic<int> running_calls = 0;
std::atomic<int> waiting_forks = 0;
std::atomic<std::thread::id> exiting_thread;

/// Before 3.14 Python ends a thread that asks for the GIL too late by unwinding it, which aborts
/// the process. Such a thread sleeps until the end instead.
void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) pause();
  }
}

void wait_for_zero(const std::atomic<int>& count) {
  while (count > 0) {
    PyThreadState* thread = PyEval_SaveThread();
    std::this_thread::sleep_for(200us);
    take_gil(thread);
  }
}

/// Keeps other threads out of Python, and so out of a framework's own C++, while the interpreter
/// shuts down. The wait is bounded, since an exit handler may be waiting for this thread.
void give_way_to_exit() {
  if (WithoutGil::is_exiting() && exiting_thread.load() != std::this_thread::get_id())
    std::this_thread::sleep_for(1s);
}

}  // namespace

WithoutGil::WithoutGil() {
  if (is_exiting()) [[unlikely]] {
    PyThreadState* thread = PyEval_SaveThread();
    give_way_to_exit();
    take_gil(thread);
  }
  wait_for_zero(waiting_forks);
  ++running_calls;
  thread_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --running_calls;
  give_way_to_exit();
  take_gil(thread_);
}

bool WithoutGil::is_exiting() { return exiting_thread.load() != std::thread::id(); }

void WithoutGil::register_hooks() {
  const auto before_fork = [] {
    ++waiting_forks;
    wait_for_zero(running_calls);
  };
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(before_fork),
      nb::arg("after_in_parent") = nb::cpp_function([] { --waiting_forks; }),
      nb::arg("after_in_child") = nb::cpp_function([] { waiting_forks = 0; }));
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exiting_thread = std::this_thread::get_id();
    wait_for_zero(running_calls);
  }));
}

}  // namespace structjit::python
