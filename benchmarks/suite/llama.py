"""Decoder layers of Llama 3 8B's shape by the clock, on our attention and on PyTorch's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import structjit
from suite.paged_attention import PAGE, Step
from suite.rows import TIMES, Pass, Row, Stack, Workload

DEPTH = 4

#: From q, k and v to the result, all [batch, length, heads, d].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Size:
    heads: int = 32
    key_heads: int = 8
    d: int = 128
    hidden: int = 14336
    device: str = "cuda"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" else torch.float32

    @property
    def width(self) -> int:
        return self.heads * self.d

    def weight_shapes(self) -> list[tuple[int, int]]:
        """Of q, k and v together; of the output; and of the gated feed-forward's two."""
        width, projected = self.width, (self.heads + 2 * self.key_heads) * self.d
        return [(projected, width), (width, width), (2 * self.hidden, width), (width, self.hidden)]


def layer(size: Size, attend: Attend, x: Tensor, *weights: Tensor) -> Tensor:
    """It has no rotary embedding, which is the same on both sides."""
    qkv, out, up, down = (weight.T for weight in weights)
    heads = (functional.rms_norm(x, [size.width], eps=1e-5) @ qkv).unflatten(-1, (-1, size.d))
    x = x + attend(*heads.split([size.heads, size.key_heads, size.key_heads], 2)).flatten(2) @ out
    gate, values = (functional.rms_norm(x, [size.width], eps=1e-5) @ up).chunk(2, -1)
    return x + (functional.silu(gate) * values) @ down


class Layer(torch.nn.Module):
    def __init__(self, size: Size, make_attend: Callable[[], Attend]) -> None:
        super().__init__()
        self.run = partial(layer, size, make_attend())
        self.weights = torch.nn.ParameterList(
            torch.randn(shape, dtype=size.dtype, device=size.device) / shape[1] ** 0.5
            for shape in size.weight_shapes()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.run(x, *self.weights)


def _heads_first(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    return function(*(tensor.transpose(1, 2) for tensor in tensors)).transpose(1, 2)


def _plain(seen: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """One group of heads at a time, so that few scores exist at once."""

    def of_group(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores: Tensor = q @ k.mT / q.shape[-1] ** 0.5
        return scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v

    groups = zip(q.chunk(k.shape[1], 1), k.split(1, 1), v.split(1, 1), strict=True)
    return torch.cat([checkpoint(of_group, *group, use_reentrant=False) for group in groups], 1)


def _workload(
    size: Size,
    description: str,
    tokens: tuple[int, int],
    ours: Callable[[], Attend],
    theirs: Callable[[], Attend],
    plain: Attend,
) -> Workload:
    stack = Stack(partial(Layer, size, ours), DEPTH)
    products = 2 * tokens[0] * tokens[1] * sum(a * b for a, b in size.weight_shapes())

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        x = torch.randn(*tokens, size.width, dtype=size.dtype, device=device)
        return x, *stack.weights().values()

    return Workload(
        description=description,
        make_inputs=make_inputs,
        ours=stack,
        reference=partial(layer, size, plain),
        yardstick=Stack(partial(Layer, size, theirs), DEPTH),
        passes=[Pass(products), Pass(2 * products, None)],
        unit="TFLOP/s",
    )


def training(size: Size, batch: int, length: int) -> Workload:
    def plain(*inputs: Tensor) -> Tensor:
        seen = torch.ones(length, length, dtype=torch.bool, device=size.device).tril()
        return _heads_first(partial(_plain, seen), *inputs)

    ours = partial(_heads_first, partial(structjit.attention, causal=True))
    theirs = partial(
        _heads_first,
        partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True),
    )
    description = f"training on {batch}{TIMES}{length} tokens"
    return _workload(size, description, (batch, length), lambda: ours, lambda: theirs, plain)


def decoding(size: Size, lengths: tuple[int, ...]) -> Workload:
    """Each step writes the last token of every sequence. PyTorch has a static cache and a mask."""
    batch, longest = len(lengths), max(lengths)
    step = Step((longest,) * batch, device=size.device)

    @functools.cache
    def history() -> Tensor:
        shape = 2, batch, longest, size.key_heads, size.d
        return torch.randn(shape, dtype=size.dtype, device=size.device)

    def make_paged() -> Attend:
        ends = torch.tensor(lengths, dtype=torch.int32, device=size.device)
        in_order = history().view(2, -1, PAGE, size.key_heads, size.d)
        k_pages, v_pages = in_order[:, step.table.flatten().argsort()]
        slots = step.table[range(batch), (ends - 1) // PAGE] * PAGE + (ends - 1) % PAGE

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            structjit.append_to_pages(k_pages, v_pages, k[:, 0], v[:, 0], slots)
            return structjit.paged_attention(q[:, 0], k_pages, v_pages, step.table, ends)[:, None]

        return attend

    def make_static(function: Callable[..., Tensor], dtype: torch.dtype) -> Attend:
        rows = torch.arange(batch, device=size.device)
        last = torch.tensor(lengths, device=size.device) - 1
        keys, values = history().transpose(2, 3).to(dtype).contiguous()
        seen = (torch.arange(longest, device=size.device) <= last[:, None])[:, None, None]

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys[rows, :, last], values[rows, :, last] = k[:, 0], v[:, 0]
            return function(seen, q.transpose(1, 2), keys, values).transpose(1, 2)

        return attend

    def theirs(seen: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)

    return _workload(
        size,
        f"decoding {batch} sequences of {min(lengths)} to {longest} tokens",
        (batch, 1),
        make_paged,
        partial(make_static, theirs, size.dtype),
        lambda *inputs: make_static(_plain, torch.float64)(*inputs),
    )


ROWS = [
    Row("LL1", "cuda", (0, 0), [training(Size(), 1, 8192)], by_the_clock=True),
    Row("LL2", "cuda", (0,), [decoding(Size(), tuple(range(256, 8193, 256)))], by_the_clock=True),
]
