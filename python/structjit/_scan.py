"""The linear recurrence."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._attention.arguments import int32_array
from structjit._causal_conv import sequences_in
from structjit._flops import multiply_adds
from structjit._operation import Operation
from structjit._places import namespace_of
from structjit._promotion import as_operand, of_one_kind
from structjit._schema import Arrays, Batch, Linear, Options
from structjit._splits import other_axes

#: The kernels take time, and four batch axes that do not merge.
_MOST_MERGED_AXES = 5


@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    offsets: ArrayT | None = ...,
    log_coefficients: bool = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    offsets: ArrayT | None = ...,
    log_coefficients: bool = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    offsets: ArrayT | None = ...,
    log_coefficients: bool = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = False,
    axis: int = -1,
    initial: ArrayT | complex | None = None,
    offsets: ArrayT | None = None,
    log_coefficients: bool = False,
    return_final: bool = False,
) -> Any:
    """Computes y[t] = c[t] * y[t-1] + x[t] along one axis. Every other axis is a batch.

    In PyTorch it has every derivative, in `x`, `c` and `initial`. Autocast casts nothing down:
    the result has the type of `x`, and a 16-bit `c` or `initial` of another type becomes float32.

    Args:
        x: The data: float16, bfloat16, float32, float64, complex64 or complex128.
        c: A number, or coefficients that broadcast against `x`. They have its type, or float32
            beside 16-bit data. Use that for slow decays, since bfloat16 rounds 0.999 to 1. If one
            of `x`, `c` and `initial` is complex, all become so.
        reverse: Run from the last step to the first: y[t] = c[t] * y[t+1] + x[t].
        axis: The axis of time.
        initial: The state before the first step, in a type that `c` could have. It broadcasts
            against the shape of `x` without `axis`. Without it, the first step's `c` is not used.
        offsets: [sequences + 1] integers, which cut `axis` into sequences, alike in every row.
            The states then have a first axis of sequences. Steps in no sequence get 0.
        log_coefficients: `c` holds natural logarithms. Negative infinity resets the state.
        return_final: Also return the state after the last step.

    Returns:
        y, with the shape and type of `x`; or (y, final) with `return_final`. The final state has
        the type of `initial` if that is given, so that a float32 state can be carried along.
    """
    axis = operator.index(axis)
    data: Array = x
    if initial is not None or getattr(c, "dtype", None) is not getattr(x, "dtype", x):
        data, c, initial = of_one_kind(x, as_operand(c, x), as_operand(initial, x))
    if offsets is not None:
        offsets = int32_array("offsets", offsets, data)
    if getattr(x, "ndim", 0) + (offsets is not None) > _MOST_MERGED_AXES:
        c, initial = _spread(axis, data, c, initial, offsets)
    y, final = _SCAN.call(
        data,
        c,
        initial,
        offsets,
        reverse=bool(reverse),
        axis=axis,
        log_coefficients=bool(log_coefficients),
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def _state_shape(data: Array, axis: int, offsets: Array) -> list[int]:
    rows = [extent for i, extent in enumerate(data.shape) if axis not in (i, i - data.ndim)]
    return rows if offsets is None else [sequences_in(data, offsets), *rows]


def _spread(axis: int, x: Array, c: Array, initial: Array, offsets: Array) -> Arrays:
    """Views that broadcast no further, so that the library can merge the axes of their copies."""

    def spread(array: Array, shape: Sequence[int]) -> Array:
        own = getattr(array, "shape", None)
        # The library explains what is wrong with any other.
        if own is None or len(own) > len(shape):
            return array
        fits = all(a in (1, b) for a, b in zip(reversed(own), reversed(shape), strict=False))
        return namespace_of(array).broadcast_to(array, tuple(shape)) if fits else array

    return spread(c, x.shape), spread(initial, _state_shape(x, axis, offsets))


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    x, _, initial, offsets = inputs
    final = None
    if options["with_final_state"]:
        shape = _state_shape(x, options["axis"], offsets)
        final = framework.empty(x if initial is None else initial, shape)
    return framework.empty_like(x), final


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    """`initial` gets one for each sequence, which autograd sums."""
    grad_y, _, c, initial, offsets, y = inputs
    state_shape = _state_shape(grad_y, options["axis"], offsets)
    return (
        framework.empty_like(grad_y if y is None else y),
        framework.empty_like(c) if options["with_grad_c"] else None,
        framework.empty(initial, state_shape) if options["with_grad_initial"] else None,
    )


def _autocast(dtype: Any, x: Array, c: Array, initial: Array, offsets: Array) -> Arrays:
    def widen(tensor: Array) -> Array:
        mismatched = tensor is not None and tensor.dtype != x.dtype and tensor.dtype.itemsize == 2
        return tensor.float() if mismatched else tensor

    return x, widen(c), widen(initial), offsets


class _Steps:
    """Moves values between neighbouring steps, in the order that they are taken."""

    def __init__(self, options: Options, data: Array) -> None:
        self._axis, self._reverse = options["axis"] % data.ndim, bool(options["reverse"])
        self._shape, self._count = data.shape, max(data.shape[self._axis] - 1, 0)
        self._state_shape = _state_shape(data, self._axis, None)

    def first(self, values: Array) -> Array:
        return values.expand(self._shape).select(self._axis, -1 if self._reverse else 0)

    def all_but(self, values: Array, *, first: bool) -> Array:
        return values.expand(self._shape).narrow(
            self._axis, int(first != self._reverse), self._count
        )

    def joined(self, state: Array, others: Array, *, first: bool) -> Array:
        """`state` is the first step or the last. None stands for zeros."""
        import torch

        own = others.new_zeros(()) if state is None else state.to(others.dtype)
        parts = [own.expand(self._state_shape).unsqueeze(self._axis), others]
        return torch.cat(parts if first != self._reverse else parts[::-1], self._axis)

    def carried(self, factors: Array, y: Array, initial: Array) -> Array:
        """Each step's factor times the state before it. With no `initial`, the first is unread."""
        later = self.all_but(factors, first=True) * self.all_but(y, first=False)
        return self.joined(
            None if initial is None else self.first(factors) * initial, later, first=True
        )

    def next_gains(self, gains: Array) -> Array:
        """Those of the step after, and 1 at the last."""
        return self.joined(gains.new_ones(()), self.all_but(gains, first=True), first=False)

    def grad_initial(self, grad_x: Array, gains: Array, grad_final: Array) -> Array:
        return self.first(grad_x) * self.first(gains)


