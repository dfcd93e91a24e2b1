"""Attention: its masks, its other options, and pages."""

import math
from dataclasses import replace
from functools import cache, lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional

import structjit
from suite import attention, attention_peers
from suite.attention_peers import CUDNN, FLASH, FLEX, PYTORCH
from suite.attention_shapes import Shape
from suite.cliff_shapes.dice import (
    NARROW,
    Dice,
    beside,
    beside_pytorch,
    maybe_unaligned,
    typed,
    with_sizes,
)
from suite.paged_attention import Step
from suite.rows import TIMES, Function, Peer, Workload


def draw_attention(dice: Dice) -> Workload:
    type_name, d = dice.choice(NARROW), dice.choice([16, 32, 40, 64, 64, 80, 96, 128, 128, 256])
    length, heads = dice.odd(6, 12 if dice.on_gpu else 9), dice.choice([1, 3, 4, 12])
    batch = dice.batch(heads * length * d)
    sized = partial(Shape, batch, heads, d=d, device=dice.device, type_name=type_name)
    block = dice.choice([32, 64, 128])
    shape = dice.choice(
        [
            sized(length),
            sized(length, causal=True),
            sized(length, causal=True, window=length // dice.randint(2, 16)),
            sized(length, key_heads=dice.choice([1, heads]), decodes=True),
            sized((length // block + 2 | 1) * block, block=block, density=0.25),
        ]
    )
    names = [PYTORCH]
    if dice.on_gpu and type_name != "f32" and not shape.block:
        names += [FLASH] if shape.window else [FLASH, CUDNN]
    if dice.on_gpu and (shape.window or shape.block):
        names.append(FLEX)
    # FlexAttention takes seconds to compile each shape.
    peers = [attention_peers.peer(name, shape, on_request=name == FLEX) for name in names]
    workload = replace(attention.workload(shape), peers=peers)
    return maybe_unaligned(dice, typed(type_name, workload))


def draw_attention_options(dice: Dice) -> Workload:
    type_name, d = dice.choice(NARROW), dice.choice([16, 32, 40, 64, 64, 80, 96, 128, 128, 192])
    length, heads = dice.odd(6, 11 if dice.on_gpu else 9), dice.choice([1, 3, 4, 12])
    # Some references form every score.
    batch = dice.batch(heads * length * max(d, length // 8))
    shape = Shape(batch, heads, length, d, dice.random() < 0.5, device=dice.device)
    option = dice.choice([_dropout, _value_width, _bias, _sinks, _padding, _score_function])
    return maybe_unaligned(dice, option(dice, replace(shape, type_name=type_name)), slice(3))


def _beside_fused_kernels(shape: Shape) -> Workload:
    names = [PYTORCH, CUDNN] if shape.device == "cuda" and shape.type_name != "f32" else [PYTORCH]
    peers = [attention_peers.peer(name, shape, on_request=False) for name in names]
    return replace(attention.workload(shape), peers=peers)


def _dropout(dice: Dice, shape: Shape) -> Workload:
    return _beside_fused_kernels(replace(shape, dropout=dice.choice([0.1, 0.5])))


def _value_width(dice: Dice, shape: Shape) -> Workload:
    widths = [width for width in (16, 24, 64, 128, 256) if width != shape.d]
    return _beside_fused_kernels(replace(shape, value_d=dice.choice(widths)))


def _against_a_mask(
    shape: Shape, name: str, ours: Function, theirs: Function, *extra: tuple[list[int], torch.dtype]
) -> Workload:
    """`theirs` gives PyTorch's attention the option as a mask. Each `extra` is one more input."""

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        others = (torch.randn(extents, dtype=dtype, device=device) for extents, dtype in extra)
        return *shape.make_inputs(device), *others

    workload = replace(
        with_sizes(attention.workload(shape), name),
        make_inputs=make_inputs,
        ours=ours,
        reference=theirs,
        checked_part=lambda tensor: tensor,
    )
    return beside_pytorch(workload)


@lru_cache(2)
def _band(shape: Shape, dtype: torch.dtype) -> Tensor:
    """0 where a query sees a key, and -inf elsewhere."""
    positions = torch.arange(shape.length, device=shape.device)
    seen = shape.sees(positions[:, None], positions).expand(shape.length, -1)
    return torch.where(seen, 0.0, -torch.inf).to(dtype)[None, None]


def _bias(dice: Dice, shape: Shape) -> Workload:
    batch, heads, n = shape.batch, shape.heads, shape.length
    extents = dice.choice([[1, heads, n, n], [batch, heads, n, n], [1, 1, n, n], [batch, 1, 1, n]])

    def ours(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return structjit.attention(q, k, v, causal=shape.causal, bias=bias)

    def theirs(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        mask = bias + _band(shape, q.dtype) if shape.causal else bias
        return functional.scaled_dot_product_attention(q, k, v, mask)

    name = f"a bias of {TIMES.join(map(str, extents))}"
    return _against_a_mask(shape, name, ours, theirs, (extents, shape.dtype))


def _sinks(dice: Dice, shape: Shape) -> Workload:
    def ours(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        return structjit.attention(q, k, v, causal=shape.causal, sinks=sinks)

    def theirs(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        """One more key and value of zeros, whose score the mask gives."""
        column = sinks.to(q.dtype).view(1, -1, 1, 1).expand(-1, -1, shape.length, -1)
        mask = torch.cat([_band(shape, q.dtype).expand(-1, shape.heads, -1, -1), column], -1)
        k, v = (functional.pad(tensor, (0, 0, 0, 1)) for tensor in (k, v))
        return functional.scaled_dot_product_attention(q, k, v, mask)

    return _against_a_mask(shape, "sinks", ours, theirs, ([shape.heads], torch.float32))


def _padding(dice: Dice, shape: Shape) -> Workload:
    """A causal batch is padded on the left, as for generation, and any other on the right."""
    counts = [dice.randint(1, shape.length // 2) for _ in range(shape.batch)]

    @cache
    def bounds() -> Tensor:
        padded = torch.tensor(counts, dtype=torch.int32, device=shape.device)
        return padded if shape.causal else shape.length - padded

    @cache
    def mask(dtype: torch.dtype) -> Tensor:
        before = torch.arange(shape.length, device=shape.device) < bounds().view(-1, 1, 1, 1)
        if shape.causal:
            return _band(shape, dtype).masked_fill(before, -torch.inf)
        return torch.where(before, 0.0, -torch.inf).to(dtype)

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if shape.causal:
            return structjit.attention(q, k, v, causal=True, key_starts=bounds())
        return structjit.attention(q, k, v, key_lengths=bounds())

    def theirs(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, mask(q.dtype))

    return _against_a_mask(shape, "padding", ours, theirs)


def _score_function(dice: Dice, shape: Shape) -> Workload:
    """PyTorch reads the function's values from a mask that is made once."""
    looks_up, last = dice.random() < 0.5, shape.length - 1

    @cache
    def score_mod() -> Function:
        generator = torch.Generator().manual_seed(0)
        if looks_up:
            table = torch.randn(shape.heads, 2 * shape.length, generator=generator).to(shape.device)
            return lambda score, b, h, i, j: score + table[h, i - j + last]
        slope = (torch.rand(shape.heads, generator=generator) / 16).to(shape.device)
        return lambda score, b, h, i, j: score - slope[h] * (i - j).abs()

    @cache
    def mask(dtype: torch.dtype) -> Tensor:
        h, j = (torch.arange(n, device=shape.device) for n in (shape.heads, shape.length))
        return score_mod()(_band(shape, dtype), 0, h[:, None, None], j[:, None], j).to(dtype)

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return structjit.attention(q, k, v, causal=shape.causal, score_mod=score_mod())

    def theirs(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, mask(q.dtype))

    def flex() -> Function:
        blocks = attention_peers.flex_mask(shape)
        return attention_peers.compiled_flex(score_mod=score_mod(), block_mask=blocks)

    name = "plus table[h, i - j]" if looks_up else "minus slope[h] * abs(i - j)"
    workload = _against_a_mask(shape, name, ours, theirs)
    others = [Peer(FLEX, flex, on_request=True)] if dice.on_gpu else []
    return replace(workload, peers=[*workload.peers, *others])


def draw_paged_attention(dice: Dice) -> Workload:
    type_name, page = dice.choice(NARROW), dice.choice([1, 5, 16, 16, 32, 64, 256])
    key_heads, group = dice.choice([1, 2, 3, 8]), dice.choice([1, 4, 7, 8])
    d, longest = (
        dice.choice([32, 40, 64, 64, 80, 128, 128, 256]),
        dice.odd(6, 14 if dice.on_gpu else 11),
    )
    batch = min(dice.batch(longest * key_heads * d // 8), 255)
    prompts = [dice.odd(4, 10 if dice.on_gpu else 8) for _ in range(dice.choice([0, 0, 1, 3]))]
    keys = *prompts, longest, *(dice.randint(1, longest) for _ in range(batch - 1))
    step = Step(
        keys, len(prompts), key_heads * group, key_heads, d, None, dice.device, page, type_name
    )
    sizes = f"{type_name}, {step.heads} heads of {d} on {key_heads}, pages of {page}"
    workload = step.workload(sizes, step.attend)
    workload = beside(workload, PYTORCH, partial(_on_gathered_pages, step, False))
    workload = beside(workload, "PyTorch, padded", partial(_on_gathered_pages, step, True))
    return maybe_unaligned(dice, workload, slice(1))


def _on_gathered_pages(step: Step, padded: bool, q: Tensor, *pools: Tensor) -> Tensor:
    """A call for each sequence. If `padded`, those that decode share one, under a mask."""
    attend: Function = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    singles = step.prompts if padded else len(step.keys)
    outs = []
    for index, own in enumerate(q.split(step.queries)[:singles]):
        pages, keys = step.table[index, : math.ceil(step.keys[index] / step.page)], step.keys[index]
        k, v = (pool.index_select(0, pages).flatten(0, 1)[:keys] for pool in pools)
        inputs = (tensor.transpose(0, 1)[None] for tensor in (own, k, v))
        outs.append(attend(*inputs, is_causal=index < step.prompts)[0].transpose(0, 1))
    if padded:
        table = step.table[singles:, : math.ceil(max(step.keys[singles:]) / step.page)]
        k, v = (pool[table].flatten(1, 2).transpose(1, 2) for pool in pools)
        seen = torch.arange(k.shape[2], device=q.device) < step.lengths[singles:, None, None, None]
        outs.append(attend(q[sum(step.keys[:singles]) :, :, None], k, v, seen).squeeze(2))
    return torch.cat(outs)
