#include <structjit/ldr.hpp>

#include <nanobind/stl/array.h>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {

namespace {

template <class View>
std::optional<View> maybe(const View* view) {
  return view == nullptr ? std::nullopt : std::optional(*view);
}

}  // namespace

/// Five arrays or Nones, in the order of the members.
template <class Void>
struct Argument<const Bands<Void>&> {
  using Part = Argument<const TensorView<Void>*>;
  using Given = std::array<typename Part::Given, 5>;
  std::array<Part, 5> parts;

  explicit Argument(const Given& given)
      : parts{Part(given[0]), Part(given[1]), Part(given[2]), Part(given[3]), Part(given[4])} {}
  [[nodiscard]] Bands<Void> get() const {
    return std::apply([](const auto&... part) { return Bands<Void>{maybe(part.get())...}; }, parts);
  }
};

namespace {

using InputBands = Bands<const void>;

/// With no band, it is the shift.
Displacement<void> displacement(const InputBands& bands, double corner) {
  if (bands.subdiag || bands.diag || bands.superdiag || bands.top_right || bands.bottom_left)
    return bands;
  return Shift{corner};
}

void krylov(const Stream& stream, const Input& v, const Input& x, const Input* subdiag,
            const Output& y, double corner, bool transposed) {
  detail::krylov_multiply(stream, transposed, displacement({maybe(subdiag)}, corner), v, x, y);
}

void krylov_backward(const Stream& stream, const Input& grad_y, const Input& v, const Input& x,
                     const Input* subdiag, const Output* grad_v, const Output* grad_x,
                     const Output* grad_subdiag, double corner, bool transposed) {
  detail::krylov_multiply_backward(stream, transposed, grad_y,
                                   displacement({maybe(subdiag)}, corner), v, x,
                                   {maybe(grad_x), maybe(grad_v), {maybe(grad_subdiag)}});
}

void ldr(const Stream& stream, const Input& x, const Input& g, const Input& h, const Input* bias,
         const Output& y, const InputBands& a, const InputBands& b, double a_corner,
         double b_corner, bool reversed) {
  detail::ldr_multiply(
      stream, {displacement(a, a_corner), g, displacement(b, b_corner), h, reversed}, x, y, bias);
}

void ldr_backward(const Stream& stream, const Input& grad_y, const Input& x, const Input& g,
                  const Input& h, const Output* grad_x, const Output* grad_g, const Output* grad_h,
                  const Output* grad_bias, const InputBands& a, const InputBands& b,
                  const Bands<void>& grad_a, const Bands<void>& grad_b, double a_corner,
                  double b_corner, bool reversed) {
  detail::ldr_multiply_backward(
      stream, grad_y, {displacement(a, a_corner), g, displacement(b, b_corner), h, reversed}, x,
      {maybe(grad_x), maybe(grad_g), maybe(grad_h), maybe(grad_bias), grad_a, grad_b});
}

TensorView<const std::int32_t> indices(const Input& view) {
  if (view.dtype() != DType::i32) throw Error(ErrorCode::invalid_type, "P must hold int32");
  return {view.device(), static_cast<const std::int32_t*>(view.data()), view.shape(),
          view.strides()};
}

void fastfood(const Stream& stream, const Input& x, const Input& s, const Input& g, const Input& b,
              const Input* bias, const Input& permutation, const Output& y) {
  detail::fastfood_multiply(stream, {s, g, b, indices(permutation)}, x, y, bias);
}

void fastfood_backward(const Stream& stream, const Input& grad_y, const Input& x, const Input& s,
                       const Input& g, const Input& b, const Input& permutation,
                       const Output* grad_x, const Output* grad_s, const Output* grad_g,
                       const Output* grad_b, const Output* grad_bias) {
  detail::fastfood_multiply_backward(
      stream, grad_y, {s, g, b, indices(permutation)}, x,
      {maybe(grad_x), maybe(grad_s), maybe(grad_g), maybe(grad_b), maybe(grad_bias)});
}

}  // namespace

void bind_ldr(nb::module_& module) {
  define_call(module, "krylov_multiply", krylov);
  define_call(module, "krylov_multiply_backward", krylov_backward);
  define_call(module, "ldr_multiply", ldr);
  define_call(module, "ldr_multiply_backward", ldr_backward);
  define_call(module, "fastfood_multiply", fastfood);
  define_call(module, "fastfood_multiply_backward", fastfood_backward);
}

}  // namespace structjit::python
