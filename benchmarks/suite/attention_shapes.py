"""An attention workload's extents and mask, and its reference."""

import functools
import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from structjit import BlockMask, attention
from suite.rows import DTYPES, TIMES

#: The reference forms the scores of this many queries at a time.
REFERENCE_ROWS = 2048

DOCUMENTS = 5210, 733, 2950, 8101, 311, 1777, 4096, 1203, 3333, 129, 2600, 2325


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
    key_heads: int | None = None
    #: There is one query, at the last key.
    decodes: bool = False
    value_d: int | None = None
    #: With `causal`: the lengths of the sequences that are packed into the one of the batch.
    documents: tuple[int, ...] = ()
    dropout: float = 0
    #: A bias of [1, heads, length, length], which has no gradient.
    has_bias: bool = False
    device: str = "cuda"
    #: By default bf16 on a GPU, and f32 on the CPU.
    type_name: str | None = None

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.type_name or ("bf16" if self.device == "cuda" else "f32")]

    def __str__(self) -> str:
        extents = TIMES.join(map(str, (self.batch, self.heads, self.length, self.d)))
        if self.decodes:
            return f"one query on {self.key_heads} key heads, {extents}"
        if self.documents:
            return f"{len(self.documents)} packed causal sequences, {extents}"
        if self.block:
            return f"{self.density:.1%} of the blocks of {self.block}, {extents}"
        if self.window:
            return f"causal window of {self.window}, {extents}"
        options = {
            f"{self.key_heads} key heads": self.key_heads,
            f"values of {self.value_d}": self.value_d,
            f"dropout {self.dropout}": self.dropout,
            "with a bias": self.has_bias,
            f"{self.type_name}": self.type_name,
        }
        given = (text for text, is_given in options.items() if is_given)
        return ", ".join((f"{'causal' if self.causal else 'dense'} {extents}", *given))

    def make_inputs(self, device: str) -> tuple[Tensor, ...]:
        queries = self.batch, self.heads, 1 if self.decodes else self.length, self.d
        keys = self.batch, self.key_heads or self.heads, self.length, self.d
        shapes = queries, keys, (*keys[:3], self.value_d or self.d)
        return tuple(torch.randn(shape, dtype=self.dtype, device=device) for shape in shapes)

    def pairs(self) -> int:
        """How many scores each head needs."""
        if self.block:
            return self.length * self.block * _blocks_per_row(self, self.block)
        if self.documents:
            return sum(n * (n + 1) // 2 for n in self.documents)
        if self.causal:
            window = self.window or self.length
            return self.length * window - window * (window - 1) // 2
        return self.length**2

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        if self.block:
            return kept_blocks(self)[query // self.block, key // self.block]
        if self.documents:
            starts = offsets(self)[torch.bucketize(query, offsets(self), right=True) - 1]
            return (starts <= key) & (key <= query)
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
            if self.has_bias:
                scores = scores + self.first_and_last_heads(bias(self))[:, :, queries]
            unseen = ~self.sees(queries[:, None], positions)
            weights = scores.masked_fill(unseen, -math.inf).softmax(-1)
            if self.dropout:
                weights = weights * kept_weights(self)[:, :, queries] / (1 - self.dropout)
            return weights @ v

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


@functools.cache
def offsets(shape: Shape) -> Tensor:
    starts = [0, *itertools.accumulate(shape.documents)]
    return torch.tensor(starts, dtype=torch.int32, device=shape.device)


@functools.lru_cache(1)
def bias(shape: Shape) -> Tensor:
    generator = torch.Generator(shape.device).manual_seed(0)
    extents = 1, shape.heads, shape.length, shape.length
    return torch.randn(extents, dtype=shape.dtype, device=shape.device, generator=generator)


def attend_with_dropout(shape: Shape, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Every call drops the same weights."""
    (torch.cuda if q.is_cuda else torch.default_generator).manual_seed(0)
    return attention(q, k, v, causal=shape.causal, dropout=shape.dropout)


@functools.lru_cache(1)
def kept_weights(shape: Shape) -> Tensor:
    """In the first and the last head. Equal scores and one-hot values show them."""
    zeros = torch.zeros_like(shape.make_inputs(shape.device)[0])
    width = math.ceil(shape.length / shape.d) * shape.d
    one_hot = torch.eye(shape.length, width, dtype=shape.dtype, device=shape.device)
    runs = (
        attend_with_dropout(shape, zeros, zeros, columns.expand_as(zeros))
        for columns in one_hot.split(shape.d, 1)
    )
    return torch.cat([shape.first_and_last_heads(run) != 0 for run in runs], -1)[
        ..., : shape.length
    ]
