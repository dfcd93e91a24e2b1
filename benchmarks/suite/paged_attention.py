"""Steps of serving from shuffled pages, against our own simpler calls."""

import functools
import itertools
import math
import random
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from structjit import attention, paged_attention
from suite.rows import DTYPES, TIMES, Function, Pass, Row, Workload

PAGE = 16


@dataclass(frozen=True)
class Step:
    """Its inputs are q and the pools. The first `prompts` sequences are whole, the rest decode."""

    keys: tuple[int, ...]
    prompts: int = 0
    heads: int = 32
    key_heads: int = 8
    d: int = 128
    #: The values are so many of the keys' columns, and there is one pool.
    latent_d: int | None = None
    device: str = "cuda"
    page: int = PAGE
    #: By default bf16 on a GPU, and f32 on the CPU.
    type_name: str | None = None

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.type_name or ("bf16" if self.device == "cuda" else "f32")]

    def __str__(self) -> str:
        decodes = self.keys[self.prompts :]
        if len(set(decodes)) == 1 and not self.prompts:
            return f"decode, {len(decodes)}{TIMES}{decodes[0]} keys"
        return f"{self.prompts} prompts and {len(decodes)} decodes of up to {max(decodes)} keys"

    @property
    def queries(self) -> tuple[int, ...]:
        return self.keys[: self.prompts] + (1,) * (len(self.keys) - self.prompts)

    @property
    def page_counts(self) -> list[int]:
        return [math.ceil(keys / self.page) for keys in self.keys]

    @functools.cached_property
    def table(self) -> Tensor:
        order = torch.randperm(sum(self.page_counts), generator=torch.Generator().manual_seed(0))
        rows = torch.nn.utils.rnn.pad_sequence(list(order.split(self.page_counts)), True)
        return rows.to(self.device, torch.int32)

    @functools.cached_property
    def lengths(self) -> Tensor:
        return torch.tensor(self.keys, dtype=torch.int32, device=self.device)

    @functools.cached_property
    def offsets(self) -> Tensor:
        starts = [0, *itertools.accumulate(self.queries)]
        return torch.tensor(starts, dtype=torch.int32, device=self.device)

    def make_inputs(self, device: str) -> tuple[Tensor, ...]:
        pool = sum(self.page_counts), self.page, self.key_heads, self.d
        shapes = (sum(self.queries), self.heads, self.d), *[pool] * (1 if self.latent_d else 2)
        return tuple(torch.randn(shape, dtype=self.dtype, device=device) for shape in shapes)

    def attend(self, q: Tensor, *pools: Tensor, **options: Any) -> Tensor:
        k, v = pools[0], pools[-1][..., : self.latent_d]
        offsets = self.offsets if self.prompts else None
        out: Tensor = paged_attention(
            q, k, v, self.table, self.lengths, query_offsets=offsets, **options
        )
        return out

    def first_group(self, tensor: Tensor) -> Tensor:
        """The first key head, or its queries."""
        return tensor[..., : tensor.shape[-2] // self.key_heads, :]

    def reference(self, q: Tensor, *pools: Tensor) -> Tensor:
        def of_sequence(own: Tensor, pages: Tensor, keys: int) -> Tensor:
            k, v = (pool[pages].flatten(0, 2)[:keys] for pool in (pools[0], pools[-1]))
            scores = own.transpose(0, 1) @ k.T / math.sqrt(self.d)
            later = torch.ones_like(scores[0], dtype=torch.bool).triu(keys - len(own) + 1)
            weights = scores.masked_fill(later, -math.inf).softmax(-1)
            return (weights @ v[:, : self.latent_d]).transpose(0, 1)

        return torch.cat(list(map(of_sequence, q.split(self.queries), self.table, self.keys)))

    def workload(self, description: str, yardstick: Function) -> Workload:
        pools, element = 1 if self.latent_d else 2, self.dtype.itemsize
        return Workload(
            description=f"{self}, {description}",
            make_inputs=self.make_inputs,
            ours=self.attend,
            reference=self.reference,
            yardstick=yardstick,
            passes=[Pass(pools * sum(self.keys) * self.key_heads * self.d * element)],
            checked_part=self.first_group,
        )


def against_unpaged(step: Step) -> Workload:
    def unpaged(q: Tensor, *pools: Tensor) -> Tensor:
        k, v = (pool.view(len(step.keys), step.key_heads, -1, step.d) for pool in pools)
        return attention(q.unsqueeze(2), k, v)

    return step.workload("against no pages", unpaged)


def in_fp8(step: Step) -> Workload:
    """The inputs are in both types, with the same values."""
    wide = step.workload("FP8 against 16 bits", lambda *inputs: step.attend(*inputs[:3]))

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        q, *pools = step.make_inputs(device)
        narrow = [pool.to(torch.float8_e4m3fn) for pool in pools]
        return q, *(pool.to(q.dtype) for pool in narrow), *(p.view(torch.uint8) for p in narrow)

    def ours(q: Tensor, *pools: Tensor) -> Tensor:
        return step.attend(q, *(pool.view(torch.float8_e4m3fn) for pool in pools[2:]))

    return replace(
        wide,
        make_inputs=make_inputs,
        ours=ours,
        reference=lambda *inputs: step.reference(*inputs[:3]),
        passes=[Pass(2 * sum(step.keys) * step.key_heads * step.d)],
    )


def against_two_calls(step: Step) -> Workload:
    count, tokens = step.prompts, sum(step.keys[: step.prompts])

    def two_calls(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        table, lengths, offsets = step.table, step.lengths, step.offsets[: count + 1]
        paged_attention(q[:tokens], k, v, table[:count], lengths[:count], query_offsets=offsets)
        return paged_attention(q[tokens:], k, v, table[count:], lengths[count:])

    return step.workload("against two calls", two_calls)


def latent(step: Step) -> Workload:
    """A copy moves each byte twice, so reading the cache takes half of one."""
    own = step.workload(f"latent, {step.d} wide, against reading it", lambda q, pool: pool.clone())
    return replace(own, passes=[replace(own.passes[0], yardsticks=0.5)])


def invariant(step: Step) -> Workload:
    own = step.workload("batch-invariant against the default", step.attend)
    return replace(own, ours=functools.partial(step.attend, batch_invariant=True))


def _log_uniform(count: int, least: int, most: int) -> tuple[int, ...]:
    dice = random.Random(0)
    return tuple(round(least * (most / least) ** dice.random()) for _ in range(count))


DECODES = [Step((keys,) * batch) for batch, keys in ((1, 32768), (8, 8192), (128, 1024))]
MIXED = Step((2048, 2048, *_log_uniform(126, 256, 16384)), prompts=2)
LATENT = Step((8192,) * 64, heads=16, key_heads=1, d=576, latent_d=512)

ROWS = [
    Row("A15", "cuda", (0.95,), [against_unpaged(step) for step in DECODES], goals=(1.0,)),
    Row("A16", "cuda", (1.7,), [in_fp8(Step((8192,) * 32))], goals=(1.95,)),
    Row("A17", "cuda", (1.0,), [against_two_calls(MIXED)], goals=(1.3,)),
    Row("A18", "cuda", (0.8,), [latent(LATENT)], goals=(0.97,)),
    Row("A19", "cuda", (0.85,), [invariant(step) for step in DECODES], goals=(0.98,)),
]
