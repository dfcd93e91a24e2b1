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
from structjit.nn._compress.model import compress
from structjit.nn._factory import make_linear
from structjit.nn._hyena import HyenaFilter
from structjit.nn._ldr import (
    LDR,
    HankelLike,
    LDRSubdiagonal,
    LDRSubdiagonalC,
    LDRTridiagonal,
    LDRTridiagonalC,
    StructuredLinear,
    ToeplitzLike,
    ToeplitzLikeC,
    VandermondeLike,
)
from structjit.nn._lru import LRU
from structjit.nn._monarch import BlockdiagLinear, MonarchLinear
from structjit.nn._patterns import BlockdiagSparsityConfig, butterfly_factor_to_matrix
from structjit.nn._permutation import FixedPermutation, perm2butterfly
from structjit.nn._sparse import SparseLinear, SparseMatmul
from structjit.nn._structured import Circulant, FastFood, LowRank, Unconstrained

__all__ = [
    "LDR",
    "LRU",
    "BlockdiagLinear",
    "BlockdiagSparsityConfig",
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "Circulant",
    "FastFood",
    "FixedPermutation",
    "HankelLike",
    "HyenaFilter",
    "LDRSubdiagonal",
    "LDRSubdiagonalC",
    "LDRTridiagonal",
    "LDRTridiagonalC",
    "LowRank",
    "MonarchLinear",
    "SparseLinear",
    "SparseMatmul",
    "StructuredLinear",
    "ToeplitzLike",
    "ToeplitzLikeC",
    "Unconstrained",
    "VandermondeLike",
    "butterfly_factor_to_matrix",
    "butterfly_kronecker",
    "butterfly_product",
    "compress",
    "diagonal_butterfly",
    "flip_increasing_stride",
    "make_linear",
    "perm2butterfly",
]
