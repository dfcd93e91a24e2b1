"""FlexAttention's masks, whose `mask_mod` decides token by token inside the partial blocks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_mask, noop_mask
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from structjit._attention.arguments import FlexRule
from structjit._schema import Arrays

_TOKEN_PAIRS_AT_ONCE = 1 << 24
_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 128


def keeps_whole_blocks(mask: Any) -> bool:
    return mask.mask_mod is noop_mask


def common_block(sizes: Sequence[int]) -> int:
    """The largest of our blocks that divides FlexAttention's."""
    block = math.gcd(sizes[0], sizes[1], _LARGEST_BLOCK)
    if block < _SMALLEST_BLOCK:
        raise ValueError(f"BLOCK_SIZE is {tuple(sizes)}, but each must be a multiple of 16")
    return block


def lists_of(mask: Any, block: int) -> Arrays:
    """The counts and indices of the partial blocks and then of the full ones, in our blocks."""
    down, across = mask.BLOCK_SIZE[0] // block, mask.BLOCK_SIZE[1] // block
    rows = -(-mask.seq_lengths[0] // block)
    lists: list[Any] = []
    for counts, indices in (
        (mask.kv_num_blocks, mask.kv_indices),
        (mask.full_kv_num_blocks, mask.full_kv_indices),
    ):
        if counts is not None and (down, across) != (1, 1):
            steps = torch.arange(across, dtype=indices.dtype, device=indices.device)
            indices = (indices[..., None] * across + steps).flatten(-2)
            counts = (counts * across).repeat_interleave(down, -1)[..., :rows]
            indices = indices.repeat_interleave(down, -2)[..., :rows, :]
        if counts is not None:
            front = (None,) * (3 - counts.ndim)
            counts, indices = counts[front].int(), indices[front].int()
        lists += [counts, indices]
    return tuple(lists)


def read(mask: Any) -> tuple[Tensor, FlexRule | None]:
    """The blocks in which anything is visible, and the window that `mask_mod` is, if any."""
    queries, keys = mask.seq_lengths
    block = mask.BLOCK_SIZE[0]
    partial = _listed(mask.kv_num_blocks, mask.kv_indices, -(-keys // block))
    keep = torch.zeros_like(partial)
    if mask.full_kv_num_blocks is not None:
        keep |= _listed(mask.full_kv_num_blocks, mask.full_kv_indices, keep.shape[-1])
    places = (partial & ~keep).nonzero()

    # Offsets are j - i. All that is visible lies between the least and the greatest of them, so it
    # is that whole band if the counts agree.
    full = _Blocks(keep.nonzero(), block, queries, keys)
    visible, ends = full.count_within(-queries, keys), full.extreme_offsets()
    for some in places.split(max(_TOKEN_PAIRS_AT_ONCE // block**2, 1)) if len(places) else ():
        seen, offsets = _Blocks(some, block, queries, keys).evaluate(mask.mask_mod)
        keep[some.unbind(1)] = seen.flatten(1).any(1)
        visible += int(seen.sum())
        ends += [int(end) for end in offsets[seen].aminmax()] if seen.any() else []

    kept = _Blocks(keep.nonzero(), block, queries, keys)
    left = right = -1
    if ends:
        least, greatest, (first, last) = min(ends), max(ends), kept.extreme_offsets()
        if kept.count_within(least, greatest) != visible:
            return keep, None
        # FlexAttention lines up the first query with the first key, and we the last with the last.
        sides = (
            (keys - queries - least, least > first),
            (greatest - keys + queries, greatest < last),
        )
        if any(is_bound and side < 0 for side, is_bound in sides):
            return keep, None
        left, right = (side if is_bound else -1 for side, is_bound in sides)
    reads = _reads_batch_and_head(mask.mask_mod, keep.device) if len(places) else (False, False)
    batch, heads = (n if is_read else 0 for n, is_read in zip(keep.shape[:2], reads, strict=True))
    return keep, FlexRule(left, right, batch, heads, queries, keys)


class _Blocks:
    """Blocks by their [batch, head, row, column]."""

    def __init__(self, places: Tensor, block: int, queries: int, keys: int) -> None:
        self.batch, self.head, rows, columns = places.unbind(1)
        self.block = block
        self.first_query, self.first_key = rows * block, columns * block
        self.last_query = (self.first_query + block).clamp(max=queries) - 1
        self.last_key = (self.first_key + block).clamp(max=keys) - 1

    def extreme_offsets(self) -> list[int]:
        if len(self.batch) == 0:
            return []
        least, greatest = self.first_key - self.last_query, self.last_key - self.first_query
        return [int(least.min()), int(greatest.max())]

    def count_within(self, least: int, greatest: int) -> int:
        """How many pairs of a query and a key have an offset in this range."""
        return self._count_up_to(greatest) - self._count_up_to(least - 1)

    def evaluate(self, mask_mod: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        """Whether each pair of each block is visible, and its offset."""

        def in_block(n: Tensor, _: Tensor, i: Tensor, j: Tensor) -> Tensor:
            query, key = self.first_query[n] + i, self.first_key[n] + j
            last_query, last_key = self.last_query[n], self.last_key[n]
            tokens = query.minimum(last_query), key.minimum(last_key)
            exists = (query <= last_query) & (key <= last_key)
            return mask_mod(self.batch[n], self.head[n], *tokens) & exists

        device = self.batch.device
        seen = create_mask(in_block, len(self.batch), 1, self.block, self.block, device)[:, 0]
        steps = torch.arange(self.block, device=device, dtype=torch.int32)
        corners = (self.first_key - self.first_query).int()
        return seen.bool(), corners[:, None, None] + (steps - steps[:, None])

    def _count_up_to(self, offset: int) -> int:
        def triangle(side: Tensor) -> Tensor:
            side = side.clamp(min=0)
            return side * (side + 1) // 2

        # A block is a sum of four quarter planes, and each of those meets the band in a triangle.
        side = self.last_query + offset - self.first_key + 1
        rows, columns = self.last_query - self.first_query + 1, self.last_key - self.first_key + 1
        corners = triangle(side) + triangle(side - rows - columns)
        return int((corners - triangle(side - rows) - triangle(side - columns)).sum())


def _listed(counts: Tensor, indices: Tensor, key_blocks: int) -> Tensor:
    """[batch, heads, query blocks, key blocks] of bool."""
    slots = torch.arange(indices.shape[-1], device=indices.device)
    counted = (slots < counts[..., None]) & (indices >= 0) & (indices < key_blocks)
    flags = counted.new_zeros((*counts.shape, key_blocks + 1))
    flags.scatter_(-1, indices.long().where(counted, key_blocks), True)
    return flags[(None,) * (4 - flags.ndim)][..., :-1]


def _reads_batch_and_head(mask_mod: Callable[..., Tensor], device: torch.device) -> list[bool]:
    """A mask for one batch or head may serve them all only if its function ignores which."""
    indices = [torch.zeros((), dtype=torch.int64, device=device) for _ in range(4)]
    used = [False, False]

    class Watch(TorchFunctionMode):
        def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            # and_masks and or_masks start from b.new_ones or b.new_zeros.
            if not getattr(f, "__name__", "").startswith("new_"):
                for leaf in tree_leaves((args, kwargs)):
                    used[0] |= leaf is indices[0]
                    used[1] |= leaf is indices[1]
            return f(*args, **kwargs or {})

    with Watch():
        mask_mod(*indices)
    return used