class _PackedSteps:
    """The same within each sequence. Operands are masked, since NaN would survive a product."""

    def __init__(self, options: Options, data: Array, offsets: Array) -> None:
        import torch

        self._axis, self._shape = options["axis"] % data.ndim, data.shape
        self._shift = -1 if options["reverse"] else 1
        self._state_shape = _state_shape(data, self._axis, offsets)
        length = data.shape[self._axis]
        edges = offsets.long().clamp(0, length)
        firsts, lasts = (edges[:-1], edges[1:] - 1)[:: self._shift]
        self._firsts = firsts.clamp(0, length - 1)
        self._is_empty = (edges[:-1] >= edges[1:]).view(-1, *[1] * (data.ndim - 1))
        steps = torch.arange(length, device=data.device)
        self._sequences = (torch.searchsorted(edges, steps, right=True) - 1).clamp(
            0, len(lasts) - 1
        )
        along = [-1 if axis == self._axis else 1 for axis in range(data.ndim)]
        self._is_used = ((steps >= edges[0]) & (steps < edges[-1])).view(along)
        self._is_first = (steps == firsts[self._sequences]).view(along)
        self._is_last = (steps == lasts[self._sequences]).view(along)

    def carried(self, factors: Array, y: Array, initial: Array) -> Array:
        before, is_read = y.roll(self._shift, self._axis), self._is_used
        if initial is None:
            is_read = is_read & ~self._is_first
        else:
            states = initial.expand(self._state_shape)[self._sequences].movedim(0, self._axis)
            before = states.where(self._is_first, before)
        return factors.where(is_read, 0) * before.where(is_read, 0)

    def next_gains(self, gains: Array) -> Array:
        return gains.expand(self._shape).roll(-self._shift, self._axis).where(~self._is_last, 1)

    def grad_initial(self, grad_x: Array, gains: Array, grad_final: Array) -> Array:
        def first(values: Array) -> Array:
            steps = values.expand(self._shape).movedim(self._axis, 0)
            return steps[self._firsts].where(~self._is_empty, 0)

        product = first(grad_x) * first(gains)
        return product if grad_final is None else grad_final.where(self._is_empty, product)


