"""Linear layers whose weight is block-diagonal, or a Monarch matrix."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from structjit._monarch import blockdiag_butterfly_multiply, blockdiag_multiply, project_to_monarch
from structjit.nn._linear import (
    ImplicitLinear,
    check_overrides,
    map_nested,
    parameter_of,
    zero_padded,
)
from structjit.nn._padded import Initializer, PaddedLinear


class _BlockLinear(PaddedLinear):
    """Pads the input, and cuts the result, where the blocks do not divide the features."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool, nblocks: int, **factory: Any
    ) -> None:
        sizes = {"in_features": in_features, "out_features": out_features, "nblocks": nblocks}
        for name, size in sizes.items():
            if size < 1:
                raise ValueError(f"{name} is {size}, but must be at least 1")
        self.nblocks = nblocks
        self._inputs, self._outputs = -(-in_features // nblocks), -(-out_features // nblocks)
        super().__init__(in_features, out_features, bias, **factory)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_overrides(cls, "preprocess", "forward_matmul", "postprocess")

    @property
    def in_features_extended(self) -> int:  # type: ignore[override]
        return self.nblocks * self._inputs

    @property
    def out_features_extended(self) -> int:  # type: ignore[override]
        return self.nblocks * self._outputs

    def _mean_square(self) -> float:
        """Of the initial weights."""
        raise NotImplementedError

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        bound = math.sqrt(3 * self._mean_square())
        for weight in self._weights():
            nn.init.uniform_(weight, -bound, bound)
        self.reset_parameters_bias()

    def forward(self, x: Tensor) -> Tensor:
        return self._apply_to(x, parameter_of(self, "bias"))

    def forward_matmul(self, x: Tensor) -> Tensor:
        return self._apply_to(x, None)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features},"
            f" bias={self.bias is not None}, nblocks={self.nblocks}"
        )

    def _dense_draw(self, initializer: Initializer) -> Tensor:
        dense = self._weights()[0].new_empty(self.out_features_extended, self.in_features_extended)
        initializer(dense)
        return dense

    def _apply_to(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if x.is_nested:
            return map_nested(functools.partial(self._apply_to, bias=bias), x)
        shape = x.shape
        if not shape or shape[-1] != self.in_features:
            raise ValueError(
                f"x has shape {list(x.shape)}, but the layer takes {self.in_features} features"
            )
        if missing := self.nblocks * self._inputs - self.in_features:
            x = zero_padded(x, missing)
        extra = self.nblocks * self._outputs - self.out_features
        if extra == 0:
            return self._multiply(x, bias)
        padded = None if bias is None else zero_padded(bias, extra)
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

    @torch.no_grad()
    def set_weights_from_dense_init(self, dense_init_fn_: Initializer) -> None:
        # The blocks of the first block row, as torch-structured takes them.
        first = self._dense_draw(dense_init_fn_)[: self._outputs]
        self.weight.copy_(torch.stack(first.split(self._inputs, 1)) * math.sqrt(self.nblocks))

    def _weights(self) -> list[Tensor]:
        return [self.weight]

    def _mean_square(self) -> float:
        return 1 / (3 * self._inputs)

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.shuffle:
            x = x.reshape(*x.shape[:-1], self.nblocks, self._inputs).mT.flatten(-2)
        return blockdiag_multiply(x, parameter_of(self, "weight"), bias=bias)


class MonarchLinear(_BlockLinear, ImplicitLinear):
    """A linear layer of two block-diagonal factors, `w1` and `w2`, that mix all the features."""

    #: As in `blockdiag_butterfly_multiply`.
    keep_middle: bool | None = None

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

    @torch.no_grad()
    def set_weights_from_dense_init(self, dense_init_fn_: Initializer) -> None:
        # An output sums p * p products of two weights, where a dense one sums nblocks * p weights.
        dense = _root_mean_square(self._dense_draw(dense_init_fn_))
        wanted = (dense * math.sqrt(self.nblocks / self._inputs)).sqrt()
        for factor in self._weights():
            dense_init_fn_(factor)
            drawn = _root_mean_square(factor)
            factor.mul_(torch.where(drawn > 0, wanted / drawn, 0))

    def _weights(self) -> list[Tensor]:
        return [self.w1, self.w2]

    def _mean_square(self) -> float:
        # The output then varies as much as that of a new dense layer.
        return 1 / (math.sqrt(3) * self._inputs)

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        w1, w2 = parameter_of(self, "w1"), parameter_of(self, "w2")
        return blockdiag_butterfly_multiply(x, w1, w2, bias=bias, keep_middle=self.keep_middle)


def _root_mean_square(weights: Tensor) -> Tensor:
    """In float32 at least, since the squares of small 16-bit weights underflow."""
    wide = weights.to(torch.promote_types(weights.dtype, torch.float32))
    return wide.abs().square().mean().sqrt()


def _stay_unfused(encoder_layer: nn.Module, arguments: object) -> None:
    """An encoder layer with a hook calls its members. Its fused kernel would take the blocks in
    `BlockdiagLinear.weight` for a dense matrix."""


def _on_placing(parent: nn.Module, name: str, module: nn.Module | None) -> None:
    if not isinstance(parent, nn.TransformerEncoderLayer):
        return
    hooks = parent._forward_pre_hooks.values()
    if isinstance(module, BlockdiagLinear) and _stay_unfused not in hooks:
        parent.register_forward_pre_hook(_stay_unfused)


nn.modules.module.register_module_module_registration_hook(_on_placing)
