"""Recursive filters, with the calls of `scipy.signal`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from structjit._arrays import Array, ArrayT, Framework
from structjit._iir_derivatives import Derivatives
from structjit._operation import Operation
from structjit._places import move, namespace_of, place_of
from structjit._promotion import as_type, integer, kind_of
from structjit._schema import Arrays, Batch, Linear, Options, Tensors

#: Those that the kernels take, if none merge.
_MOST_BATCH_AXES = 4


@overload
def lfilter(b: Any, a: Any, x: ArrayT, axis: int = ..., zi: None = ...) -> ArrayT: ...
@overload
def lfilter(b: Any, a: Any, x: ArrayT, axis: int, zi: ArrayT) -> tuple[ArrayT, ArrayT]: ...
@overload
def lfilter(b: Any, a: Any, x: ArrayT, axis: int = ..., *, zi: ArrayT) -> tuple[ArrayT, ArrayT]: ...
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Solves a[0] y[t] + a[1] y[t-1] + ... = b[0] x[t] + b[1] x[t-1] + ..., as SciPy's does.

    It computes in float32 if that holds every argument, and otherwise in float64. Lists and NumPy
    arrays are brought to the device of `x`. In PyTorch it has every derivative.

    Args:
        b: [..., up to 33]. Any leading axes broadcast against the shape of `x` without `axis`,
            which gives each channel its own filter.
        a: Likewise. For a narrow filter of more than a few poles, `sosfilt` is far more accurate.
        x: The signals, which must be real.
        axis: The axis of time.
        zi: The delays before the first step. It broadcasts to the shape of `x` with the filter's
            order along `axis`.

    Returns:
        y, with the shape of `x`; or (y, zf) if `zi` is given.
    """
    axis = integer("axis", axis)
    x, b, a, zi = _promoted(x=x, b=b, a=a, zi=zi)
    b, a = (own[None] if own.ndim == 0 else own for own in (b, a))
    if zi is not None:
        zi = _broadcast(zi, x, axis, b, a)
    y, zf = _LFILTER.call(x, b, a, zi, axis=axis, with_final_state=zi is not None)
    return y if zi is None else (y, zf)


