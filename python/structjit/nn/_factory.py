"""Linear layers by name, with the keys that torch-structured's factory gives them."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from structjit._fft.convolution import circulant_multiply
from structjit.nn._butterfly import Butterfly
from structjit.nn._monarch import BlockdiagLinear, MonarchLinear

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
    return nn.Sequential(OrderedDict({key: layer}))


class _CirculantLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool) -> None:
        super().__init__()
        if in_features != out_features or in_features < 1:
            raise ValueError(
                f"the sizes are {in_features} and {out_features}, but those of a circulant layer"
                " must be equal and positive"
            )
        self.col = nn.Parameter(torch.randn(in_features) * in_features**-0.5)
        self.bias = nn.Parameter(torch.zeros(in_features)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = circulant_multiply(self.col, x)
        return product if self.bias is None else product + self.bias
