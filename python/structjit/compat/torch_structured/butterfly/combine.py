"""The interface of `torch_structured.butterfly.combine`."""

from structjit.nn import (
    FixedPermutation,
    butterfly_kronecker,
    butterfly_product,
    diagonal_butterfly,
    flip_increasing_stride,
)
from structjit.special._members import BothAxes as TensorProduct

__all__ = [
    "TensorProduct",
    "butterfly_kronecker",
    "butterfly_product",
    "diagonal_butterfly",
    "flip_increasing_stride",
    "permutation_kronecker",
]


def permutation_kronecker(perm1: FixedPermutation, perm2: FixedPermutation) -> FixedPermutation:
    """For a flattened [n2, n1] input: `perm1` along its rows, and `perm2` down them."""
    across, down = perm1.permutation, perm2.permutation
    return FixedPermutation((down[:, None] * len(across) + across).flatten())
