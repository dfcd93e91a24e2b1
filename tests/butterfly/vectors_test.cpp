// Results and gradients recorded from the code that torch-structured was ported from.

#include <cmath>

#include "tests/support/testing.hpp"
#include "tests/support/vector_file.hpp"

using namespace structjit;
using namespace structjit::testing;

DEVICE_TEST("vectors: butterfly_multiply") {
  for (const char* name : {"n2", "n8_inc", "n16_dec_pad", "n32_inc_cut", "n64_complex_inc",
                           "n128_complex_dec", "n2048_dec"}) {
    INFO(std::string(name));
    auto file = VectorFile::open_or_skip(stream, concat("butterfly_multiply_", name));
    if (!file) return;
    const bool increasing = file->argument("increasing_stride") == "true";
    detail::butterfly_multiply(stream, {increasing, false}, file->input("param.twiddle"),
                               file->input("input"), file->output("output"), nullptr);
    detail::butterfly_multiply_backward(
        stream, {increasing, false}, file->input("grad_output"), file->input("param.twiddle"),
        file->input("input"), &file->output("grad.input"), &file->output("grad.twiddle"), nullptr);
    file->check_outputs();
  }
}

DEVICE_TEST("vectors: hadamard_transform") {
  auto file = VectorFile::open_or_skip(stream, "hadamard_transform");
  if (!file) return;
  const TensorView<const void>& x = file->input("input");
  const double scale = file->argument("normalize") == "true" ? 1 / std::sqrt(x.shape()[1]) : 1;
  detail::hadamard_transform(stream, scale, x, file->output("output"));
  detail::hadamard_transform(stream, scale, file->input("grad_output"), file->output("grad.input"));
  file->check_outputs();
}

DEVICE_TEST("vectors: diag_mult") {
  auto file = VectorFile::open_or_skip(stream, "diag_mult");
  if (!file) return;
  const DiagMultOptions shifts{std::stoi(file->argument("shift_subdiag")),
                               std::stoi(file->argument("shift_v"))};
  detail::diag_mult(stream, shifts, file->input("param.subdiag"), file->input("input"),
                    file->output("output"));
  detail::diag_mult_backward(stream, shifts, file->input("grad_output"),
                             file->input("param.subdiag"), file->input("input"),
                             &file->output("grad.subdiag"), &file->output("grad.input"));
  file->check_outputs();
}
