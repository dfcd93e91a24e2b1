// The C++ blocks of the manual, on small stand-ins. test_manual_code.py keeps the two in step.

#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>

#include <structjit/ldr.hpp>
#include <structjit/monarch.hpp>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace sj = structjit;
namespace fs = std::filesystem;
using namespace structjit::testing;

namespace {

/// Owns a sample's tensors. The families' own tests check the values.
class StandIns {
 public:
  explicit StandIns(const sj::Stream& stream) : stream_(stream) {}

  template <class T = float>
  sj::TensorView<T> poisoned(const sj::Dims& shape) {
    const TestTensor& tensor = tensors_.emplace_back(stream_, sj::dtype_of<T>, shape);
    return {stream_.device(), static_cast<T*>(tensor.view().data()), shape};
  }

  template <class T = float>
  sj::TensorView<T> random(const sj::Dims& shape) {
    const sj::TensorView<T> view = poisoned<T>(shape);
    tensors_.back().write(random_values(tensors_.back().size(), generator_));
    return view;
  }

  void check_all_written() const {
    const auto is_finite = [](sj::Exact value) { return std::isfinite(std::abs(value)); };
    for (const TestTensor& tensor : tensors_) CHECK(std::ranges::all_of(tensor.read(), is_finite));
  }

 private:
  sj::Stream stream_;
  std::deque<TestTensor> tensors_;
  std::mt19937_64 generator_;
};

/// The working folder is an empty one while this lives, for the samples that name a file.
class InEmptyFolder {
 public:
  InEmptyFolder() { fs::current_path(folder_.path()); }
  ~InEmptyFolder() { fs::current_path(previous_); }
  InEmptyFolder(const InEmptyFolder&) = delete;
  InEmptyFolder& operator=(const InEmptyFolder&) = delete;

 private:
  fs::path previous_ = fs::current_path();
  TemporaryFolder folder_;
};

int start_up(const sj::Stream& stream) {
  const sj::WarmUpReport report = sj::warm_up(stream);
  for (const std::string& text : report.mismatches) std::cerr << text << '\n';
  for (const std::string& text : report.misses) std::cerr << text << '\n';
  if (!report.ok()) return 1;
  return 0;
}

}  // namespace

DEVICE_TEST("manual: scan.md") {
  StandIns tensors(stream);
  const sj::Dims shape{2, 5, 4};
  const auto x = tensors.random(shape);
  const auto decay = tensors.random({4});
  const auto state = tensors.random({2, 4});
  const auto y = tensors.poisoned(shape);
  sj::linear_recurrence(stream, x, decay, y, {.axis = 1, .initial = state, .final_state = state});

  const auto grad_y = tensors.random(shape);
  const auto c = tensors.random(shape);
  const auto grad_x = tensors.poisoned(shape);
  const auto grad_c = tensors.poisoned(shape);
  const sj::LinearRecurrenceBackwardOptions<float> options{.axis = 1};
  sj::linear_recurrence_backward(stream, grad_y, c, y, grad_x, grad_c, options);
  sj::linear_recurrence_backward(stream, grad_y, c, grad_x, options);
  tensors.check_all_written();
}

DEVICE_TEST("manual: butterfly.md") {
  StandIns tensors(stream);
  const auto twiddle = tensors.random({1, 1, 3, 4, 2, 2});
  const auto grad_twiddle = tensors.poisoned(twiddle.shape());
  const auto bias = tensors.random({8});
  const auto x = tensors.random({2, 1, 8});
  const auto y = tensors.poisoned(x.shape());
  const auto grad_y = tensors.random(x.shape());
  const auto grad_x = tensors.poisoned(x.shape());
  sj::butterfly_multiply(stream, twiddle, x, y, {.increasing_stride = true, .bias = bias});
  sj::butterfly_multiply_backward(stream, grad_y, twiddle, x,
                                  {.x = grad_x, .twiddle = grad_twiddle});
  tensors.check_all_written();
}

