"""The base of the block layers, which torch-structured's users also derive their own from."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from structjit.nn._linear import zero_padded

Initializer = Callable[[Tensor], object]


class PaddedLinear(nn.Module):
    """A linear layer whose matrix may be larger than its features, as `*_features_extended` say.

    A subclass supplies `forward_matmul` and `set_weights_from_dense_init`, and then calls
    `reset_parameters`.
    """

    bias: nn.Parameter | None
    in_features_extended: int
    out_features_extended: int

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        # A subclass may have them already.
        for side, size in (("in", in_features), ("out", out_features)):
            if not hasattr(self, name := f"{side}_features_extended"):
                setattr(self, name, size)
        # Before the weights, as in torch-structured, whose optimisers' checkpoints go by position.
        offsets = torch.zeros(out_features, device=device, dtype=dtype)
        self.register_parameter("bias", nn.Parameter(offsets) if bias else None)

    @property
    def saving(self) -> float:
        """The number of weights, over that of a dense layer."""
        return sum(w.numel() for w in self._weights()) / (self.in_features * self.out_features)

    def reset_parameters(self) -> None:
        self.set_weights_from_dense_init(lambda w: nn.init.kaiming_uniform_(w, math.sqrt(5)))
        self.reset_parameters_bias()

    def reset_parameters_bias(self) -> None:
        if self.bias is not None:
            nn.init.uniform_(self.bias, -(self.out_features**-0.5), self.out_features**-0.5)

    def set_weights_from_dense_init(self, dense_init_fn_: Initializer) -> None:
        """Makes the output vary as that of a dense weight which `dense_init_fn_` has filled."""
        raise NotImplementedError

    def forward_matmul(self, x: Tensor) -> Tensor:
        """The layer without its bias."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        y = self.forward_matmul(x)
        return y if self.bias is None else y + self.bias.to(y.dtype)

    def preprocess(self, x: Tensor) -> Tensor:
        """Pads the last axis with zeros, to `in_features_extended`."""
        missing = self.in_features_extended - x.shape[-1]
        return zero_padded(x, missing) if missing > 0 else x

    def postprocess(self, output: Tensor) -> Tensor:
        """Cuts the last axis to `out_features`."""
        return output[..., : self.out_features]

    def convert_to_dense_weight(self) -> Tensor:
        """[out_features, in_features]."""
        like = self._weights()[0]
        identity = torch.eye(self.in_features, dtype=like.dtype, device=like.device)
        return self.forward_matmul(identity).T

    def _weights(self) -> list[Tensor]:
        return [p for p in self.parameters() if p is not self.bias]
