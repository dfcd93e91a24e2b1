"""VOID's attention, whose masks keep or drop whole blocks."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from structjit import BlockMask, attention


@dataclass(frozen=True, eq=False)
class SparseAttentionMask:
    """Block `block_rows[i]` of the queries sees block `block_cols[i]` of the keys.

    It serves tensors on any device, so the `device` of the functions that make one has no effect.
    """

    block_rows: Tensor
    block_cols: Tensor
    n_blocks: int
    seq_len: int
    block_size: int
    #: No query sees a later key, even inside its own block.
    causal: bool = False

    @property
    def n_seq_blocks(self) -> int:
        return -(-self.seq_len // self.block_size)

    @functools.cached_property
    def blocks(self) -> BlockMask:
        """What the rest of structjit takes."""
        keep = np.zeros((self.n_seq_blocks,) * 2, bool)
        keep[self.block_rows.tolist(), self.block_cols.tolist()] = True
        return BlockMask.from_blocks(keep, self.block_size)

    def to(self, device: str | torch.device) -> "SparseAttentionMask":
        rows, columns = self.block_rows.to(device), self.block_cols.to(device)
        return replace(self, block_rows=rows, block_cols=columns)

    def cuda(self) -> "SparseAttentionMask":
        return self.to("cuda")


def create_local_attention_mask(
    seq_len: int, window_size: int, block_size: int = 64, device: str = "cuda"
) -> SparseAttentionMask:
    """The blocks of `BlockMask.local`."""
    return _listed(_local(seq_len, window_size, block_size, False), seq_len, False)


def create_causal_local_mask(
    seq_len: int, window_size: int, block_size: int = 64, device: str = "cuda"
) -> SparseAttentionMask:
    """The blocks of `BlockMask.causal_local`."""
    return _listed(_local(seq_len, window_size, block_size, True), seq_len, True)


def sparse_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: SparseAttentionMask, scale: float | None = None
) -> Tensor:
    if q.shape[-2] != mask.seq_len:
        raise ValueError(f"q has {q.shape[-2]} tokens, but the mask is for {mask.seq_len}")
    return attention(q, k, v, mask=mask.blocks, causal=mask.causal, scale=scale)


def local_attention(
    q: Tensor, k: Tensor, v: Tensor, window_size: int, block_size: int = 64, causal: bool = False
) -> Tensor:
    """The window is rounded up to whole blocks. That of `structjit.local_attention` is exact."""
    return attention(q, k, v, mask=_local(q.shape[-2], window_size, block_size, causal))


def block_sparse_attention(
    q: Tensor, k: Tensor, v: Tensor, sparsity: float = 0.9, block_size: int = 64
) -> Tensor:
    """Each call draws a new `BlockMask.random`, with a seed from PyTorch's generator."""
    seed = int(torch.randint(2**62, (), device="cpu"))
    return attention(q, k, v, mask=BlockMask.random(q.shape[-2], sparsity, seed, block_size))


def dynamic_topk_attention(
    q: Tensor, k: Tensor, v: Tensor, top_k: int, block_size: int = 64, scale: float | None = None
) -> Tensor:
    """A block of queries sees each block that holds one of the `top_k` best keys of any of them."""
    sign = -1 if scale is not None and scale < 0 else 1
    key_blocks = -(-k.shape[-2] // block_size)
    rows = []
    # One block of queries at a time, so that the scores are never all held.
    for queries in q.detach().split(block_size, -2):
        best = (sign * queries @ k.detach().mT).topk(min(top_k, k.shape[-2])).indices
        row = best.new_zeros((*q.shape[:-2], key_blocks), dtype=torch.bool)
        rows.append(row.scatter_(-1, best.flatten(-2) // block_size, True))
    mask = BlockMask.from_blocks(torch.stack(rows, -2), block_size)
    return attention(q, k, v, mask=mask, scale=scale)


@functools.lru_cache(maxsize=32)
def _local(length: int, window_size: int, block: int, causal: bool) -> BlockMask:
    return (BlockMask.causal_local if causal else BlockMask.local)(length, window_size, block)


def _listed(mask: BlockMask, length: int, causal: bool) -> SparseAttentionMask:
    rows, columns = torch.from_numpy(mask.to_blocks()[0, 0]).nonzero().int().unbind(1)
    return SparseAttentionMask(rows, columns, len(rows), length, mask.block, causal)
