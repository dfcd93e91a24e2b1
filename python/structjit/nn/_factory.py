"""Linear layers by name, with the keys that torch-structured's factory gives them."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from structjit.nn._butterfly import Butterfly
from structjit.nn._linear import ImplicitLinear, map_nested
from structjit.nn._monarch import BlockdiagLinear, MonarchLinear
from structjit.nn._structured import circulant_product

_KINDS = ("dense", "butterfly", "monarch", "blockdiag", "circulant")
_USUAL_BLOCKS = 4


def make_linear(
    kind: str, in_features: int, out_features: int, *, bias: bool = True, **options: Any
) -> nn.Module:
    """A layer from [..., in_features] to [..., out_features].

    Args:
        kind: "dense", "butterfly", "monarch", "blockdiag" or "circulant". The last is square.
        in_features: The size of the input's last axis.
        out_features: The size of the output's.
        bias: Whether to add one.
        options: For `MonarchLinear` and `BlockdiagLinear`, such as `nblocks`. The other kinds
            take none.
    """
    if options and kind in ("dense", "butterfly", "circulant"):
        raise TypeError(f"a {kind} layer has no option {', '.join(options)}")
    options.setdefault("nblocks", min(_USUAL_BLOCKS, in_features, out_features))
    match kind:
        case "dense":
            return nn.Linear(in_features, out_features, bias)
        case "butterfly":
            return _under("b", Butterfly(in_features, out_features, bias))
        case "monarch":
            return _under("m", MonarchLinear(in_features, out_features, bias, **options))
        case "blockdiag":
            return _under("bd", BlockdiagLinear(in_features, out_features, bias, **options))
        case "circulant":
            return _CirculantLinear(in_features, out_features, bias)
    raise ValueError(f"kind is {kind!r}, but must be one of {', '.join(map(repr, _KINDS))}")


def _under(key: str, layer: nn.Module) -> nn.Module:
    return _Keyed(OrderedDict({key: layer}))


class _Keyed(nn.Sequential, ImplicitLinear):
    """One layer, whose keys get a prefix."""

    @property
    def in_features(self) -> Any:
        return self[0].in_features

    @property
    def out_features(self) -> Any:
        return self[0].out_features

    @property
    def bias(self) -> Any:
        return self[0].bias

    def _weights(self) -> list[Tensor]:
        layer: Any = self[0]
        return list(layer._weights())


class _CirculantLinear(ImplicitLinear):
    def __init__(self, in_features: int, out_features: int, bias: bool) -> None:
        super().__init__()
        if in_features != out_features or in_features < 1:
            raise ValueError(
                f"the sizes are {in_features} and {out_features}, but those of a circulant layer"
                " must be equal and positive"
            )
        self.col = nn.Parameter(torch.randn(in_features) * in_features**-0.5)
        self.bias = nn.Parameter(torch.zeros(in_features)) if bias else None

    @property
    def in_features(self) -> int:
        return self.col.shape[0]

    out_features = in_features

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return map_nested(self.forward, x)
        product = circulant_product(self.col, x)
        return product if self.bias is None else product + self.bias

    def _weights(self) -> list[Tensor]:
        return [self.col]
