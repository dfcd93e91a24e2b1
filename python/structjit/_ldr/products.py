"""Products with Krylov matrices. Kr(A, v) is the square matrix whose column k is A**k v."""

from typing import NamedTuple

from structjit._arrays import Array, ArrayT, wrong_kind
from structjit._ldr.operations import KRYLOV, LDR
from structjit._promotion import number


def krylov_multiply(subdiag: ArrayT, v: ArrayT, w: ArrayT) -> ArrayT:
    """Computes the sum over i of Kr(A, v[i]) @ w[..., i, :], in O(n log(n)**2) time.

    The arrays are float32 or float64. In PyTorch it is differentiable once, in all three, and
    autocast widens 16-bit tensors.

    Args:
        subdiag: [n - 1], for any n. A[k + 1, k] = subdiag[k], and the rest of A is zero.
        v: [r, n].
        w: [..., r, n]. The result is [..., n].
    """
    result: ArrayT = KRYLOV.call(v, w, _present(subdiag), 0.0, False)
    return result


def krylov_transpose_multiply(subdiag: ArrayT, v: ArrayT, u: ArrayT) -> ArrayT:
    """Computes Kr(A, v[i]).T @ u for each i: the adjoint of `krylov_multiply`.

    `u` is [..., n], and the result is [..., r, n].
    """
    result: ArrayT = KRYLOV.call(v, u, _present(subdiag), 0.0, True)
    return result


def toeplitz_krylov_multiply(v: ArrayT, w: ArrayT, f: float = 0.0) -> ArrayT:
    """As `krylov_multiply`, for a subdiagonal of ones and A[0, n - 1] = f, in O(n log(n)) time."""
    result: ArrayT = KRYLOV.call(v, w, None, number("f", f), False)
    return result


def toeplitz_krylov_transpose_multiply(v: ArrayT, u: ArrayT, f: float = 0.0) -> ArrayT:
    """The adjoint of `toeplitz_krylov_multiply`, with the shapes of `krylov_transpose_multiply`."""
    result: ArrayT = KRYLOV.call(v, u, None, number("f", f), True)
    return result


def _present(subdiag: Array) -> Array:
    """The operation would take None for a shift."""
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
    (*bands_a, corner_a), (*bands_b, corner_b) = a, b
    result: ArrayT = LDR.call(x, g, h, bias, *bands_a, *bands_b, corner_a, corner_b, reverse)
    return result
