"""FlashAttention-4, and what PyTorch ships: cuDNN, FlashAttention-2, FlexAttention, its choice."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention

from suite.attention_shapes import Shape, bias, kept_blocks, offsets
from suite.rows import Function, Peer

CUDNN = "cuDNN"
FLASH = "FlashAttention-2"
FLASH4 = "FlashAttention-4"
FLEX = "FlexAttention"
PYTORCH = "PyTorch"


def _through_sdpa(backend: SDPBackend, shape: Shape) -> Function:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask, grouped = bias(shape) if shape.has_bias else None, shape.key_heads is not None
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, k, v, mask, shape.dropout, shape.causal, enable_gqa=grouped
            )

    return attend


def _flash(shape: Shape) -> Function:
    if shape.window is None:
        return _through_sdpa(SDPBackend.FLASH_ATTENTION, shape)
    # Only the inner operator takes a window. It has the sequence before the heads.
    window = {"window_size_left": shape.window - 1, "window_size_right": 0}

    def attend(*inputs: Tensor) -> Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in inputs)
        out: Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, None, None, shape.length, shape.length, 0.0, True, False, **window
        )[0]
        return out.transpose(1, 2)

    return attend


def _flash4(shape: Shape) -> Function:
    from flash_attn import cute

    options: dict[str, Any] = {"causal": shape.causal}
    if shape.window is not None:
        options["window_size"] = shape.window - 1, 0
    if shape.block:
        keep = kept_blocks(shape)
        for name, blocks in ("block_sparse_tensors", keep), ("block_sparse_tensors_bwd", keep.T):
            options[name] = cute.block_sparsity.BlockSparseTensorsTorch(
                *_full_block_lists(blocks), block_size=(shape.block, shape.block)
            )
    if shape.documents:
        options |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), offsets(shape))
        options |= dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), max(shape.documents))

    def attend(*inputs: Tensor) -> Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in inputs)
        if shape.documents:
            packed = (tensor.squeeze(0) for tensor in (q, k, v))
            out: Tensor = cute.flash_attn_varlen_func(*packed, **options)[0].unsqueeze(0)
        else:
            out = cute.flash_attn_func(q, k, v, **options)[0]
        return out.transpose(1, 2)

    return attend


def _full_block_lists(keep: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The counts and indices of no partial block, and then those of the kept ones."""
    keep = keep.contiguous()[None, None]
    counts = keep.sum(-1, dtype=torch.int32)
    indices = keep.int().argsort(dim=-1, descending=True, stable=True).int()
    return torch.zeros_like(counts), indices.clone(), counts, indices


def _pytorch(shape: Shape) -> Function:
    if shape.window is None and shape.block is None:
        grouped = shape.key_heads is not None
        return partial(
            scaled_dot_product_attention,
            dropout_p=shape.dropout,
            is_causal=shape.causal,
            enable_gqa=grouped,
        )
    positions = torch.arange(shape.length, device=shape.device)
    seen = shape.sees(positions[:, None], positions)
    # It would make this of a boolean mask on every call.
    mask = torch.where(seen, 0.0, -torch.inf).to(shape.dtype)
    return partial(scaled_dot_product_attention, attn_mask=mask)


def flex_mask(shape: Shape) -> flex.BlockMask | None:
    if shape.block:
        # All are full blocks, for which it evaluates no rule.
        lists = _full_block_lists(kept_blocks(shape))
        mask: flex.BlockMask = flex.BlockMask.from_kv_blocks(*lists, shape.block)
        return mask
    if not shape.causal:
        return None

    def rule(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return shape.sees(query, key)

    return flex.create_block_mask(rule, None, None, shape.length, shape.length, shape.device)


def compiled_flex(**options: Any) -> Function:
    import torch._dynamo
    import torch._functorch.config

    # Each shape is a compile, and each backward pass is run many times.
    torch._dynamo.config.recompile_limit = 64
    torch._functorch.config.donated_buffer = False
    compiled: Any = torch.compile(flex.flex_attention, dynamic=False)

    def attend(*inputs: Tensor) -> Tensor:
        # So that one compile serves both passes.
        leaves = [t if t.requires_grad else t.detach().requires_grad_() for t in inputs]
        out: Tensor = compiled(*leaves, **options)
        return out

    return attend


def _flex(shape: Shape) -> Function:
    tiles: Any = None
    if shape.block and shape.block < 128:
        tiles = {f"BLOCK_{axis}": shape.block for axis in ("M", "N", "M1", "N1", "M2", "N2")}
    return compiled_flex(block_mask=flex_mask(shape), kernel_options=tiles)


_LOADERS: dict[str, Callable[[Shape], Function]] = {
    CUDNN: partial(_through_sdpa, SDPBackend.CUDNN_ATTENTION),
    FLASH: _flash,
    FLASH4: _flash4,
    FLEX: _flex,
    PYTORCH: _pytorch,
}


def peer(name: str, shape: Shape, on_request: bool) -> Peer:
    return Peer(name, partial(_LOADERS[name], shape), on_request, is_checked=not shape.dropout)
