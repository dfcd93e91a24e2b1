"""PyTorch layers.

Importing this also registers `torch.ops.structjit`, which loading an exported program needs.
"""

import structjit._torch  # noqa: F401
from structjit.nn._butterfly import Butterfly, ButterflyBase4, ButterflyBmm, ButterflyUnitary
from structjit.nn._combine import (
    butterfly_kronecker,
    butterfly_product,
    diagonal_butterfly,
    flip_increasing_stride,
)
from structjit.nn._permutation import FixedPermutation, perm2butterfly
from structjit.nn._sparse import SparseLinear, SparseMatmul

__all__ = [
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "FixedPermutation",
    "SparseLinear",
    "SparseMatmul",
    "butterfly_kronecker",
    "butterfly_product",
    "diagonal_butterfly",
    "flip_increasing_stride",
    "perm2butterfly",
]
