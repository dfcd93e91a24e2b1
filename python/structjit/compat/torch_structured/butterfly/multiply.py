"""The interface of `torch_structured.butterfly.multiply`."""

from torch import Tensor

import structjit
from structjit.compat.torch_structured._promotion import promoted

__all__ = ["butterfly_multiply", "butterfly_multiply_torch"]


def butterfly_multiply(
    twiddle: Tensor,
    input: Tensor,
    increasing_stride: bool = True,
    output_size: int | None = None,
) -> Tensor:
    """`structjit.butterfly_multiply`, in the type that the two tensors promote to."""
    twiddle, input = promoted(twiddle, input)
    return structjit.butterfly_multiply(twiddle, input, increasing_stride, output_size)


butterfly_multiply_torch = butterfly_multiply
