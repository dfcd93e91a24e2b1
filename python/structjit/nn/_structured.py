"""What torch-structured's square layers share, and those of them that need no Krylov matrix."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from structjit._fft.convolution import circulant_multiply
from structjit._ldr import FASTFOOD
from structjit.nn._linear import ImplicitLinear, cast, kernel_types, map_nested


def check_count(name: str, count: int) -> None:
    if count < 1:
        raise ValueError(f"{name} is {count}, but must be at least 1")


def parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def circulant_product(column: Tensor, x: Tensor) -> Tensor:
    if x.dtype is not column.dtype:
        data, weights = kernel_types(x.dtype, column.dtype)
        x, column = cast(x, data), cast(column, weights)
    return circulant_multiply(column, x)


class Layer(ImplicitLinear):
    """Maps [..., layer_size] to the same shape, and then adds the bias `b`, if it has one.

    A subclass registers its parameters in torch-structured's order, which optimisers' checkpoints
    depend on.
    """

    #: The two names that `StructuredLinear` knows it by.
    class_type: ClassVar[str]
    abbrev: ClassVar[str]

    def __init__(self, layer_size: int, bias: bool = True, out_size: int | None = None) -> None:
        super().__init__()
        check_count("layer_size", layer_size)
        self.layer_size = layer_size
        self.b = parameter(out_size or layer_size) if bias else None

    @property
    def in_features(self) -> int:
        return self.layer_size

    @property
    def out_features(self) -> int:
        return self.layer_size

    @property
    def bias(self) -> Tensor | None:
        """`b`, under `nn.Linear`'s name."""
        return self.b

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return map_nested(self.forward, x)
        shape = x.shape
        # The products take their size from `x`, and would blame the weights.
        if not shape or shape[-1] != self.layer_size:
            raise ValueError(f"x has shape {list(shape)}, but needs [..., {self.layer_size}]")
        return self._map(x)

    def apply_bias(self, out: Tensor) -> Tensor:
        return out if self.b is None else out + self.b

    def reset_parameters(self) -> None:
        if self.b is not None:
            nn.init.zeros_(self.b)

    def name(self) -> str:
        return self.abbrev

    def loss(self) -> int:
        """The layer's own penalty, of which it has none."""
        return 0

    def extra_repr(self) -> str:
        return f"layer_size={self.layer_size}, bias={self.b is not None}"

    def _map(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class Unconstrained(Layer):
    """A dense layer, y = x @ W + b, with `hidden_size` outputs."""

    class_type, abbrev = "unconstrained", "u"
    mask: Tensor | None

    def __init__(
        self, layer_size: int, hidden_size: int | None = None, *, bias: bool = True
    ) -> None:
        hidden_size = layer_size if hidden_size is None else hidden_size
        check_count("hidden_size", hidden_size)
        super().__init__(layer_size, bias, hidden_size)
        self.hidden_size = hidden_size
        self.W = parameter(layer_size, hidden_size)
        self.register_buffer("mask", None, persistent=False)
        self.reset_parameters()

    @property
    def out_features(self) -> int:
        return self.hidden_size

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.W, std=self.layer_size**-0.5)

    def name(self) -> str:
        return f"{self.abbrev}{self.hidden_size}"

    @torch.no_grad()
    def set_mask(self, mask: Any, device: torch.device | str | None = None) -> None:
        """Prunes `W`: it is multiplied by `mask` now and in every call. The mask is not saved."""
        weights = torch.as_tensor(mask, dtype=self.W.dtype, device=device or self.W.device)
        self.W.mul_(weights)
        self.mask = weights

    def _weights(self) -> list[Tensor]:
        return [self.W]

    def _map(self, x: Tensor) -> Tensor:
        weight = self.W if self.mask is None else self.W * self.mask
        # With the bias fused, cuBLAS takes a slower kernel for weights that lie this way round.
        y = x @ weight
        return y if self.b is None else y + self.b.to(y.dtype)


