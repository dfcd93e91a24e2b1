"""FLA's recurrences. A `chunk_` function and its `fused_recurrent_` one run the same kernels."""

from structjit.compat.fla.ops.delta_rule import chunk_delta_rule, fused_recurrent_delta_rule
from structjit.compat.fla.ops.gated_delta_rule import (
    chunk_gated_delta_rule,
    fused_recurrent_gated_delta_rule,
)
from structjit.compat.fla.ops.gla import chunk_gla, fused_recurrent_gla
from structjit.compat.fla.ops.kda import chunk_kda, fused_recurrent_kda
from structjit.compat.fla.ops.retention import chunk_retention, fused_recurrent_retention
from structjit.compat.fla.ops.simple_gla import chunk_simple_gla, fused_recurrent_simple_gla

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gla",
    "chunk_kda",
    "chunk_retention",
    "chunk_simple_gla",
    "fused_recurrent_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_gla",
    "fused_recurrent_kda",
    "fused_recurrent_retention",
    "fused_recurrent_simple_gla",
]
