#pragma once

namespace structjit::python {

/// Makes os.fork() on another thread wait, without the GIL, until this is gone. The library's own
/// wait comes with the GIL held, so it would never end if the call needed Python's allocator.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

  static void register_hooks();
};

}  // namespace structjit::python
