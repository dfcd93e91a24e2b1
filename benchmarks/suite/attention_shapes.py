"""An attention workload's extents and mask, and its reference."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from structjit import BlockMask
from suite.rows import DTYPES, TIMES

#: The reference forms the scores of this many queries at a time.
REFERENCE_ROWS = 2048


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    length: int
    d: int
    causal: bool = False
    #: With `causal`: a query sees this many keys, its own included.
    window: int | None = None
    #: Each block of queries keeps the share `density` of the blocks of keys, at random.
    block: int | None = None
    density: float = 1
    #: Makes it a step of decoding: one query, and this many heads of keys.
    key_heads: int | None = None
    device: str = "cuda"
    #: By default bf16 on a GPU, and f32 on the CPU.
    type_name: str | None = None

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.type_name or ("bf16" if self.device == "cuda" else "f32")]

    def __str__(self) -> str:
        extents = TIMES.join(map(str, (self.batch, self.heads, self.length, self.d)))
        if self.key_heads:
            return f"one query on {self.key_heads} key heads, {extents}"
        if self.block:
            return f"{self.density:.1%} of the blocks of {self.block}, {extents}"
        if self.window:
            return f"causal window of {self.window}, {extents}"
        return f"{'causal' if self.causal else 'dense'} {extents}"

    def make_inputs(self, device: str) -> tuple[Tensor, ...]:
        queries = self.batch, self.heads, 1 if self.key_heads else self.length, self.d
        keys = self.batch, self.key_heads or self.heads, self.length, self.d
        return tuple(torch.randn(s, dtype=self.dtype, device=device) for s in (queries, keys, keys))

    def pairs(self) -> int:
        """How many scores each head needs."""
        if self.block:
            return self.length * self.block * _blocks_per_row(self, self.block)
        if self.causal:
            window = self.window or self.length
            return self.length * window - window * (window - 1) // 2
        return self.length**2

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        if self.block:
            return kept_blocks(self)[query // self.block, key // self.block]
        if self.window:
            return (key <= query) & (query - key < self.window)
        return key <= query if self.causal else key >= 0

    def first_and_last_heads(self, tensor: Tensor) -> Tensor:
        """The first key head of the first sequence and the last of the last, with their queries."""
        groups = tensor.unflatten(1, (self.key_heads or self.heads, -1))
        return torch.stack([groups[0, 0], groups[-1, -1]])

    def reference(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """For those heads. The backward pass forms the scores again, so few exist at once."""
        positions = torch.arange(self.length, device=q.device)

        def some_rows(q: Tensor, queries: Tensor) -> Tensor:
            scores = (q / math.sqrt(self.d)) @ k.mT
            unseen = ~self.sees(queries[:, None], positions)
            return scores.masked_fill(unseen, -math.inf).softmax(-1) @ v

        queries = positions[-q.shape[2] :]
        parts = zip(q.split(REFERENCE_ROWS, 2), queries.split(REFERENCE_ROWS), strict=True)
        return torch.cat([checkpoint(some_rows, *part, use_reentrant=False) for part in parts], 2)


def _blocks_per_row(shape: Shape, block: int) -> int:
    return round(shape.density * shape.length / block)


@functools.cache
def kept_blocks(shape: Shape) -> Tensor:
    assert shape.block
    blocks = shape.length // shape.block
    order = torch.rand(blocks, blocks, generator=torch.Generator().manual_seed(0)).argsort(1)
    return (order < _blocks_per_row(shape, shape.block)).to(shape.device)


@functools.cache
def block_mask(shape: Shape) -> BlockMask | None:
    return BlockMask.from_blocks(kept_blocks(shape).cpu(), shape.block) if shape.block else None
