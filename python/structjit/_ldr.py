"""Matrices of low displacement rank. Kr(A, v) is the square matrix whose column k is A**k v."""

import math
from typing import NamedTuple

from structjit._arrays import Array, ArrayT, Framework, wrong_kind
from structjit._butterfly import HADAMARD
from structjit._flops import convolution, rows_of
from structjit._operation import Operation
from structjit._promotion import number
from structjit._schema import Batch, Join, Linear, Options, Tensors, autocast_up, like_input
from structjit._splits import leading_axes


def krylov_multiply(subdiag: ArrayT, v: ArrayT, w: ArrayT) -> ArrayT:
    """Computes the sum over i of Kr(A, v[i]) @ w[..., i, :], in O(n log(n)**2) time.

    The arrays are float32 or float64. In PyTorch it has a gradient in all three, and every
    derivative in `v` and `w`. Autocast widens 16-bit tensors.

    Args:
        subdiag: [n - 1], for any n. A[k + 1, k] = subdiag[k], and the rest of A is zero.
        v: [r, n].
        w: [..., r, n]. The result is [..., n].
    """
    result: ArrayT = _KRYLOV.call(v, w, _present(subdiag))
    return result


def krylov_transpose_multiply(subdiag: ArrayT, v: ArrayT, u: ArrayT) -> ArrayT:
    """Computes Kr(A, v[i]).T @ u for each i: the adjoint of `krylov_multiply`.

    `u` is [..., n], and the result is [..., r, n].
    """
    result: ArrayT = _TRANSPOSED.call(v, u, _present(subdiag))
    return result


def toeplitz_krylov_multiply(v: ArrayT, w: ArrayT, f: float = 0.0) -> ArrayT:
    """As `krylov_multiply`, for a subdiagonal of ones and A[0, n - 1] = f, in O(n log(n)) time."""
    result: ArrayT = _KRYLOV.call(v, w, a_corner=number("f", f))
    return result


def toeplitz_krylov_transpose_multiply(v: ArrayT, u: ArrayT, f: float = 0.0) -> ArrayT:
    """The adjoint of `toeplitz_krylov_multiply`, with the shapes of `krylov_transpose_multiply`."""
    result: ArrayT = _TRANSPOSED.call(v, u, a_corner=number("f", f))
    return result


def _present(subdiag: Array) -> Array:
    """The operation would take None for zeros."""
    if subdiag is None:
        raise wrong_kind("subdiag", subdiag, "an array")
    return subdiag


class Displacement(NamedTuple):
    """The matrix with these parts or, if there are none, the shift with this corner."""

    subdiag: Array | None = None
    diag: Array | None = None
    superdiag: Array | None = None
    top_right: Array | None = None
    bottom_left: Array | None = None
    corner: float = 0.0


def shifts(cyclic: bool) -> tuple[Displacement, Displacement]:
    """The two operators of a Toeplitz-like matrix."""
    return Displacement(corner=float(cyclic)), Displacement(corner=-float(cyclic))


def ldr_multiply(
    x: ArrayT,
    g: ArrayT,
    h: ArrayT,
    a: Displacement,
    b: Displacement,
    bias: ArrayT | None = None,
    reverse: bool = False,
) -> ArrayT:
    """Computes the sum over i of Kr(a, g[i]) @ Kr(b, h[i]).T @ x, perhaps reversed, plus bias."""
    result: ArrayT = _LDR.call(
        x,
        g,
        h,
        bias,
        *_bands(a),
        *_bands(b),
        reversed=reverse,
        a_corner=_shift(a),
        b_corner=_shift(b),
    )
    return result


def _bands(operator: Displacement) -> list[Array]:
    # PyTorch 2.6 cannot compile a slice of a NamedTuple.
    return list(operator)[:-1]


def _shift(operator: Displacement) -> float | None:
    return operator.corner if all(band is None for band in _bands(operator)) else None


def _product(framework: Framework, options: Options, v: Array, w: Array, *bands: Array) -> Array:
    return framework.empty(w, (*w.shape[:-2], *w.shape[-1:]))


def _lags(framework: Framework, options: Options, v: Array, u: Array, *bands: Array) -> Array:
    return framework.empty(u, (*u.shape[:-1], *v.shape[:1], *u.shape[-1:]))


def _krylov_flops(tensors: Tensors, operator: str, vectors: str, data: str) -> float:
    """`data` has one row for each product."""
    (rank, size), rows = tensors[vectors].shape, rows_of(tensors[data])
    bands = {name for name in tensors if name.startswith(f"{operator}_")}
    if bands - {f"{operator}_subdiag"}:
        return float(2 * rows * rank * size * size)
    levels = math.log2(max(size, 2)) if bands else 1
    return levels * convolution(2 * size, rows * (rank + 1), 2 * rank) / 2


def _ldr_flops(options: Options, tensors: Tensors) -> float:
    return _krylov_flops(tensors, "a", "g", "x") + _krylov_flops(tensors, "b", "h", "x")


def _fastfood_flops(options: Options, tensors: Tensors) -> float:
    """Two Hadamard transforms and three diagonals."""
    return float(tensors["y"].numel() * (2 * math.log2(tensors["y"].shape[-1]) + 3))


def _each_fastfood(join: Join, options: Options, tensors: Tensors) -> Tensors:
    """The examples share the Hadamard transforms, and PyTorch applies their diagonals."""
    x = tensors["x"]

    def line(name: str) -> Array:
        return tensors[name][(slice(None), *[None] * (x.ndim - 2))]

    def hadamard(rows: Array) -> Array:
        return join(HADAMARD, {}, {"x": rows})["y"]

    s, g, b, order = line("s"), line("g"), line("b"), line("permutation").long().expand(x.shape)
    mixed = hadamard(x * b).gather(-1, order)
    unscaled = hadamard(mixed * g)
    if "grad_y" not in tensors:
        return {"y": unscaled * s + line("bias") if "bias" in tensors else unscaled * s}
    grad = tensors["grad_y"]
    after_g = hadamard(grad * s)
    after_b = hadamard(x.new_zeros(x.shape).scatter(-1, order, after_g * g))
    return {
        "grad_x": after_b * b,
        "grad_s": unscaled * grad,
        "grad_g": after_g * mixed,
        "grad_b": after_b * x,
        "grad_bias": grad,
    }


_KRYLOV = Operation(
    "krylov_multiply",
    _product,
    autocast=autocast_up,
    batch=Batch("w y", applies=lambda options, shapes: len(shapes["w"]) > 1),
    split=leading_axes(w=2, y=1),
    flops=lambda options, tensors: _krylov_flops(tensors, "a", "v", "y"),
    linear=Linear(("v", "w")),
)
_TRANSPOSED = Operation(
    "krylov_transpose_multiply",
    _lags,
    autocast=autocast_up,
    batch=Batch("u y"),
    split=leading_axes(u=1, y=2),
    flops=lambda options, tensors: _krylov_flops(tensors, "a", "v", "u"),
    linear=Linear(("v", "u")),
)
_LDR = Operation(
    "ldr_multiply",
    like_input(),
    autocast=autocast_up,
    batch=Batch("x y"),
    split=leading_axes(x=1, y=1),
    flops=_ldr_flops,
    linear=Linear(("x", "g", "h"), "bias"),
)
FASTFOOD = Operation(
    "fastfood_multiply",
    like_input(),
    autocast=autocast_up,
    batch=Batch("x y", each=_each_fastfood),
    split=leading_axes(x=1, y=1),
    flops=_fastfood_flops,
    linear=Linear(("x", "s", "g", "b"), "bias"),
)
