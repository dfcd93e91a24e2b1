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
    detail::call(stream, "butterfly_multiply",
                 {{"twiddle", file->input("param.twiddle")},
                  {"x", file->input("input")},
                  {"y", file->output("output")},
                  {"increasing_stride", increasing},
                  {"base4", false}});
    detail::call(stream, "butterfly_multiply_backward",
                 {{"twiddle", file->input("param.twiddle")},
                  {"x", file->input("input")},
                  {"grad_y", file->input("grad_output")},
                  {"grad_x", file->output("grad.input")},
                  {"grad_twiddle", file->output("grad.twiddle")},
                  {"increasing_stride", increasing},
                  {"base4", false}});
    file->check_outputs();
  }
}

DEVICE_TEST("vectors: hadamard_transform") {
  auto file = VectorFile::open_or_skip(stream, "hadamard_transform");
  if (!file) return;
  const TensorView<const void>& x = file->input("input");
  const double scale = file->argument("normalize") == "true" ? 1 / std::sqrt(x.shape()[1]) : 1;
  detail::call(stream, "hadamard_transform",
               {{"x", x}, {"y", file->output("output")}, {"scale", scale}});
  detail::call(stream, "hadamard_transform_backward",
               {{"grad_y", file->input("grad_output")},
                {"grad_x", file->output("grad.input")},
                {"scale", scale}});
  file->check_outputs();
}

DEVICE_TEST("vectors: diag_mult") {
  auto file = VectorFile::open_or_skip(stream, "diag_mult");
  if (!file) return;
  const DiagMultOptions shifts{std::stoi(file->argument("shift_subdiag")),
                               std::stoi(file->argument("shift_v"))};
  detail::call(stream, "diag_mult",
               {{"subdiag", file->input("param.subdiag")},
                {"v", file->input("input")},
                {"y", file->output("output")},
                {"shift_subdiag", shifts.shift_subdiag},
                {"shift_v", shifts.shift_v}});
  detail::call(stream, "diag_mult_backward",
               {{"subdiag", file->input("param.subdiag")},
                {"v", file->input("input")},
                {"grad_y", file->input("grad_output")},
                {"grad_subdiag", file->output("grad.subdiag")},
                {"grad_v", file->output("grad.input")},
                {"shift_subdiag", shifts.shift_subdiag},
                {"shift_v", shifts.shift_v}});
  file->check_outputs();
}
