#include <bit>
#include <vector>

#include <structjit/ldr.hpp>

#include "core/text.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/ldr/call.hpp"

namespace structjit::detail {
namespace {

using namespace ops::ldr;

void check_is_permutation(const Array& order) {
  std::vector<bool> seen(static_cast<std::size_t>(order.length()));
  for (std::int64_t i = 0; i < order.length(); ++i) {
    const std::int32_t index = *static_cast<const std::int32_t*>(order.positions(i, 1).data);
    if (index < 0 || index >= order.length() || seen[static_cast<std::size_t>(index)]) {
      fail(ErrorCode::invalid_argument, "permutation[", i, "] is ", index,
           ", but it must hold each of 0 to ", order.length() - 1, " once");
    }
    seen[static_cast<std::size_t>(index)] = true;
  }
}

/// A FastfoodMatrix that has been checked.
struct Factors {
  Factors(const Stream& stream, Call& call, const FastfoodMatrix<void>& matrix)
      : s(call.input("s", matrix.s, Role::line)),
        g(call.input("g", matrix.g, Role::line)),
        b(call.input("b", matrix.b, Role::line)),
        order(call.indices("permutation", matrix.permutation)) {
    if (!std::has_single_bit(static_cast<std::uint64_t>(s.length())) ||
        s.length() > ops::butterfly::kLargestSize) {
      fail(ErrorCode::invalid_argument, "x has a last extent of ", s.length(),
           ", but Fastfood needs a power of two up to ", ops::butterfly::kLargestSize);
    }
    const bool only_prepares = StreamState::of(stream).prepared != nullptr;
    if (stream.device().kind == DeviceKind::cpu && !only_prepares) check_is_permutation(order);
  }

  Array s;
  Array g;
  Array b;
  Array order;
};

struct Stages : Factors {
  /// In place.
  [[nodiscard]] Array hadamard(const Array& rows) const {
    const TensorView<void> view = rows.view(space.launcher.device());
    if (rows.elements() > 0) ops::butterfly::hadamard(space.launcher, 1, view, view);
    return rows;
  }

  [[nodiscard]] Array scaled(const Array& rows, const Array& weights) const {
    return evaluate(space, rows.shape, {rows, weights});
  }

  [[nodiscard]] Array permuted(const Array& rows, const MaybeArray& weights,
                               bool transposed = false) const {
    const Array result = space.array(rows.shape);
    const kernels::ldr::PermuteArguments step{
        rows.shape[kBatch],
        rows.length(),
        transposed,
        order.strided(),
        weights ? weights->strided() : kernels::ldr::Strided{},
        rows.data,
        result.data};
    run(space, Step::permute, rows.dtype, &step);
    return result;
  }

  const Workspace& space;
};

}  // namespace

void fastfood_multiply(const Stream& stream, const FastfoodMatrix<void>& matrix, const Input& x,
                       const Output& y, const Input* bias) {
  Call call(stream.device(), "x", x, Role::rows);
  const Factors factors(stream, call, matrix);
  const MaybeArray addend = call.input("bias", bias, Role::line);
  const Array result = call.output("y", y, Role::rows);
  call.execute(stream, [&](const Workspace& space) {
    const Stages stages{factors, space};
    const Array mixed = stages.hadamard(stages.scaled(call.x(), stages.b));
    assign(space, result, {stages.hadamard(stages.permuted(mixed, stages.g)), stages.s, addend});
  });
}

void fastfood_multiply_backward(const Stream& stream, const Input& grad_y,
                                const FastfoodMatrix<void>& matrix, const Input& x,
                                const FastfoodGradients<void>& gradients) {
  Call call(stream.device(), "x", x, Role::rows);
  const Factors factors(stream, call, matrix);
  const Array incoming = call.input("grad_y", grad_y, Role::rows);
  const MaybeArray of_s = call.output("gradients.s", gradients.s, Role::line);
  const MaybeArray of_g = call.output("gradients.g", gradients.g, Role::line);
  const MaybeArray of_b = call.output("gradients.b", gradients.b, Role::line);
  const MaybeArray of_bias = call.output("gradients.bias", gradients.bias, Role::line);
  const MaybeArray of_x = call.output("gradients.x", gradients.x, Role::rows);
  call.execute(stream, [&](const Workspace& space) {
    const Stages stages{factors, space};
    if (of_bias) assign(space, *of_bias, {incoming});
    MaybeArray mixed;
    if (of_s || of_g) mixed = stages.hadamard(stages.scaled(call.x(), stages.b));
    if (of_s) assign(space, *of_s, {stages.hadamard(stages.permuted(*mixed, stages.g)), incoming});
    if (of_g || of_b || of_x) {
      const Array after_g = stages.hadamard(stages.scaled(incoming, stages.s));
      if (of_g) assign(space, *of_g, {after_g, stages.permuted(*mixed, {})});
      if (of_b || of_x) {
        const Array after_b = stages.hadamard(stages.permuted(after_g, stages.g, true));
        if (of_b) assign(space, *of_b, {after_b, call.x()});
        if (of_x) assign(space, *of_x, {after_b, stages.b});
      }
    }
  });
}

}  // namespace structjit::detail