DEVICE_TEST("manual: the transforms of fft.md") {
  StandIns tensors(stream);
  const auto x = tensors.random({8, 2});
  const auto y = tensors.poisoned<sj::c64>({5, 2});
  const auto grad_y = tensors.random<sj::c64>(y.shape());
  const auto grad_x = tensors.poisoned(x.shape());
  sj::rfft(stream, x, y, {.axis = 0, .norm = sj::FftNorm::ortho});
  sj::rfft_backward(stream, grad_y, grad_x, {.axis = 0, .norm = sj::FftNorm::ortho});
  tensors.check_all_written();
}

DEVICE_TEST("manual: the several axes of fft.md") {
  StandIns tensors(stream);
  const auto x = tensors.random({60, 8});
  const auto y = tensors.poisoned<sj::c64>({64, 5});
  sj::rfftn(stream, x, y, {.axes = sj::Dims{0, 1}, .sizes = sj::Dims{64, -1}});
  tensors.check_all_written();
}

DEVICE_TEST("manual: the convolution of fft.md") {
  StandIns tensors(stream);
  const auto u = tensors.random({2, 3, 8});
  const auto k = tensors.random({3, 8});
  const auto d = tensors.random({3});
  const auto y = tensors.poisoned(u.shape());
  const auto grad_y = tensors.random(u.shape());
  const auto grad_u = tensors.poisoned(u.shape());
  const auto grad_k = tensors.poisoned(k.shape());
  sj::fftconv(stream, u, k, y, {.skip = d, .gelu = true});
  sj::fftconv_backward(stream, grad_y, u, k, {.u = grad_u, .k = grad_k}, {.skip = d, .gelu = true});
  tensors.check_all_written();
}

DEVICE_TEST("manual: learned-fft.md") {
  const InEmptyFolder folder;
  fs::copy_file(fixture("butterfly-1"), "fft1024");
  StandIns tensors(stream);
  const auto x = tensors.random<sj::c64>({2, 1, 4});
  const auto y = tensors.poisoned<sj::c64>(x.shape());
  const sj::LearnedButterfly fitted = sj::load_butterfly("fft1024");
  const sj::Buffer<sj::c64> twiddle(stream, fitted.shape(), fitted.twiddle);
  sj::bit_reverse(stream, x, y);
  sj::butterfly_multiply(stream, twiddle.view(), y, y);
  tensors.check_all_written();
}

DEVICE_TEST("manual: monarch.md") {
  StandIns tensors(stream);
  const auto x = tensors.random({3, 8});
  const auto w1 = tensors.random({2, 4, 4});
  const auto w2 = tensors.random({2, 4, 4});
  const auto bias = tensors.random({8});
  const auto y = tensors.poisoned(x.shape());
  const auto grad_y = tensors.random(x.shape());
  const auto grad_x = tensors.poisoned(x.shape());
  const auto grad_w1 = tensors.poisoned(w1.shape());
  const auto grad_w2 = tensors.poisoned(w2.shape());
  sj::blockdiag_butterfly_multiply(stream, x, w1, w2, y, {.bias = bias});
  sj::blockdiag_butterfly_multiply_backward(stream, grad_y, x, w1, w2,
                                            {.x = grad_x, .w1 = grad_w1, .w2 = grad_w2});
  tensors.check_all_written();
}

DEVICE_TEST("manual: ldr.md") {
  StandIns tensors(stream);
  const auto g = tensors.random({2, 4});
  const auto h = tensors.random({2, 4});
  const auto b = tensors.random({4});
  const auto x = tensors.random({3, 4});
  const auto y = tensors.poisoned(x.shape());
  sj::ldr_multiply(stream, sj::toeplitz_like(g, h), x, y, {.bias = b});

  const auto subd_a = tensors.random({3});
  const auto subd_b = tensors.random({3});
  const auto grad_y = tensors.random(x.shape());
  const auto grad_x = tensors.poisoned(x.shape());
  const auto grad_subd_a = tensors.poisoned({3});
  const sj::LdrMatrix<float> matrix{sj::Bands<const float>{.subdiag = subd_a}, g,
                                    sj::Bands<const float>{.subdiag = subd_b}, h};
  sj::ldr_multiply_backward(stream, grad_y, matrix, x,
                            {.x = grad_x, .a = {.subdiag = grad_subd_a}});
  tensors.check_all_written();
}

