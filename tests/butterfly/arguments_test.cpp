// Bad arguments get an error that names them and what is needed, and nothing is written.

#include "tests/support/arena.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using enum ErrorCode;

DEVICE_TEST("butterfly arguments: shapes") {
  Arena arena(stream);
  const auto twiddle = arena.at(0, {2, 1, 3, 4, 2, 2});
  const auto x = arena.at(200, {4, 2, 8});
  const auto y = arena.at(300, {4, 2, 8});
  check_error(invalid_argument,
              {"twiddle has shape [2, 1, 3, 8, 2, 2]", "needs [2, 1, 3, 4, 2, 2]"},
              [&] { butterfly_multiply(stream, arena.at(0, {2, 1, 3, 8, 2, 2}), x, y); });
  check_error(invalid_argument,
              {"twiddle has shape [3, 4, 2, 2]", "[stacks, blocks, log2(n), n/2, 2, 2]"},
              [&] { butterfly_multiply(stream, arena.at(0, {3, 4, 2, 2}), x, y); });
  check_error(invalid_argument, {"at least one block"},
              [&] { butterfly_multiply(stream, arena.at(0, {2, 0, 3, 4, 2, 2}), x, y); });
  check_error(invalid_argument, {"y has shape [4, 2, 9]", "at most n = 8"},
              [&] { butterfly_multiply(stream, twiddle, x, arena.at(300, {4, 2, 9})); });
  check_error(invalid_argument, {"x has shape [4, 3, 8]", "[batch, 2, input size]"},
              [&] { butterfly_multiply(stream, twiddle, arena.at(200, {4, 3, 8}), y); });
  check_error(invalid_argument, {"bias has shape [7]", "[2, 8]"},
              [&] { butterfly_multiply(stream, twiddle, x, y, {.bias = arena.at(400, {7})}); });
  check_error(invalid_argument, {"grad_x has shape [4, 1, 8]", "the shape of x"}, [&] {
    butterfly_multiply_backward(stream, y, twiddle, x, {.x = arena.at(400, {4, 1, 8})});
  });
}

DEVICE_TEST("butterfly arguments: overlaps") {
  Arena arena(stream);
  const auto twiddle = arena.at(0, {2, 1, 3, 4, 2, 2});
  const auto x = arena.at(200, {4, 2, 8});
  const auto y = arena.at(300, {4, 2, 8});
  check_error(invalid_argument, {"y partly overlaps x"},
              [&] { butterfly_multiply(stream, twiddle, x, arena.at(204, y.shape())); });
  check_error(invalid_argument, {"grad_twiddle overlaps twiddle"},
              [&] { butterfly_multiply_backward(stream, y, twiddle, x, {.twiddle = twiddle}); });
}

DEVICE_TEST("butterfly arguments: hadamard_transform and diag_mult") {
  Arena arena(stream);
  check_error(invalid_argument, {"x has shape [4, 14]", "nearest are 12 and 16"},
              [&] { hadamard_transform(stream, arena.at(0, {4, 14}), arena.at(100, {4, 14})); });
  check_error(invalid_argument, {"y has shape [8]", "[4, 8]"},
              [&] { hadamard_transform(stream, arena.at(0), arena.at(100, {8})); });
  const TensorView<c64> complex(stream.device(), reinterpret_cast<c64*>(arena.at(0).data()), {8});
  check_error(invalid_type, {"x is c64"}, [&] { hadamard_transform(stream, complex, complex); });

  check_error(invalid_argument, {"subdiag has shape [7]", "[8] or [4, 8]"},
              [&] { diag_mult(stream, arena.at(0, {7}), arena.at(100), arena.at(200)); });
  check_error(invalid_argument, {"y overlaps v"},
              [&] { diag_mult(stream, arena.at(0), arena.at(100), arena.at(100)); });
}
