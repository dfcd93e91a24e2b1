// Results and gradients recorded from the code that torch-structured was ported from.

#include "tests/ldr/scenario.hpp"
#include "tests/support/vector_file.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Input = TensorView<const void>;

/// `gradients` has those of the bands.
void check_layer(const Stream& stream, VectorFile& file, const Displacement<void>& a,
                 const Displacement<void>& b, LdrGradients<void> gradients = {},
                 bool reversed = false) {
  const LdrMatrix<void> matrix{a, file.input("param.G"), b, file.input("param.H"), reversed};
  detail::ldr(
      stream, "ldr_multiply", matrix,
      {{"x", file.input("input")}, {"bias", file.input("param.b")}, {"y", file.output("output")}});
  gradients.x = file.output("grad.input");
  gradients.g = file.output("grad.G");
  gradients.h = file.output("grad.H");
  gradients.bias = file.output("grad.b");
  krylov::multiply_backward(stream, file.input("grad_output"), matrix, file.input("input"),
                            gradients);
  file.check_outputs();
}

Input element(const Input& line, int index) {
  return {line.device(), line.dtype(), static_cast<const float*>(line.data()) + index, {}, {}};
}

}  // namespace

DEVICE_TEST("vectors: Krylov products") {
  for (const bool transposed : {false, true}) {
    auto file = VectorFile::open_or_skip(
        stream, transposed ? "krylov_transpose_multiply" : "krylov_multiply");
    if (!file) return;
    const Bands<const void> a{file->input("param.subdiag")};
    const Input& v = file->input("param.v");
    const Input& x = file->input("input");
    krylov::multiply(stream, transposed, a, v, x, file->output("output"));
    krylov::multiply_backward(
        stream, transposed, file->input("grad_output"), a, v, x,
        {file->output("grad.input"), file->output("grad.v"), {file->output("grad.subdiag")}});
    file->check_outputs();
  }
}

DEVICE_TEST("vectors: Toeplitz-like, Hankel-like and Vandermonde-like products") {
  if (auto file = VectorFile::open_or_skip(stream, "ldr_toeplitz"))
    check_layer(stream, *file, Shift{}, Shift{});
  if (auto file = VectorFile::open_or_skip(stream, "ldr_toeplitz_corner"))
    check_layer(stream, *file, Shift{1}, Shift{-1});
  if (auto file = VectorFile::open_or_skip(stream, "ldr_hankel"))
    check_layer(stream, *file, Shift{1}, Shift{-1}, {}, true);
  if (auto file = VectorFile::open_or_skip(stream, "ldr_vandermonde")) {
    check_layer(stream, *file, Bands<const void>{.diag = file->input("param.diag")}, Shift{},
                {.a = {.diag = file->output("grad.diag")}});
  }
}

DEVICE_TEST("vectors: subdiagonal products") {
  for (const bool corner : {false, true}) {
    auto file =
        VectorFile::open_or_skip(stream, corner ? "ldr_subdiagonal_corner" : "ldr_subdiagonal");
    if (!file) return;
    const auto bands = [&](const char* side) {
      Bands<const void> result{file->input(concat("param.subd_", side))};
      if (corner) result.top_right = file->input(concat("param.corner_", side));
      return result;
    };
    check_layer(stream, *file, bands("A"), bands("B"),
                {.a = {file->output("grad.subd_A")}, .b = {file->output("grad.subd_B")}});
  }
}

DEVICE_TEST("vectors: a tridiagonal product with corners") {
  auto file = VectorFile::open_or_skip(stream, "ldr_tridiagonal_corner");
  if (!file) return;
  const auto bands = [&](const char* side) {
    const auto input = [&](const char* name) { return file->input(concat("param.", name, side)); };
    const Input corners = input("corners_");
    return Bands<const void>{input("subd_"), input("diag_"), input("supd_"), element(corners, 0),
                             element(corners, 1)};
  };
  const auto gradients = [&](const char* side) {
    const auto output = [&](const char* name) { return file->output(concat("grad.", name, side)); };
    return Bands<void>{output("subd_"), output("diag_"), output("supd_")};
  };
  check_layer(stream, *file, bands("A"), bands("B"), {.a = gradients("A"), .b = gradients("B")});
}
