#pragma once

#include <nanobind/nanobind.h>

namespace structjit::python {

/// Lets go of the GIL for a call of the library. Two things wait, without the GIL, until it is
/// gone:
///
/// - os.fork() on another thread. The library's own wait comes with the GIL held, so it would never
///   end if the call needed Python's allocator.
/// - The interpreter's exit, which would end a daemon thread in the middle of C++ code.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  static void register_hooks();
  /// Whether the interpreter has started to exit. Any thread may ask.
  static bool is_exiting();

 private:
  PyThreadState* thread_;
};

using ReleasesGil = nanobind::call_guard<WithoutGil>;

}  // namespace structjit::python
