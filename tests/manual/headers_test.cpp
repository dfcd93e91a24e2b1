// The public headers, under other compilers and flags than the library's.

#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

constexpr const char* kIncludes = " -I" STRUCTJIT_SOURCE_DIR "/include -I" STRUCTJIT_SOURCE_DIR " ";

}  // namespace

TEST_CASE("headers: flags that the library cannot work with give one clear error") {
  const auto check = [](const char* flags, std::string_view cause) {
    const std::string output = expect(concat(STRUCTJIT_CXX, " -fsyntax-only ", flags, kIncludes,
                                             STRUCTJIT_SOURCE_DIR, "/examples/moving_average.cpp"),
                                      1, {cause});
    CHECK_MESSAGE(output.find("error:") == output.rfind("error:"), output);
  };
  check("-std=c++17", "structjit needs C++20");
  check("-std=c++20 -D_GLIBCXX_USE_CXX11_ABI=0", "_GLIBCXX_USE_CXX11_ABI");
  check("-std=c++20 -D_GLIBCXX_DEBUG", "_GLIBCXX_DEBUG");
}

TEST_CASE("headers: nvcc takes them, with pointers to CUDA's own types") {
  if (std::string_view(STRUCTJIT_NVCC).empty()) {
    skip("there is no nvcc");
    return;
  }
  const TemporaryFolder folder;
  const std::string source = folder.path() / "types.cu";
  write_file(source, R"(
    #include <cuComplex.h>
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>

    #include <structjit/structjit.hpp>

    namespace sj = structjit;

    template <class Own, class Cuda>
    void scan(const sj::Stream& stream, const Cuda* x, Cuda* y) {
      const sj::TensorView<const Own> in(stream.device(), x, {4});
      sj::linear_recurrence(stream, in, in, sj::TensorView(stream.device(), y, {4}));
    }
    template void scan<sj::f16>(const sj::Stream&, const __half*, __half*);
    template void scan<sj::bf16>(const sj::Stream&, const __nv_bfloat16*, __nv_bfloat16*);
    template void scan<std::complex<float>>(const sj::Stream&, const cuComplex*, cuComplex*);
    template void scan<std::complex<double>>(const sj::Stream&, const cuDoubleComplex*,
                                             cuDoubleComplex*);
  )");
  // The manual's samples call every family.
  for (const std::string& file :
       {source, std::string(STRUCTJIT_SOURCE_DIR "/tests/manual/samples_test.cpp")}) {
    expect(concat(STRUCTJIT_NVCC, " -std=c++20 -x cu -c", kIncludes, file, " -o ", source, ".o"),
           0);
  }
}
