"""`torch.nn.attention.flex_attention`, on structjit's kernels, with PyTorch's own masks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as _theirs
from torch.nn.attention.flex_attention import BlockMask, and_masks, create_mask, noop_mask, or_masks
from torch.nn.functional import pad

import structjit
from structjit._attention import flex
from structjit._attention.arguments import MASK_MOD
from structjit._attention.lists import EMPTY, FULL, kinds_on_device
from structjit._attention.mask import classified
from structjit._user.function import beside
from structjit._user.tracing import result_term, run_traced

#: PyTorch's block size for a mask that lists nothing.
_ONE_BLOCK = 1 << 30

__all__ = [
    "BlockMask",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]


def __getattr__(name: str) -> Any:
    """AuxRequest, AuxOutput and the like, where this PyTorch has them."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_theirs, name)


def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
) -> BlockMask:
    """It is always compiled, and needs memory only for the blocks."""
    sizes = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    block = flex.common_block(sizes)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    own = structjit.BlockMask.from_function(
        mask_mod, B, H, Q_LEN, KV_LEN, block, device=torch.device(device)
    )
    kinds = kinds_on_device(own._lists, own._layout)
    # As in PyTorch, a block that reaches past the end is never full.
    down, across = sizes[0] // block, sizes[1] // block
    is_full = (kinds == FULL)[..., : Q_LEN // block, : KV_LEN // block]
    rows, columns = -(-Q_LEN // sizes[0]), -(-KV_LEN // sizes[1])

    def squares(flags: Tensor) -> Tensor:
        padding = 0, columns * across - flags.shape[-1], 0, rows * down - flags.shape[-2]
        return pad(flags, padding).reshape(*flags.shape[:2], rows, down, columns, across)

    full = squares(is_full).all(-1).all(-2)
    partial = squares(kinds != EMPTY).any(-1).any(-2) & ~full
    mask: BlockMask = BlockMask.from_kv_blocks(
        *_ordered(partial),
        *_ordered(full),
        BLOCK_SIZE=sizes,
        mask_mod=mask_mod,
        seq_lengths=(Q_LEN, KV_LEN),
    )
    return mask


def _ordered(flags: Tensor) -> tuple[Tensor, Tensor]:
    indices = flags.int().argsort(dim=-1, descending=True, stable=True)
    return flags.sum(-1, dtype=torch.int32), indices.int()


def _mask_for(mask: BlockMask, query: Tensor, key: Tensor) -> structjit.BlockMask | None:
    """Made for each call, since the lists and what `mask_mod` reads may have changed in place."""
    batch, heads, queries, keys = *query.shape[:3], key.shape[2]
    if min(mask.BLOCK_SIZE) >= _ONE_BLOCK:
        if flex.keeps_whole_blocks(mask):
            return None
        return structjit.BlockMask.from_function(
            mask.mask_mod, batch, heads, queries, keys, device=query.device
        )
    if tuple(mask.seq_lengths) != (queries, keys):
        raise ValueError(
            f"block_mask was made for {list(mask.seq_lengths)} queries and keys, but there are"
            f" {[queries, keys]}"
        )
    block = flex.common_block(mask.BLOCK_SIZE)
    lists = flex.lists_of(mask, block)
    trace, result = run_traced("mask_mod", mask.mask_mod, MASK_MOD, query)
    function = beside("mask_mod", trace.finish(result_term(trace, result, "bool").text), query)
    # Lists that are shared may still have a function that tells sequences or heads apart.
    front = batch if "b" in trace.read else -1, heads if "h" in trace.read else -1
    lists = tuple([t if t is None else t.expand(*front, *t.shape[2:]) for t in lists])
    function = function.with_tensors(tuple([own.detach() for own in function.tensors]))
    return classified(function, lists, queries, keys, block)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: Any = None,
) -> Any:
    """`kernel_options` tune PyTorch's kernels and change no result. Ours tune themselves."""
    if any(tensor.ndim != 4 for tensor in (query, key, value)):
        raise ValueError("query, key and value must each be [batch, heads, length, d]")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key has {key.shape[1]}; pass enable_gqa=True"
        )
    if return_lse and return_aux is not None:
        raise ValueError("give return_lse or return_aux, but not both")
    if return_aux is not None and return_aux.max_scores:
        raise NotImplementedError("structjit does not return max_scores")
    if query.shape[-1] != key.shape[-1]:
        raise ValueError(f"query has d = {query.shape[-1]}, but key has {key.shape[-1]}")

    mask = None if block_mask is None else _mask_for(block_mask, query, key)

    def fitted(tensor: Tensor) -> Tensor:
        return tensor if len(tensor) == len(query) else tensor.expand(len(query), -1, -1, -1)

    wants_lse = return_lse or (return_aux is not None and return_aux.lse)
    results: Any = structjit.attention(
        query,
        fitted(key),
        fitted(value),
        mask=mask,
        scale=scale,
        score_mod=score_mod,
        return_lse=wants_lse,
    )
    out, lse = results if wants_lse else (results, None)
    if return_aux is not None:
        return out, _theirs.AuxOutput(lse=lse, max_scores=None)
    return (out, lse) if return_lse else out
