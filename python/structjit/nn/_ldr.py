"""Layers of low displacement rank, with torch-structured's arguments and state_dict keys.

Each computes y = sum over i of Kr(A, G[i]) @ Kr(B, H[i]).T @ x + b, for its own A and B.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from structjit._ldr import Displacement, ldr_multiply, shifts
from structjit.nn._linear import cast
from structjit.nn._structured import (
    Circulant,
    FastFood,
    Layer,
    LowRank,
    Unconstrained,
    check_count,
    parameter,
)


class _Displaced(LowRank):
    def _multiply(
        self, x: Tensor, a: Displacement, b: Displacement, reverse: bool = False
    ) -> Tensor:
        g, h, bias = self.G, self.H, self.b
        if x.dtype is not g.dtype:
            dtype = torch.promote_types(x.dtype, g.dtype)
            x, g, h, bias = (cast(tensor, dtype) for tensor in (x, g, h, bias))
            a, b = (Displacement(*(cast(part, dtype) for part in parts)) for parts in (a, b))
        return ldr_multiply(x, g, h, a, b, bias, reverse)


class ToeplitzLike(_Displaced):
    """A and B both shift down by one place."""

    class_type, abbrev = "toeplitz", "t"
    corner = False

    def _map(self, x: Tensor) -> Tensor:
        return self._multiply(x, *shifts(self.corner))


class ToeplitzLikeC(ToeplitzLike):
    """A is the cyclic shift, and B the one that negates what wraps round."""

    class_type, abbrev = "toeplitz_corner", "tc"
    corner = True


class HankelLike(_Displaced):
    """The product of `ToeplitzLikeC`, reversed before the bias is added."""

    class_type, abbrev = "hankel", "h"

    def _map(self, x: Tensor) -> Tensor:
        return self._multiply(x, *shifts(True), reverse=True)


class VandermondeLike(_Displaced):
    """A is the diagonal matrix of `diag`, and B shifts down by one place."""

    class_type, abbrev = "vandermonde", "v"

    def __init__(self, layer_size: int, r: int = 1, *, bias: bool = True) -> None:
        super().__init__(layer_size, r, bias=bias)
        self.diag = parameter(layer_size)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.uniform_(self.diag, -0.7, 0.7)

    def _weights(self) -> list[Tensor]:
        return [*super()._weights(), self.diag]

    def _map(self, x: Tensor) -> Tensor:
        return self._multiply(x, Displacement(diag=self.diag), Displacement())


class _LearnedOperators(_Displaced):
    """Its parameters are named PART_A and PART_B. Both operators start as the shift."""

    _bands: ClassVar[tuple[str, ...]]
    #: The name and the shape of an operator's corners, if it has any. They are never tied.
    _corners: ClassVar[Mapping[str, tuple[int, ...]]] = {}

    def __init__(
        self,
        tie_operators: bool = False,
        corner: bool = False,
        *,
        layer_size: int,
        r: int = 1,
        bias: bool = True,
    ) -> None:
        """With `tie_operators`, B's bands are A's. `corner` needs a class that has corners."""
        if corner and not self._corners:
            raise ValueError(f"corner is true, but only {type(self).__name__}C has corners")
        super().__init__(layer_size, r, bias=bias)
        self.tie_operators = tie_operators
        for side in "AB":
            for band in self._bands:
                tied = tie_operators and side == "B"
                length = layer_size if band == "diag" else layer_size - 1
                own = self._part(band, "A") if tied else parameter(length)
                setattr(self, f"{band}_{side}", own)
        for name, shape in self._corners.items():
            for side in "AB":
                setattr(self, f"{name}_{side}", parameter(*shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name in (*self._bands, *self._corners):
            for side in "AB":
                nn.init.constant_(self._part(name, side), 1 if name == "subd" else 0)

    def _map(self, x: Tensor) -> Tensor:
        return self._multiply(x, self._operator("A"), self._operator("B"))

    def _weights(self) -> list[Tensor]:
        names = *self._bands, *self._corners
        return super()._weights() + [self._part(name, side) for name in names for side in "AB"]

    def _part(self, name: str, side: str) -> Tensor:
        part: Tensor = getattr(self, f"{name}_{side}")
        return part

    def _operator(self, side: str) -> Displacement:
        return Displacement(*(self._part(band, side) for band in self._bands))  # type: ignore[arg-type]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # torch-structured never trains its corners, and does not save them all.
        if (subdiag := state_dict.get(f"{prefix}subd_A")) is not None:
            for name, shape in self._corners.items():
                for side in "AB":
                    state_dict.setdefault(f"{prefix}{name}_{side}", subdiag.new_zeros(shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)


class LDRSubdiagonal(_LearnedOperators):
    """A and B have the learned subdiagonals `subd_A` and `subd_B`. It takes O(n log(n)**2) time."""

    class_type, abbrev = "subdiagonal", "sd"
    _bands = ("subd",)


class LDRSubdiagonalC(LDRSubdiagonal):
    """Also learns the top right corners `corner_A` and `corner_B`. It takes O(n**2) time."""

    class_type, abbrev = "subdiagonal_corner", "sdc"
    _corners: ClassVar = {"corner": ()}

    def _operator(self, side: str) -> Displacement:
        return Displacement(self._part("subd", side), top_right=self._part("corner", side))


class LDRTridiagonal(_LearnedOperators):
    """A and B have the learned bands `subd_*`, `diag_*` and `supd_*`. It takes O(n**2) time."""

    class_type, abbrev = "tridiagonal", "td"
    _bands = ("subd", "diag", "supd")


class LDRTridiagonalC(LDRTridiagonal):
    """Also learns `corners_A` and `corners_B`: the top right entry, and then the bottom left."""

    class_type, abbrev = "tridiagonal_corner", "tdc"
    _corners: ClassVar = {"corners": (2,)}

    def _operator(self, side: str) -> Displacement:
        subdiag, diag, superdiag = (self._part(band, side) for band in self._bands)
        top_right, bottom_left = self._part("corners", side).unbind()
        return Displacement(subdiag, diag, superdiag, top_right, bottom_left)


CLASSES: dict[str, type[Layer]] = {
    name: layer
    for layer in (
        Unconstrained,
        Circulant,
        FastFood,
        LowRank,
        ToeplitzLike,
        ToeplitzLikeC,
        HankelLike,
        VandermondeLike,
        LDRSubdiagonal,
        LDRSubdiagonalC,
        LDRTridiagonal,
        LDRTridiagonalC,
    )
    for name in (layer.class_type, layer.abbrev)
}

#: The options that only some layers have, and the class that has each.
_OWNERS = {
    "hidden_size": Unconstrained,
    "r": LowRank,
    "tie_operators": _LearnedOperators,
    "corner": _LearnedOperators,
}


def StructuredLinear(class_type: str, **options: Any) -> Layer:
    """Makes a layer from its `class_type` or its `abbrev`: "toeplitz" or "t", for example.

    Options that belong to other layers are passed over, so that one set serves them all.
    """
    if class_type not in CLASSES:
        raise ValueError(f"class_type is {class_type!r}, but must be one of {', '.join(CLASSES)}")
    layer = CLASSES[class_type]
    return layer(**{k: v for k, v in options.items() if issubclass(layer, _OWNERS.get(k, Layer))})


class LDR(nn.Module):
    """Maps [in_channels, batch, n] to [out_channels, batch, n], with a matrix for each pair.

    Args:
        displacement: The matrices' class: "toeplitz", "toeplitz_corner" or "subdiagonal", or "t",
            "tc" or "sd".
    """

    def __init__(
        self,
        displacement: str,
        in_channels: int,
        out_channels: int,
        rank: int,
        layer_size: int,
        bias: bool = True,
    ) -> None:
        super().__init__()
        kind = CLASSES.get(displacement)
        if kind not in (ToeplitzLike, ToeplitzLikeC, LDRSubdiagonal):
            raise ValueError(
                f"displacement is {displacement!r}, but must be toeplitz, toeplitz_corner or"
                " subdiagonal, or t, tc or sd"
            )
        shape = in_channels, out_channels, rank, layer_size
        for name, count in zip(
            ("in_channels", "out_channels", "rank", "layer_size"), shape, strict=True
        ):
            check_count(name, count)
        self.displacement, self.corner = displacement, kind is ToeplitzLikeC
        self.in_channels, self.out_channels, self.r, self.n = shape
        self.G, self.H = parameter(*shape), parameter(*shape)
        self.bias = parameter(out_channels, 1, layer_size) if bias else None
        self.subd_A, self.subd_B = (
            parameter(in_channels, out_channels, layer_size - 1) if kind is LDRSubdiagonal else None
            for _ in range(2)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for factor in (self.G, self.H):
            nn.init.normal_(factor, std=0.01)
        for tensor, value in ((self.bias, 0), (self.subd_A, 1), (self.subd_B, 1)):
            if tensor is not None:
                nn.init.constant_(tensor, value)

    def name(self) -> str:
        return f"{self.in_channels}{self.out_channels}{self.displacement}{self.r}"

    def loss(self) -> Tensor:
        """An L1 penalty on G and H, to add to the training loss."""
        return 1e-4 * (self.G.abs().sum() + self.H.abs().sum())

    def extra_repr(self) -> str:
        return f"{self.displacement!r}, {self.in_channels}, {self.out_channels}, {self.r}, {self.n}"

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3 or (x.shape[0], x.shape[2]) != (self.in_channels, self.n):
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but needs ({self.in_channels}, batch, {self.n})"
            )
        # Each is unbound once, since every index into it would get a gradient of its full size.
        inputs = x.unbind()
        g, h = (factor.flatten(0, 1).unbind() for factor in (self.G, self.H))
        products = [
            ldr_multiply(inputs[pair // self.out_channels], g[pair], h[pair], a, b)
            for pair, (a, b) in enumerate(self._operators())
        ]
        y: Tensor = torch.stack(products).unflatten(0, self.G.shape[:2]).sum(0)
        return y if self.bias is None else y + self.bias

    def _operators(self) -> list[tuple[Displacement, Displacement]]:
        if self.subd_A is None or self.subd_B is None:
            return [shifts(self.corner)] * (self.in_channels * self.out_channels)
        pairs = zip(self.subd_A.flatten(0, 1), self.subd_B.flatten(0, 1), strict=True)
        return [(Displacement(a), Displacement(b)) for a, b in pairs]