@overload
def sosfilt(sos: Any, x: ArrayT, axis: int = ..., zi: None = ...) -> ArrayT: ...
@overload
def sosfilt(sos: Any, x: ArrayT, axis: int, zi: ArrayT) -> tuple[ArrayT, ArrayT]: ...
@overload
def sosfilt(sos: Any, x: ArrayT, axis: int = ..., *, zi: ArrayT) -> tuple[ArrayT, ArrayT]: ...
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filters with second-order sections in series, as SciPy's does.

    Types, devices and gradients are as for `lfilter`.

    Args:
        sos: [..., up to 64 sections, 6]. A row is b0, b1, b2, a0, a1, a2. Any leading axes
            broadcast against the shape of `x` without `axis`.
        x: The signals, which must be real.
        axis: The axis of time.
        zi: The delays before the first step. It broadcasts to [sections, the shape of `x` with 2
            along `axis`].

    Returns:
        y, with the shape of `x`; or (y, zf) if `zi` is given.
    """
    axis = integer("axis", axis)
    x, sos, zi = _promoted(x=x, sos=sos, zi=zi)
    if sos.ndim == 1:
        sos = sos[None]
    if zi is not None:
        zi = _broadcast(zi, x, axis, sos)
    y, zf = _SOSFILT.call(x, sos, zi, axis=axis, with_final_state=zi is not None)
    return y if zi is None else (y, zf)


def _promoted(**given: Any) -> list[Array]:
    """SciPy's rule. Rounding a float64 design to the data's type could make it unstable."""
    arrays = {}
    for name, value in given.items():
        if value is None and name == "zi":
            continue
        array = np.asarray(value) if namespace_of(value) is np else value
        if kind_of(array.dtype) not in "fiub":
            raise TypeError(f"{name} is {array.dtype}, but the filters take only real numbers")
        arrays[name] = array
    needs_double = False
    for array in arrays.values():
        needs_double |= array.dtype.itemsize > (4 if kind_of(array.dtype) == "f" else 2)
    for name, array in arrays.items():
        arrays[name] = as_type(array, "float64" if needs_double else "float32")
        if namespace_of(array) is np and namespace_of(given["x"]) is not np:
            arrays[name] = move(arrays[name], place_of(given["x"]))
    return [arrays.get(name) for name in given]


def _state_shape(x: Array, axis: int, *coefficients: Array) -> tuple[int, ...]:
    """Given `sos`, or `b` and `a`. The library explains wrong shapes, so this takes any."""
    if len(coefficients) == 1:
        sections, order = coefficients[0].shape[-2:-1], 2
    else:
        sections, order = (), max(1, *(math.prod(own.shape[-1:]) for own in coefficients)) - 1
    return *sections, *(order if axis in (i, i - x.ndim) else own for i, own in enumerate(x.shape))


def _broadcast(zi: Array, x: Array, axis: int, *coefficients: Array) -> Array:
    """It must have every axis, or sections could pass for channels."""
    if not -x.ndim <= axis < x.ndim:
        return zi  # The library names the axis.
    shape = _state_shape(x, axis, *coefficients)
    if zi.ndim != len(shape) or any(
        own not in (1, full) for own, full in zip(zi.shape, shape, strict=True)
    ):
        needed = "the shape of x with the filter's order"
        if len(coefficients) == 1:
            needed = "the sections, and then the shape of x with 2"
        raise ValueError(
            f"zi has shape {list(zi.shape)}, but needs {list(shape)}: {needed} along axis {axis}."
            " An extent of 1 broadcasts"
        )
    return namespace_of(zi).broadcast_to(zi, shape)


def _results(framework: Framework, options: Options, x: Array, *others: Array) -> Arrays:
    final = None
    if options["with_final_state"]:
        final = framework.empty(x, _state_shape(x, options["axis"], *others[:-1]))
    return framework.empty_like(x), final


def _operation(name: str, *coefficients: str) -> Operation:
    def gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
        grad_y, _, _, *others = inputs
        return framework.empty_like(grad_y), *(
            framework.empty(own, own.shape) if options[f"with_grad_{own_name}"] else None
            for own_name, own in zip((*coefficients, "initial"), others, strict=True)
        )

    def flops(options: Options, tensors: Tensors) -> float:
        if name == "sosfilt":
            terms = 5 * tensors["sos"].shape[-2]
        else:
            terms = tensors["b"].shape[-1] + tensors["a"].shape[-1] - 1
        return 2.0 * math.prod(tensors["y"].shape) * int(terms)

    def has_room(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
        """For a first axis of examples, which no wrong argument may reach."""
        rank = len(shapes.get("x") or shapes.get("grad_y", ()))
        if name == "sosfilt":
            # Its states start with the sections.
            has_state = options.get("with_final_state") or {"initial", "grad_final_state"} & {
                *shapes
            }
            fits = len(shapes["sos"]) <= rank + 1 and not has_state
        else:
            fits = max(len(shapes["b"]), len(shapes["a"])) <= rank
        return fits and -rank <= options["axis"] < rank <= _MOST_BATCH_AXES

    derivatives = Derivatives(
        lambda *inputs, **options: operation.call(*inputs, **options),
        lambda *inputs, **options: _LFILTER.call(*inputs, **options),
        is_sos=name == "sosfilt",
    )
    every_input = " ".join(("x", *coefficients, "initial"))
    operation: Operation = Operation(
        name,
        _results,
        gradients=gradients,
        linear=Linear(rules={every_input: derivatives.tangent}, backward=derivatives.backward),
        batch=Batch("x initial y final_state", applies=has_room, takes_zeros=False),
        flops=flops,
    )
    return operation


_LFILTER: Operation = _operation("lfilter", "b", "a")
_SOSFILT = _operation("sosfilt", "sos")
