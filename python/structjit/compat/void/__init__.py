"""The interface of VOID, but for its quantised, 2:4 and sharded matrices."""

from typing import NoReturn

from structjit.compat.void._attention import (
    SparseAttentionMask,
    block_sparse_attention,
    create_causal_local_mask,
    create_local_attention_mask,
    dynamic_topk_attention,
    local_attention,
    sparse_attention,
)
from structjit.compat.void._format import VOIDTensor, csr_to_void, dense_to_void
from structjit.compat.void._layers import FusedSparseLinear, SparseLinear, VOIDSpMM
from structjit.compat.void._products import (
    fused_sparse_mlp,
    void_spmm,
    void_spmm_auto,
    void_spmm_autotuned,
    void_spmm_gelu,
    void_spmm_pipelined,
    void_spmm_relu,
    void_spmm_silu,
    void_spmm_stream_k,
    void_spmv,
)

__all__ = [
    "FusedSparseLinear",
    "SparseAttentionMask",
    "SparseLinear",
    "VOIDSpMM",
    "VOIDTensor",
    "block_sparse_attention",
    "create_causal_local_mask",
    "create_local_attention_mask",
    "csr_to_void",
    "dense_to_void",
    "dynamic_topk_attention",
    "fused_sparse_mlp",
    "local_attention",
    "sparse_attention",
    "void_spmm",
    "void_spmm_auto",
    "void_spmm_autotuned",
    "void_spmm_gelu",
    "void_spmm_pipelined",
    "void_spmm_relu",
    "void_spmm_silu",
    "void_spmm_stream_k",
    "void_spmv",
]

_LEFT_OUT = {
    "2:4 sparsity": "prune_to_2_4 void_to_structured",
    "integer matrices": "IntFormat IntQuantConfig quantize_void_tensor void_spmm_int8",
    "FP8 matrices": "FP8Config void_spmm_fp8 void_tensor_to_fp8",
    "matrices sharded over GPUs": "ShardingStrategy distributed_void_spmm shard_void_tensor",
    "advice on kernels but BlockSparse.report()": "get_recommended_kernel",
}


def __getattr__(name: str) -> NoReturn:
    for feature, names in _LEFT_OUT.items():
        if name in names.split():
            # An import would replace an AttributeError with a message of its own.
            raise ImportError(f"VOID's {name} is left out: structjit has no {feature}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
