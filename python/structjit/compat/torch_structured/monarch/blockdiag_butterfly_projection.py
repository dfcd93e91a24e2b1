"""The interface of `torch_structured.monarch.blockdiag_butterfly_projection`."""

import math
from collections.abc import Sequence

from torch import Tensor

from structjit import project_to_monarch

__all__ = ["blockdiag_butterfly_project"]


def blockdiag_butterfly_project(
    M: Tensor, sizes: Sequence[int] | None = None
) -> tuple[Tensor, Tensor]:
    """The factors of the Monarch matrix that is nearest to the square matrix `M`.

    `sizes` are their numbers of blocks. The default is the two nearest numbers whose product is n.
    """
    if sizes is None:
        n = M.shape[-1]
        fewer = max((d for d in range(1, math.isqrt(n) + 1) if n % d == 0), default=1)
        sizes = n // fewer, fewer
    first, second = sizes
    w1, w2, _ = project_to_monarch(M, shapes=([first, second, second], [second, first, first]))
    return w1, w2