class Circulant(Layer):
    """y[k] = sum over t of c[(k - t) % n] x[t], plus b."""

    class_type, abbrev = "circulant", "c"

    def __init__(self, layer_size: int, bias: bool = True) -> None:
        super().__init__(layer_size, bias)
        self.c = parameter(layer_size)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.c, std=self.layer_size**-0.5)

    def _weights(self) -> list[Tensor]:
        return [self.c]

    def _map(self, x: Tensor) -> Tensor:
        return self.apply_bias(circulant_product(self.c, x))


class FastFood(Layer):
    """y = S * Had(G * Had(B * x)[P]) + b, where Had is `hadamard_transform` and n a power of two.

    The permutation `P` is saved with the weights. torch-structured leaves it out, so add the old
    layer's `P` to such a checkpoint: without one, loading is an error.
    """

    class_type, abbrev = "fastfood", "f"
    P: Tensor

    def __init__(self, layer_size: int, bias: bool = True) -> None:
        super().__init__(layer_size, bias)
        if layer_size & (layer_size - 1):
            raise ValueError(f"layer_size is {layer_size}, but must be a power of two")
        self.S, self.G, self.B = (parameter(layer_size) for _ in range(3))
        self.register_buffer("P", torch.empty(layer_size, dtype=torch.int32))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        n = self.layer_size
        self.G.normal_()
        self.B.bernoulli_(0.5).mul_(2).sub_(1)
        degrees = torch.tensor(float(n), device="cpu")
        self.S.copy_(torch.distributions.Chi2(degrees).sample((n,)).sqrt()).div_(self.G.norm())
        self.P.copy_(torch.randperm(n, device="cpu"))

    def _weights(self) -> list[Tensor]:
        return [self.S, self.G, self.B]

    def _map(self, x: Tensor) -> Tensor:
        diagonals, bias = self._weights(), self.b
        if x.dtype is not diagonals[0].dtype:
            dtype = torch.promote_types(x.dtype, diagonals[0].dtype)
            x, bias, *diagonals = (cast(tensor, dtype) for tensor in (x, bias, *diagonals))
        y: Tensor = FASTFOOD.call(x, *diagonals, self.P.int(), bias)
        return y

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        errors: list[str] = rest[-1]
        order = state_dict.get(f"{prefix}P")
        if order is None and any(f"{prefix}{name}" in state_dict for name in "SGB"):
            errors.append(
                f"{prefix}P is missing, and the weights mean nothing without it. torch-structured"
                f" does not save it: set state_dict['{prefix}P'] to the trained layer's P."
            )
        elif isinstance(order, Tensor) and not (order.is_meta or self._is_permutation(order)):
            errors.append(f"{prefix}P must hold each of 0 to {self.layer_size - 1} once.")
        else:
            super()._load_from_state_dict(state_dict, prefix, *rest)

    def _is_permutation(self, order: Tensor) -> bool:
        return sorted(order.flatten().tolist()) == list(range(self.layer_size))


class LowRank(Layer):
    """y = G.T @ H @ x + b, where G and H are [r, layer_size]."""

    class_type, abbrev = "low_rank", "lr"

    def __init__(self, layer_size: int, r: int = 1, *, bias: bool = True) -> None:
        super().__init__(layer_size, bias)
        check_count("r", r)
        self.r = r
        self.G, self.H = parameter(r, layer_size), parameter(r, layer_size)
        LowRank.reset_parameters(self)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for factor in (self.G, self.H):
            nn.init.normal_(factor, std=(self.r * self.layer_size) ** -0.5)

    def name(self) -> str:
        return f"{self.abbrev}{self.r}"

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, r={self.r}"

    def _weights(self) -> list[Tensor]:
        return [self.G, self.H]

    def _map(self, x: Tensor) -> Tensor:
        return nn.functional.linear(nn.functional.linear(x, self.H), self.G.T, self.b)
