#include <algorithm>
#include <vector>

#include "runtime/engine/call.hpp"
#include "runtime/engine/rehearsals.hpp"
#include "runtime/engine/scratch.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/ldr/matrix.hpp"

namespace structjit::ops::ldr {
namespace {

using namespace parameters;

constexpr Parameter part(std::string_view name) { return input(name).optional().gradient(); }

/// An operator is the shift with this corner, or else has these bands, in the order of Band.
constexpr std::array kOperatorA{part("a_subdiag"),     part("a_diag"),
                                part("a_superdiag"),   part("a_top_right"),
                                part("a_bottom_left"), real("a_corner").optional()};
constexpr std::array kOperatorB{part("b_subdiag"),     part("b_diag"),
                                part("b_superdiag"),   part("b_top_right"),
                                part("b_bottom_left"), real("b_corner").optional()};

constexpr auto krylov_parameters(std::string_view data) {
  return joined(std::array{input("v").gradient(), input(data).gradient(), output("y").gradient()},
                kOperatorA);
}
constexpr auto kKrylov = krylov_parameters("w");
constexpr auto kTransposedKrylov = krylov_parameters("u");
constexpr auto kLdr =
    joined(std::array{input("x").gradient(), input("g").gradient(), input("h").gradient(),
                      part("bias").not_saved(), output("y").shaped_like("x").gradient(),
                      flag("reversed").by_default(false)},
           joined(kOperatorA, kOperatorB));
constexpr std::array kFastfood{input("x").gradient(),
                               input("s").gradient(),
                               input("g").gradient(),
                               input("b").gradient(),
                               indices("permutation"),
                               part("bias").not_saved(),
                               output("y").shaped_like("x").gradient()};

/// A convolution needs twice as many points.
constexpr std::int64_t kLargestSize = fft::kLongestSignal / 2;

/// What a tensor holds, in a call whose data is [..., n] and which has r vectors.
enum class Role {
  rows,     ///< [..., n].
  lags,     ///< [..., r, n].
  vectors,  ///< [r, n].
  line,     ///< [n].
  band,     ///< [n - 1].
  corner,   ///< [].
};

/// Checks the shapes of a call's tensors, and gives them as Arrays.
class Shapes {
 public:
  /// `x` sets the batch and n. `vectors` set r, if `x` does not.
  Shapes(const Call& call, const Argument& x, Role role, const Argument& vectors = kAbsent)
      : call_(call) {
    const int batch_axes = x.rank() - (role == Role::lags ? 2 : 1);
    if (batch_axes < 0) {
      fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape, ", but needs ",
           role == Role::lags ? "[..., r, n]" : "[..., n]");
    }
    batch_ = Dims(std::span(x.shape->begin(), static_cast<std::size_t>(batch_axes)));
    size_ = x.extent(-1);
    if (size_ > kLargestSize) {
      fail(ErrorCode::invalid_argument, x.name, " has a last extent of ", size_, ", but ",
           kLargestSize, " is the most");
    }
    if (!vectors) return;
    if (vectors.rank() != 2) {
      fail(ErrorCode::invalid_argument, vectors.name, " has shape ", *vectors.shape,
           ", but needs [r, ", size_, "]");
    }
    rank_ = role == Role::lags ? x.extent(-2) : vectors.extent(0);
  }

  MaybeArray operator()(const Argument& tensor, Role role) const {
    MaybeArray result;
    if (!tensor) return result;
    const bool has_batch = role == Role::rows || role == Role::lags;
    const bool has_rank = role == Role::lags || role == Role::vectors;
    Dims shape = has_batch ? batch_ : Dims{};
    if (has_rank) shape.push_back(rank_);
    if (role != Role::corner)
      shape.push_back(role == Role::band ? std::max<std::int64_t>(size_ - 1, 0) : size_);
    check_shape(tensor, shape,
                role == Role::corner ? "a single number" : "to match the other tensors");

    Array& array = result.emplace();
    array.data = const_cast<void*>(tensor.data);
    array.dtype = tensor.dtype;
    array.shape.fill(1);
    const auto take = [&](Axis axis, int from_end) {
      array.shape[axis] = tensor.extent(-from_end);
      array.strides[axis] = (*tensor.strides)[tensor.rank() - from_end];
    };
    if (role != Role::corner) take(kPosition, 1);
    if (has_rank) take(kRank, 2);
    if (has_batch) {
      array.shape[kBatch] = element_count(batch_);
      array.strides[kBatch] = merged_stride(tensor, batch_.size());
    }
    return result;
  }

