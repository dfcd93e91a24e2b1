// Bad arguments get an error that names them, and nothing is written.

#include "tests/support/arena.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using View = TensorView<float>;
using enum ErrorCode;

template <class X, class C, class Y>
concept Scans = requires(Stream stream, TensorView<X> x, TensorView<C> c, TensorView<Y> y) {
  linear_recurrence(stream, x, c, y);
};
static_assert(Scans<const float, const float, float> && Scans<bf16, const float, bf16>);
static_assert(!Scans<float, float, const float>, "a read-only output");
static_assert(!Scans<double, float, float> && !Scans<double, float, double>, "a wrong type");

}  // namespace

DEVICE_TEST("scan arguments: shapes") {
  Arena arena(stream);
  const View x = arena.at(0);
  const View c = arena.at(100);
  const View y = arena.at(200);
  check_error(invalid_argument, {"y has shape [4, 7]", "[4, 8]"},
              [&] { linear_recurrence(stream, x, c, arena.at(200, {4, 7})); });
  check_error(invalid_argument, {"c has shape [4]", "does not broadcast to [4, 8]"},
              [&] { linear_recurrence(stream, x, arena.at(100, {4}), y); });
  check_error(invalid_argument, {"initial has shape [8]", "[4]"},
              [&] { linear_recurrence(stream, x, c, y, {.initial = arena.at(300, {8})}); });
  check_error(invalid_argument, {"final_state has shape [1]", "[4]"},
              [&] { linear_recurrence(stream, x, c, y, {.final_state = arena.at(300, {1})}); });
  check_error(invalid_argument, {"axis is 2", "x has shape [4, 8]"},
              [&] { linear_recurrence(stream, x, c, y, {.axis = 2}); });
  check_error(invalid_argument, {"axis is -1", "0 axes"}, [&] {
    linear_recurrence(stream, arena.at(0, {}), arena.at(1, {}), arena.at(2, {}));
  });
  check_error(invalid_argument, {"x has shape [-4, 8]", "negative"},
              [&] { linear_recurrence(stream, arena.at(0, {-4, 8}), c, y); });
  check_error(invalid_argument, {"x needs one stride for each axis"},
              [&] { linear_recurrence(stream, arena.at(0, {4, 8}, {1}), c, y); });
  check_error(invalid_argument, {"grad_c has shape [8]", "the shape of c"}, [&] {
    linear_recurrence_backward(stream, x, c, y, arena.at(300), arena.at(400, {8}));
  });
  check_error(invalid_argument, {"grad_initial", "initial is not"}, [&] {
    linear_recurrence_backward(stream, x, c, y, {.grad_initial = arena.at(300, {4})});
  });
}

DEVICE_TEST("scan arguments: types, devices and pointers") {
  Arena arena(stream);
  const View x = arena.at(0);
  const View c = arena.at(100);
  const View y = arena.at(200);
  const auto as = [](DType dtype, const View& view) {
    return TensorView<void>(view.device(), dtype, view.data(), view.shape(), view.strides());
  };
  const auto untyped = [&](const TensorView<void>& any_c, const TensorView<void>& any_y) {
    detail::call(stream, "linear_recurrence", {{"x", x}, {"c", any_c}, {"y", any_y}});
  };
  check_error(invalid_type, {"c is f64", "f32 like x"},
              [&] { untyped(as(DType::f64, c), y.untyped()); });
  check_error(invalid_type, {"y is f16", "f32 like x"},
              [&] { untyped(c.untyped(), as(DType::f16, y)); });
  check_error(invalid_argument, {"c is on cuda:7", "the stream is on"},
              [&] { linear_recurrence(stream, x, View(Device::cuda(7), c.data(), c.shape()), y); });
  check_error(invalid_argument, {"x is a null pointer"},
              [&] { linear_recurrence(stream, View(stream.device(), nullptr, x.shape()), c, y); });
}

DEVICE_TEST("scan arguments: overlaps and strides") {
  Arena arena(stream);
  const View x = arena.at(0);
  const View c = arena.at(100);
  const View y = arena.at(200);
  check_error(invalid_argument, {"y partly overlaps x"},
              [&] { linear_recurrence(stream, x, c, arena.at(1)); });
  check_error(invalid_argument, {"y partly overlaps c"},
              [&] { linear_recurrence(stream, x, c, arena.at(131)); });
  check_error(invalid_argument, {"y partly overlaps x"},
              [&] { linear_recurrence(stream, x, c, arena.at(0, {4, 8}, {1, 4})); });
  check_error(invalid_argument, {"y overlaps itself", "stride 0"},
              [&] { linear_recurrence(stream, x, c, arena.at(200, {4, 8}, {0, 1})); });
  check_error(invalid_argument, {"y overlaps final_state"},
              [&] { linear_recurrence(stream, x, c, y, {.final_state = arena.at(228, {4})}); });
  check_error(invalid_argument, {"grad_x overlaps y"},
              [&] { linear_recurrence_backward(stream, x, c, y, y, arena.at(300)); });
  check_error(invalid_argument, {"grad_c overlaps c"},
              [&] { linear_recurrence_backward(stream, x, c, y, arena.at(300), c); });

  const Dims shape{2, 2, 2, 2, 2, 2};
  check_error(unsupported_layout, {"c has stride", "do not merge"}, [&] {
    linear_recurrence(stream, arena.at(0, shape), arena.at(100, {2, 1, 2, 1, 2, 2}),
                      arena.at(200, shape));
  });
}

DEVICE_TEST("scan arguments: columns of one matrix do not overlap") {
  Buffer<float> matrix(stream, {2, 6}, std::vector<float>{1, 1, 2, 2, 0, 0, 3, 3, 4, 4, 0, 0});
  const auto columns = [&](int first) {
    return View(stream.device(), matrix.data() + first, {2, 2}, {6, 1});
  };
  linear_recurrence(stream, columns(0), columns(2), columns(4));
  CHECK(matrix.download(stream) == std::vector<float>{1, 1, 2, 2, 1, 3, 3, 3, 4, 4, 3, 15});
}
