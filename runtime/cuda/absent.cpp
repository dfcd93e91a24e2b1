// Stands in for the CUDA back end in a build without it.

#include "core/text.hpp"
#include "runtime/cuda/cuda.hpp"

namespace structjit::cuda {
namespace {

[[noreturn]] void fail_as_absent() {
  fail(ErrorCode::unavailable,
       "this build of structjit has no CUDA back end; install the CUDA toolkit, or the pip "
       "packages nvidia-cuda-runtime and nvidia-cuda-nvrtc, and build it again");
}

}  // namespace

int device_count() { fail_as_absent(); }
Backend& backend(int /*index*/) { fail_as_absent(); }

Binary compile(const CompileJob& /*job*/, const Target& /*target*/,
               const std::string& /*nvrtc_library*/) {
  fail_as_absent();
}

Binary compile_to_ptx(const CompileJob& /*job*/, const Target& /*target*/,
                      const std::string& /*nvrtc_library*/) {
  fail_as_absent();
}

}  // namespace structjit::cuda