  /// From the slot of a subdiagonal, or of its gradient.
  [[nodiscard]] BandArrays bands(std::size_t slot) const {
    const auto band = [&](Band which, Role role) {
      return (*this)(call_.tensor(slot + which), role);
    };
    return {band(kSubdiag, Role::band), band(kDiag, Role::line), band(kSuperdiag, Role::band),
            band(kTopRight, Role::corner), band(kBottomLeft, Role::corner)};
  }

  [[nodiscard]] Operator displacement(std::size_t slot) const {
    Operator result{.bands = bands(slot)};
    if (!call_.has(slot + kBands)) return result;
    if (std::ranges::any_of(result.bands, &MaybeArray::has_value)) {
      fail(ErrorCode::invalid_argument, call_.function().slots[slot + kBands].name,
           " makes the operator a shift, so it cannot have bands too");
    }
    result.shift = call_.number(slot + kBands).real;
    return result;
  }

 private:
  const Call& call_;
  Dims batch_;
  std::int64_t size_ = 0;
  std::int64_t rank_ = 0;
};

template <class Steps>
void run_steps(const Call& call, const Steps& steps) {
  execute_rehearsed_once(call,
                         [&](Launcher& launcher) { steps(Workspace{launcher, call.dtype()}); });
}

/// The two take their arguments in the same slots.
template <bool kTransposed>
void run_krylov(const Call& call) {
  constexpr Role kData = kTransposed ? Role::rows : Role::lags;
  constexpr Role kResult = kTransposed ? Role::lags : Role::rows;
  constexpr std::size_t kA = slot_of(kKrylov, "a_subdiag");
  const Args<kKrylov> args(call);
  const Shapes as(call, args["w"], kData, args["v"]);
  KrylovForm form{as.displacement(kA), {}, *as(args["v"], Role::vectors), {}};
  (kTransposed ? form.u : form.w) = as(args["w"], kData);
  Derivatives out;
  if (args.is_backward()) {
    (kTransposed ? form.w : form.u) = as(args["grad_y"], kResult);
    out = {.v = as(args["grad_v"], Role::vectors), .bands = as.bands(kA + kKrylov.size())};
    (kTransposed ? out.u : out.w) = as(args["grad_w"], kData);
  } else {
    (kTransposed ? out.w : out.u) = as(args["y"], kResult);
  }
  run_steps(call, [&](const Workspace& space) { differentiate(space, out, form); });
}

void run_ldr(const Call& call) {
  constexpr std::size_t kA = slot_of(kLdr, "a_subdiag");
  constexpr std::size_t kB = slot_of(kLdr, "b_subdiag");
  const Args<kLdr> args(call);
  const Shapes as(call, args["x"], Role::rows, args["g"]);
  MatrixCall own{{*as(args["g"], Role::vectors), *as(args["h"], Role::vectors), as.displacement(kA),
                  as.displacement(kB)},
                 *as(args["x"], Role::rows),
                 *as(args.of_pass("y"), Role::rows),
                 as(args.of_pass("bias"), Role::line),
                 args.get<bool>("reversed")};
  if (args.is_backward()) {
    own.gradients = {as(args["grad_x"], Role::rows), as(args["grad_g"], Role::vectors),
                     as(args["grad_h"], Role::vectors), as.bands(kA + kLdr.size()),
                     as.bands(kB + kLdr.size())};
  }
  if (!call.writes()) return;
  const MatrixProblem problem{call.dtype(),        args.is_backward(), own.matrix.a.kind(),
                              own.matrix.b.kind(), own.x.length(),     own.matrix.g.shape[kRank],
                              own.x.shape[kBatch]};
  run_steps(call,
            [&](const Workspace& space) { space.launcher.run(kMultiply.erase(problem), &own); });
}

void check_is_permutation(const Stream& stream, const Array& order) {
  const Scratch scratch(stream, static_cast<std::size_t>(order.length()));
  const std::span seen(static_cast<bool*>(scratch.data()),
                       static_cast<std::size_t>(order.length()));
  std::ranges::fill(seen, false);
  for (std::int64_t i = 0; i < order.length(); ++i) {
    const std::int32_t index = *static_cast<const std::int32_t*>(order.positions(i, 1).data);
    if (index < 0 || index >= order.length() || seen[static_cast<std::size_t>(index)]) {
      fail(ErrorCode::invalid_argument, "permutation[", i, "] is ", index,
           ", but it must hold each of 0 to ", order.length() - 1, " once");
    }
    seen[static_cast<std::size_t>(index)] = true;
  }
}

struct Stages {
  /// In place.
  [[nodiscard]] Array hadamard(const Array& rows) const {
    const TensorView<void> view = rows.view(space.launcher.device());
    if (rows.elements() > 0) butterfly::hadamard(space.launcher, 1, {"x", &view}, {"y", &view});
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
        weights ? weights->strided() : kernels::StridedTensor{},
        rows.data,
        result.data};
    run(space, Step::permute, rows.dtype, &step);
    return result;
  }

