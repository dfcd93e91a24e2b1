"""Users' score and mask functions, against FlexAttention with the same functions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex
from torch.utils.checkpoint import checkpoint

from structjit import BlockMask, attention
from suite.attention_peers import FLEX, compiled_flex
from suite.attention_shapes import DOCUMENTS, REFERENCE_ROWS, Shape
from suite.rows import TIMES, Function, Pass, Peer, Row, Workload

Mod = Callable[..., Tensor]


@dataclass(frozen=True)
class Case:
    """Each function is made at first use, since it may hold a tensor on the device."""

    name: str
    shape: Shape
    #: How many scores each head needs.
    pairs: int
    make_mask_mod: Callable[[], Mod] | None = None
    make_score_mod: Callable[[], Mod] | None = None

    @functools.cached_property
    def score_mod(self) -> Mod | None:
        return self.make_score_mod and self.make_score_mod()

    @functools.cached_property
    def mask_mod(self) -> Mod:
        return self.make_mask_mod() if self.make_mask_mod else lambda b, h, i, j: i >= j

    @functools.cached_property
    def mask(self) -> BlockMask | None:
        """A mask that is only causal is our option."""
        if self.make_mask_mod is None:
            return None
        length, device = self.shape.length, self.shape.device
        return BlockMask.from_function(self.mask_mod, 1, 1, length, length, device=device)

    def ours(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = self.mask
        return attention(q, k, v, mask=mask, causal=mask is None, score_mod=self.score_mod)

    def theirs(self) -> Function:
        length = self.shape.length
        create: Any = (
            torch.compile(flex.create_block_mask) if length > 16384 else flex.create_block_mask
        )
        mask = create(self.mask_mod, None, None, length, length, self.shape.device)
        return compiled_flex(score_mod=self.score_mod, block_mask=mask)

    def reference(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """For the first and the last head. No function here reads b."""
        j = torch.arange(self.shape.length, device=q.device)
        h = torch.tensor([0, self.shape.heads - 1], device=q.device).view(2, 1, 1, 1)

        def some_rows(q: Tensor, i: Tensor) -> Tensor:
            scores = (q / math.sqrt(self.shape.d)) @ k.mT
            if self.score_mod is not None:
                scores = self.score_mod(scores, 0, h, i, j)
            return scores.masked_fill(~self.mask_mod(0, h, i, j), -math.inf).softmax(-1) @ v

        parts = zip(q.split(REFERENCE_ROWS, 2), j[:, None].split(REFERENCE_ROWS), strict=True)
        return torch.cat([checkpoint(some_rows, *part, use_reentrant=False) for part in parts], 2)


def workload(case: Case) -> Workload:
    shape = case.shape
    operations = 4 * shape.batch * shape.heads * case.pairs * shape.d
    extents = TIMES.join(map(str, (shape.batch, shape.heads, shape.length, shape.d)))
    return Workload(
        description=f"{case.name}, {extents}",
        make_inputs=shape.make_inputs,
        ours=case.ours,
        reference=case.reference,
        yardstick=[FLEX],
        passes=[Pass(operations), Pass(2.5 * operations, yardsticks=None)],
        peers=[Peer(FLEX, case.theirs)],
        unit="TFLOP/s",
        checked_part=shape.first_and_last_heads,
    )


def documents(lengths: tuple[int, ...], shape: Shape) -> Case:
    def make() -> Mod:
        ids = torch.repeat_interleave(torch.tensor(lengths)).to(shape.device, torch.int32)
        return lambda b, h, i, j: (ids[i] == ids[j]) & (i >= j)

    return Case("causal within documents", shape, sum(n * (n + 1) // 2 for n in lengths), make)


def prefix(tokens: int, shape: Shape) -> Case:
    def rule(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (i >= j) | (j < tokens)

    pairs = replace(shape, causal=True).pairs() + tokens * (tokens - 1) // 2
    return Case(f"causal with a prefix of {tokens}", shape, pairs, lambda: rule)


def relative_table(shape: Shape, learned: bool = False) -> Case:
    def make() -> Mod:
        generator = torch.Generator().manual_seed(0)
        table = torch.randn(shape.heads, shape.length, generator=generator)
        table = table.to(shape.device, shape.dtype).requires_grad_(learned)
        return lambda score, b, h, i, j: score + table[h, i - j]

    name = f"causal, plus {'a learned ' if learned else ''}table[h, i - j]"
    return Case(name, shape, replace(shape, causal=True).pairs(), make_score_mod=make)


def alibi(shape: Shape) -> Case:
    def make() -> Mod:
        slope = torch.logspace(-8 / shape.heads, -8, shape.heads, 2, device=shape.device)
        return lambda score, b, h, i, j: score + slope[h] * (j - i)

    pairs = replace(shape, causal=True).pairs()
    return Case("causal, plus slope[h] * (j - i)", shape, pairs, make_score_mod=make)


def neighbours(reach: int, shape: Shape) -> Case:
    width = math.isqrt(shape.length)

    def rule(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return ((i // width - j // width).abs() <= reach) & ((i % width - j % width).abs() <= reach)

    side = 2 * reach + 1
    name = f"{side}{TIMES}{side} neighbours in a {width}{TIMES}{width} image"
    return Case(name, shape, (width * side - reach * (reach + 1)) ** 2, lambda: rule)


def with_table_gradient(shape: Shape) -> Workload:
    """The yardstick is our own call, in which the table needs no gradient."""
    learned = workload(relative_table(shape, learned=True))
    return replace(learned, yardstick=relative_table(shape).ours, peers=[])


LONG = Shape(2, 16, 8192, 128)
CASES = {
    "U1": (documents(DOCUMENTS, Shape(1, 16, sum(DOCUMENTS), 128)), (1.55, 1.3), (1.95, 1.75)),
    "U2": (prefix(2000, LONG), (1.4, 1.2), (1.75, 1.55)),
    "U3": (relative_table(LONG), (2.0, 1.5), (3.0, 2.1)),
    "U4": (alibi(LONG), (1.35, 1.25), (1.75, 1.55)),
    "U5": (neighbours(6, Shape(1, 16, 16384, 64)), (2.0, 2.0), (4.0, 3.5)),
}

ROWS = [
    Row(name, "cuda", floors, [workload(case)], goals=goals)
    for name, (case, floors, goals) in CASES.items()
]
ROWS.insert(3, Row("U3G", "cuda", (0, 0.67), [with_table_gradient(LONG)]))
