"""The interface of `torch_structured.structured.layers`."""

from structjit.nn import (
    Circulant,
    FastFood,
    HankelLike,
    LDRSubdiagonal,
    LDRSubdiagonalC,
    LDRTridiagonal,
    LDRTridiagonalC,
    LowRank,
    StructuredLinear,
    ToeplitzLike,
    ToeplitzLikeC,
    Unconstrained,
    VandermondeLike,
)

__all__ = [
    "Circulant",
    "FastFood",
    "HankelLike",
    "LDRSubdiagonal",
    "LDRSubdiagonalC",
    "LDRTridiagonal",
    "LDRTridiagonalC",
    "LowRank",
    "StructuredLinear",
    "ToeplitzLike",
    "ToeplitzLikeC",
    "Unconstrained",
    "VandermondeLike",
]