DEVICE_TEST("manual: block-sparse.md") {
  const InEmptyFolder folder;
  fs::copy_file(fixture("tridiagonal.mtx"), "a.mtx");
  StandIns tensors(stream);
  const auto b = tensors.random<sj::f16>({3, 8});
  const auto bias = tensors.random<sj::f16>({8});
  const auto c = tensors.poisoned<sj::f16>({3, 8});
  const auto a = sj::BlockSparse<sj::f16>::from_matrix_market(stream, "a.mtx", {.tile = 32});
  sj::spmm(stream, a, b, c, {.bias = bias, .activation = sj::Activation::gelu});
  tensors.check_all_written();
}

DEVICE_TEST("manual: attention.md") {
  StandIns tensors(stream);
  const std::int64_t length = 512;
  const sj::Dims shape{1, 1, length, 8};
  const auto q = tensors.random(shape);
  const auto k = tensors.random(shape);
  const auto v = tensors.random(shape);
  const auto out = tensors.poisoned(shape);
  const auto lse = tensors.poisoned({1, 1, length});
  const auto grad_out = tensors.random(shape);
  const auto grad_q = tensors.poisoned(shape);
  const auto grad_k = tensors.poisoned(shape);
  const auto grad_v = tensors.poisoned(shape);
  const auto mask = sj::BlockMask::local_global(stream, length, 256, 64);
  const sj::AttentionOptions options{.mask = &mask, .causal = true};
  sj::attention(stream, q, k, v, out, lse, options);
  sj::attention_backward(stream, grad_out, q, k, v, out, lse, {grad_q, grad_k, grad_v}, options);
  tensors.check_all_written();
}

DEVICE_TEST("manual: extending.md") {
  StandIns tensors(stream);
  const std::int64_t length = 200;
  const sj::Dims shape{1, 2, length, 8};
  const auto q = tensors.random(shape);
  const auto k = tensors.random(shape);
  const auto v = tensors.random(shape);
  const auto out = tensors.poisoned(shape);
  const auto lse = tensors.poisoned({1, 2, length, 2});
  const auto grad_out = tensors.random(shape);
  const auto grad_q = tensors.poisoned(shape);
  const auto table = tensors.random({2, 129});
  const auto grad_table = tensors.poisoned({2, 129});
  const sj::UserFunction prefix("return j <= i || j < prompt;", {{"prompt", 50}});
  const sj::UserFunction bias("return score + table(h, clamp(i - j, -64, 64) + 64);",
                              {{"table", table}});
  const auto mask = sj::BlockMask::from_function(stream, prefix, 1, 1, length, length);
  const sj::AttentionOptions options{.mask = &mask, .score_mod = &bias};
  sj::attention(stream, q, k, v, out, lse, options);
  sj::attention_backward(stream, grad_out, q, k, v, out, lse,
                         {.q = grad_q, .score_mod = {{"table", grad_table}}}, options);
  tensors.check_all_written();
}

DEVICE_TEST("manual: deploy.md") {
  const TemporaryFolder folder;
  const std::string bundle = folder.path() / "bundle";
  const sj::Target target = sj::named_targets_for(sj::backend_of(stream.device()).target()).at(0);
  sj::preseed("", bundle,
              {.targets = {target.architecture}, .problems = {R"({"op": "diag_mult"})"}});

  sj::Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {bundle};
  CHECK(start_up(stream.with_settings(deployed)) == 0);
  deployed.bundles = {folder.path() / "absent"};
  CHECK(start_up(stream.with_settings(deployed)) == 1);
}
