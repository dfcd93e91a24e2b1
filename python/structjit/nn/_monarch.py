"""Linear layers whose weight is block-diagonal, or a Monarch matrix."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from structjit._monarch import blockdiag_butterfly_multiply, blockdiag_multiply, project_to_monarch


class _BlockLinear(nn.Module):
    """Pads the input, and cuts the result, where the blocks do not divide the features."""

    bias: nn.Parameter | None

    def __init__(
        self, in_features: int, out_features: int, bias: bool, nblocks: int, **factory: Any
    ) -> None:
        super().__init__()
        sizes = {"in_features": in_features, "out_features": out_features, "nblocks": nblocks}
        for name, size in sizes.items():
            if size < 1:
                raise ValueError(f"{name} is {size}, but must be at least 1")
        self.in_features, self.out_features, self.nblocks = in_features, out_features, nblocks
        self._inputs, self._outputs = -(-in_features // nblocks), -(-out_features // nblocks)
        # Before the weights, as in torch-structured, whose optimisers' checkpoints go by position.
        offsets = nn.Parameter(torch.empty(out_features, **factory)) if bias else None
        self.register_parameter("bias", offsets)

    def _weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _mean_square(self) -> float:
        """Of the initial weights."""
        raise NotImplementedError

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        bound = math.sqrt(3 * self._mean_square())
        for weight in self._weights():
            nn.init.uniform_(weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -(self.out_features**-0.5), self.out_features**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self._apply_to(x, self.bias)

    def forward_matmul(self, x: Tensor) -> Tensor:
        """The layer without its bias."""
        return self._apply_to(x, None)

    def convert_to_dense_weight(self) -> Tensor:
        """[out_features, in_features]."""
        like = self._weights()[0]
        identity = torch.eye(self.in_features, dtype=like.dtype, device=like.device)
        return self.forward_matmul(identity).T

    @property
    def saving(self) -> float:
        """The number of weights, over that of a dense layer."""
        return sum(w.numel() for w in self._weights()) / (self.in_features * self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features},"
            f" bias={self.bias is not None}, nblocks={self.nblocks}"
        )

    def _apply_to(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise ValueError(
                f"x has shape {list(x.shape)}, but the layer takes {self.in_features} features"
            )
        if missing := self.nblocks * self._inputs - self.in_features:
            x = functional.pad(x, (0, missing))
        extra = self.nblocks * self._outputs - self.out_features
        if extra == 0:
            return self._multiply(x, bias)
        padded = None if bias is None else functional.pad(bias, (0, extra))
        return self._multiply(x, padded)[..., : self.out_features]


class BlockdiagLinear(_BlockLinear):
    """A linear layer of `nblocks` diagonal blocks, in `weight`.

    With `shuffle`, the input's features are first dealt out as in ShuffleNet.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        nblocks: int = 4,
        shuffle: bool = False,
    ) -> None:
        super().__init__(in_features, out_features, bias, nblocks, device=device, dtype=dtype)
        self.shuffle = shuffle
        shape = nblocks, self._outputs, self._inputs
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    def _weights(self) -> list[Tensor]:
        return [self.weight]

    def _mean_square(self) -> float:
        return 1 / (3 * self._inputs)

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.shuffle:
            x = x.reshape(*x.shape[:-1], self.nblocks, self._inputs).mT.flatten(-2)
        return blockdiag_multiply(x, self.weight, bias=bias)


class MonarchLinear(_BlockLinear):
    """A linear layer of two block-diagonal factors, `w1` and `w2`, that mix all the features."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        nblocks: int = 4,
    ) -> None:
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        super().__init__(in_features, out_features, bias, nblocks, **factory)
        self.w1 = nn.Parameter(torch.empty(nblocks, self._inputs, self._inputs, **factory))
        self.w2 = nn.Parameter(torch.empty(nblocks, self._outputs, self._inputs, **factory))
        self.reset_parameters()

    @classmethod
    def from_linear(cls, linear: nn.Linear, nblocks: int = 4) -> tuple["MonarchLinear", float]:
        """The layer nearest to `linear`, and the residual that `project_to_monarch` gives."""
        weight, bias = linear.weight.detach(), linear.bias
        outputs, inputs = weight.shape
        layer = cls(inputs, outputs, bias is not None, weight.device, weight.dtype, nblocks=nblocks)
        padded = functional.pad(weight, (0, -inputs % nblocks, 0, -outputs % nblocks))
        w1, w2, residual = project_to_monarch(padded, nblocks)
        layer.load_state_dict({"w1": w1, "w2": w2} | ({} if bias is None else {"bias": bias}))
        return layer, residual

    def _weights(self) -> list[Tensor]:
        return [self.w1, self.w2]

    def _mean_square(self) -> float:
        # The output then varies as much as that of a new dense layer.
        return 1 / (math.sqrt(3) * self._inputs)

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return blockdiag_butterfly_multiply(x, self.w1, self.w2, bias=bias)