def _steps(options: Options, data: Array, offsets: Array) -> _Steps | _PackedSteps:
    return _Steps(options, data) if offsets is None else _PackedSteps(options, data, offsets)


def _tangent(options: Options, inputs: Arrays, tangents: Arrays) -> Arrays:
    """The same recurrence, whose data also has the change of each coefficient times its state."""
    (x, c, initial, offsets), (of_x, of_c, of_initial, _) = inputs, tangents
    data = x.new_zeros(x.shape) if of_x is None else of_x
    if of_c is not None and x.numel() > 0:
        change = of_c * c.exp() if options["log_coefficients"] else of_c
        y = _SCAN.call(*inputs, **options)[0]
        data = (data + _steps(options, x, offsets).carried(change, y, initial)).to(x.dtype)
    if initial is not None and of_initial is None:
        of_initial = initial.new_zeros(())
    results: Arrays = _SCAN.call(data, c, of_initial, offsets, **options)
    return results


def _backward(options: Options, *inputs: Array) -> Arrays:
    """The adjoint recurrence runs the other way, with the coefficient of the step after."""
    grad_y, grad_final, c, initial, offsets, y = inputs
    if grad_y.numel() == 0:
        zeros = grad_y.new_zeros(_state_shape(grad_y, options["axis"], offsets))
        return grad_y, 0 * c, zeros if grad_final is None else grad_final
    steps = _steps(options, grad_y, offsets)
    gains = (c.exp() if options["log_coefficients"] else c).conj()
    other_way = {
        "axis": options["axis"],
        "reverse": not options["reverse"],
        "with_final_state": False,
    }
    grad_x = _SCAN.call(grad_y, steps.next_gains(gains), grad_final, offsets, **other_way)[0]
    grad_c = grad_initial = None
    if y is not None:
        slopes = grad_x * gains if options["log_coefficients"] else grad_x
        terms = steps.carried(
            slopes.to(c.dtype), y.conj(), None if initial is None else initial.conj()
        )
        grad_c = terms.sum_to_size(c.shape).to(c.dtype)
    if initial is not None:
        grad_initial = steps.grad_initial(grad_x, gains, grad_final).to(initial.dtype)
    return grad_x, grad_c, grad_initial


def _has_room(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
    """For one more batch axis, which no wrong `axis` or shape may reach, and packed states lack."""
    rank = len(next(iter(shapes.values())))
    fits = len(shapes["c"]) <= rank and len(shapes.get("initial", ())) < rank
    return (
        fits and "offsets" not in shapes and -rank <= options["axis"] and rank < _MOST_MERGED_AXES
    )


_SCAN: Operation = Operation(
    "linear_recurrence",
    _results,
    autocast=_autocast,
    gradients=_gradients,
    batch=Batch(
        "x c initial y final_state",
        broadcasts={"c": 0, "initial": 1, "final_state": 1},
        applies=_has_room,
    ),
    split=other_axes("x c y", states="initial final_state", broadcasts=("c", "initial")),
    flops=lambda options, tensors: multiply_adds(tensors["y"].numel(), tensors["y"]),
    linear=Linear(rules={"x c initial": _tangent}, backward=_backward),
)
