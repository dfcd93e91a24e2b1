"""cuDNN, FlashAttention-2 and FlexAttention, as PyTorch ships them, and its own choice."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention

from suite.attention_shapes import Shape, kept_blocks
from suite.rows import Function, Peer

CUDNN = "cuDNN"
FLASH = "FlashAttention-2"
FLEX = "FlexAttention"
PYTORCH = "PyTorch"


def _through_sdpa(backend: SDPBackend, shape: Shape) -> Function:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, k, v, is_causal=shape.causal, enable_gqa=shape.key_heads is not None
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


def _pytorch(shape: Shape) -> Function:
    if shape.window is None and shape.block is None:
        grouped = shape.key_heads is not None
        return partial(scaled_dot_product_attention, is_causal=shape.causal, enable_gqa=grouped)
    positions = torch.arange(shape.length, device=shape.device)
    seen = shape.sees(positions[:, None], positions)
    # It would make this of a boolean mask on every call.
    mask = torch.where(seen, 0.0, -torch.inf).to(shape.dtype)
    return partial(scaled_dot_product_attention, attn_mask=mask)


def flex_mask(shape: Shape) -> flex.BlockMask | None:
    if shape.block:
        # All are full blocks, for which it evaluates no rule.
        keep = kept_blocks(shape)[None, None]
        counts = keep.sum(-1, dtype=torch.int32)
        indices = keep.int().argsort(dim=-1, descending=True, stable=True).int()
        mask: flex.BlockMask = flex.BlockMask.from_kv_blocks(
            torch.zeros_like(counts), indices.clone(), counts, indices, shape.block
        )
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
    FLEX: _flex,
    PYTORCH: _pytorch,
}


def peer(name: str, shape: Shape, on_request: bool) -> Peer:
    return Peer(name, partial(_LOADERS[name], shape), on_request)