  const Workspace& space;
  Array s;
  Array g;
  Array b;
  Array order;
};

void fastfood_backward(const Stages& stages, const Args<kFastfood>& args, const Shapes& as,
                       const Array& x) {
  const Workspace& space = stages.space;
  const Array incoming = *as(args["grad_y"], Role::rows);
  const MaybeArray of_s = as(args["grad_s"], Role::line);
  const MaybeArray of_g = as(args["grad_g"], Role::line);
  const MaybeArray of_b = as(args["grad_b"], Role::line);
  const MaybeArray of_bias = as(args["grad_bias"], Role::line);
  const MaybeArray of_x = as(args["grad_x"], Role::rows);
  if (of_bias) assign(space, *of_bias, {incoming});
  MaybeArray mixed;
  if (of_s || of_g) mixed = stages.hadamard(stages.scaled(x, stages.b));
  if (of_s) assign(space, *of_s, {stages.hadamard(stages.permuted(*mixed, stages.g)), incoming});
  if (of_g || of_b || of_x) {
    const Array after_g = stages.hadamard(stages.scaled(incoming, stages.s));
    if (of_g) assign(space, *of_g, {after_g, stages.permuted(*mixed, {})});
    if (of_b || of_x) {
      const Array after_b = stages.hadamard(stages.permuted(after_g, stages.g, true));
      if (of_b) assign(space, *of_b, {after_b, x});
      if (of_x) assign(space, *of_x, {after_b, stages.b});
    }
  }
}

void run_fastfood(const Call& call) {
  const Args<kFastfood> args(call);
  const Shapes as(call, args["x"], Role::rows);
  const Array x = *as(args["x"], Role::rows);
  const Array order = *as(args["permutation"], Role::line);
  butterfly::check_power_of_two(args["x"]);
  const bool only_prepares = StreamState::of(call.stream()).prepared != nullptr;
  if (args["x"].device.kind == DeviceKind::cpu && !only_prepares)
    check_is_permutation(call.stream(), order);
  run_steps(call, [&](const Workspace& space) {
    const Stages stages{space, *as(args["s"], Role::line), *as(args["g"], Role::line),
                        *as(args["b"], Role::line), order};
    if (args.is_backward()) {
      fastfood_backward(stages, args, as, x);
      return;
    }
    const Array mixed = stages.hadamard(stages.scaled(x, stages.b));
    assign(space, *as(args["y"], Role::rows),
           {stages.hadamard(stages.permuted(mixed, stages.g)), stages.s,
            as(args["bias"], Role::line)});
  });
}

constexpr Schema kKrylovSchema{"krylov_multiply", kSingleOrDouble, kKrylov, run_krylov<false>};
constexpr Schema kTransposedSchema{"krylov_transpose_multiply", kSingleOrDouble, kTransposedKrylov,
                                   run_krylov<true>};
constexpr Schema kLdrSchema{"ldr_multiply", kSingleOrDouble, kLdr, run_ldr};
constexpr Schema kFastfoodSchema{"fastfood_multiply", kSingleOrDouble, kFastfood, run_fastfood};

}  // namespace

extern constinit const Family kFamily{
    {&kSteps, &kMultiply}, {&kKrylovSchema, &kTransposedSchema, &kLdrSchema, &kFastfoodSchema}};

}  // namespace structjit::ops::ldr
