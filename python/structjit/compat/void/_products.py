"""VOID's products. A result has the type of the dense operand, and overwrites any `out`."""

from typing import Any

import torch
from torch import Tensor

from structjit import BlockSparse, spmm
from structjit._block_sparse.products import Activation
from structjit.compat.void._format import VOIDTensor


def product(
    a: BlockSparse, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """`spmm` for tensors whose types may differ."""
    common = torch.promote_types(a.dtype, b.dtype)
    if a.dtype != common:
        a = a.with_values(a.values.to(common))
    if bias is not None and bias.dtype != common:
        bias = bias.float()
    result = spmm(a, b.to(common), bias=bias, **options).to(b.dtype)
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but needs {tuple(result.shape)}")
    return out.copy_(result)


def linear(
    weight: BlockSparse, x: Tensor, bias: Tensor | None, activation: Activation | None = None
) -> Tensor:
    out_features, in_features = weight.shape
    if x.ndim == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x has shape {tuple(x.shape)}, but must end in {in_features}")
    columns = x.reshape(x.shape[:-1].numel(), in_features).T
    y = product(weight, columns, None if bias is None else bias[:, None], activation=activation)
    return y.T.reshape(*x.shape[:-1], out_features)


def void_spmm(a: VOIDTensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """a @ b, for a matrix or a vector."""
    return product(a.matrix, b, out=out)


# Every product here is tuned and pipelined, and knows a vector by its shape.
void_spmv = void_spmm_autotuned = void_spmm_pipelined = void_spmm


def void_spmm_stream_k(
    a: VOIDTensor, b: Tensor, workload: object = None, out: Tensor | None = None
) -> Tensor:
    """Splits long rows over thread blocks. The matrix has its schedule, so `workload` is unused."""
    return product(a.matrix, b, out=out, stream_k=True)


def void_spmm_auto(
    a: VOIDTensor,
    b: Tensor,
    activation: Activation | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """activation(a @ b + bias), where `bias` has a value for each column."""
    return product(a.matrix, b, bias, out, activation=activation)


def void_spmm_gelu(
    a: VOIDTensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    return void_spmm_auto(a, b, "gelu", bias, out)


def void_spmm_relu(
    a: VOIDTensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    return void_spmm_auto(a, b, "relu", bias, out)


def void_spmm_silu(
    a: VOIDTensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    return void_spmm_auto(a, b, "silu", bias, out)


def fused_sparse_mlp(
    x: Tensor,
    w1: VOIDTensor,
    w2: VOIDTensor,
    activation: Activation = "gelu",
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
) -> Tensor:
    """w2 @ activation(w1 @ x + bias1) + bias2, along the last axis of `x`."""
    return linear(w2.matrix, linear(w1.matrix, x, bias1, activation), bias2)
