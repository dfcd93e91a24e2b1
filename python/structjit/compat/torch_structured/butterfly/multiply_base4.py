"""The interface of `torch_structured.butterfly.multiply_base4`."""

import torch
from torch import Tensor

from structjit._butterfly import MULTIPLY
from structjit.compat.torch_structured._promotion import promoted
from structjit.nn import _twiddles

__all__ = ["butterfly_multiply_base4_torch", "twiddle_base2_to_base4"]


def twiddle_base2_to_base4(
    twiddle: Tensor, increasing_stride: bool = True
) -> tuple[Tensor, Tensor]:
    """The `twiddle4` and `twiddle2` of the same matrices."""
    if twiddle.ndim != 6 or twiddle.shape[3:] != (2 ** twiddle.shape[2] // 2, 2, 2):
        raise ValueError(
            f"twiddle has shape {list(twiddle.shape)}, but needs"
            " [stacks, blocks, log2(n), n/2, 2, 2]"
        )
    return _twiddles.to_base4(twiddle, bool(increasing_stride))


def butterfly_multiply_base4_torch(
    twiddle4: Tensor,
    twiddle2: Tensor,
    input: Tensor,
    increasing_stride: bool = True,
    output_size: int | None = None,
) -> Tensor:
    """The product of `ButterflyBase4`, for an input of [batch, stacks, size]."""
    twiddle4, twiddle2, input = promoted(twiddle4, twiddle2, input)
    shapes = list(twiddle4.shape), list(twiddle2.shape)
    steps = 2 * shapes[0][2] + shapes[1][2] if twiddle4.ndim == twiddle2.ndim == 6 else 0
    leading, n = shapes[0][:2], 2**steps
    if shapes != ([*leading, steps // 2, n // 4, 4, 4], [*leading, steps % 2, n // 2, 2, 2]):
        raise ValueError(
            f"twiddle4 and twiddle2 have shapes {shapes[0]} and {shapes[1]}, but need [stacks,"
            " blocks, log2(n) // 2, n/4, 4, 4] and [stacks, blocks, log2(n) % 2, n/2, 2, 2]"
        )
    # The kernels read a 4 x 4 step from the place of two 2 x 2 ones.
    twiddle = torch.cat([twiddle4.reshape(*leading, steps // 2 * 2, n // 2, 2, 2), twiddle2], 2)
    output: Tensor = MULTIPLY.call(
        twiddle,
        input,
        None,
        increasing_stride=bool(increasing_stride),
        base4=True,
        output_size=output_size,
    )
    return output
