"""The scan with a user's operator."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._places import place_of, type_name
from structjit._promotion import kind_of
from structjit._schema import Arrays, Batch, Options, wants_capture
from structjit._user.function import Bound, Function, UserFunction, beside, bind_text
from structjit._user.tracing import bind, result_term, run_traced

_MOST_VALUES = 4


@overload
def associative_scan(
    combine: Function, xs: ArrayT, *, axis: int = ..., reverse: bool = ...
) -> ArrayT: ...
@overload
def associative_scan(
    combine: Function,
    xs: tuple[ArrayT, ...] | list[ArrayT],
    *,
    axis: int = ...,
    reverse: bool = ...,
) -> tuple[ArrayT, ...]: ...
def associative_scan(combine: Function, xs: Any, *, axis: int = -1, reverse: bool = False) -> Any:
    """Computes y[0] = x[0] and y[t] = combine(y[t-1], x[t]) along one axis, in any grouping.

    In PyTorch it has first derivatives, in `xs` and in the tensors that `combine` captures.

    Args:
        combine: An associative function of two elements, the earlier first, which need not commute.
            An element is a number, or a tuple of them if `xs` is one. It is traced, and may read
            numbers and elements of arrays. Or it is a `UserFunction` of `a` and `b`.
        xs: An array, or a tuple of up to four with one shape and one real type. 16-bit types are
            computed in float32.
        axis: The axis to scan. Every other is a batch.
        reverse: Run from the last step to the first: y[t] = combine(y[t+1], x[t]).

    Returns:
        An array like `xs`, or a tuple of them.
    """
    is_tuple = isinstance(xs, (tuple, list))
    values = tuple(xs) if is_tuple else (xs,)
    count = len(values)
    if not 1 <= count <= _MOST_VALUES:
        raise ValueError(f"xs has {count} arrays, but must have from 1 to {_MOST_VALUES}")
    for value in values:
        place_of(value, what := "an item of xs" if is_tuple else "xs")
        if kind_of(value.dtype) != "f":
            raise TypeError(f"{what} holds {type_name(value.dtype)}, but must hold reals")
    first = values[0]
    if isinstance(combine, UserFunction):
        bound = bind_text("combine", combine)
    elif is_tuple and callable(combine):
        bound = _trace_on_tuples(combine, count, first)
    else:
        bound = bind("combine", combine, (("a", "real"), ("b", "real")), "real", first)
    results = _SCAN.call(
        *values,
        *(None,) * (_MOST_VALUES - count),
        *beside("combine", bound, first).inputs(),
        axis=operator.index(axis),
        reverse=bool(reverse),
        with_y1=count > 1,
        with_y2=count > 2,
        with_y3=count > 3,
        **bound.options("combine"),
    )
    return tuple(results[:count]) if is_tuple else results[0]


def _trace_on_tuples(combine: Any, count: int, like: Array) -> Bound:
    """To the library a tuple of one is a number."""
    subscripts = [f"[{number}]" for number in range(count)] if count > 1 else [""]
    signature = [(name + subscript, "real") for name in "ab" for subscript in subscripts]
    trace, result = run_traced("combine", _on_flat_arguments(combine, count), signature, like)
    if not isinstance(result, (tuple, list)) or len(result) != count:
        found = f"{len(result)} values" if isinstance(result, (tuple, list)) else "no tuple"
        raise TypeError(f"combine returns {found}, but xs is a tuple of {count}")
    texts = ", ".join([result_term(trace, value, "real").text for value in result])
    return trace.finish("{" + texts + "}" if count > 1 else texts)


def _on_flat_arguments(combine: Any, count: int) -> Any:
    return lambda *numbers: combine(numbers[:count], numbers[count:])


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    return tuple(
        [None if x is None else framework.empty_like(inputs[0]) for x in inputs[:_MOST_VALUES]]
    )


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    first, captures = inputs[_MOST_VALUES], inputs[2 * _MOST_VALUES :]
    grads = [
        framework.empty_like(first) if options[f"with_grad_x{number}"] else None
        for number in range(_MOST_VALUES)
    ]
    grads += [
        framework.empty(like, like.shape) if wants_capture(options, number) else None
        for number, like in enumerate(captures)
    ]
    return tuple(grads)


def _autocast(dtype: Any, *inputs: Array) -> Arrays:
    """Nothing is cast down. Values of mixed types, as autocast makes them, become float32."""
    xs = [x for x in inputs[:_MOST_VALUES] if x is not None]
    if all(x.dtype == xs[0].dtype for x in xs):
        return inputs
    return *[x.float() if x.dtype.itemsize == 2 else x for x in xs], *inputs[len(xs) :]


def _has_axis(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
    """A wrong axis must not reach that of the examples."""
    return bool(-len(shapes["x0"]) <= options["axis"] < len(shapes["x0"]))


_SCAN = Operation(
    "associative_scan",
    _results,
    autocast=_autocast,
    gradients=_gradients,
    batch=Batch("x0 x1 x2 x3 y0 y1 y2 y3", applies=_has_axis),
    # One operation for each value of each step, since the function's own are not known.
    flops=lambda options, tensors: sum(
        tensors[name].numel() for name in ("x0", "x1", "x2", "x3") if name in tensors
    ),
)
