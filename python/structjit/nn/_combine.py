"""Making one butterfly layer from others. The results are new leaves, outside any graph."""

import copy

import torch
from torch import Tensor, nn

from structjit.nn import _twiddles
from structjit.nn._butterfly import Butterfly
from structjit.nn._permutation import FixedPermutation, from_twiddle


def diagonal_butterfly(
    butterfly: Butterfly, diagonal: Tensor, diag_first: bool, inplace: bool = True
) -> Butterfly:
    """Folds a diagonal matrix into `butterfly`, or into a copy: before it, or else after it."""
    target = butterfly if inplace else copy.deepcopy(butterfly)
    return target.diagonal_multiply_(diagonal, diag_first)


@torch.no_grad()
def butterfly_product(butterfly1: Butterfly, butterfly2: Butterfly) -> Butterfly:
    """One layer that applies `butterfly1`'s n x n matrix, and then `butterfly2`'s."""
    _check_plain(butterfly1, butterfly2)
    _check_same("n", butterfly1, butterfly2)
    blocks: list[Tensor] = [butterfly1.twiddle, butterfly2.twiddle]
    following = _twiddles.is_increasing(butterfly1.increasing_stride, butterfly1.nblocks)
    if following != butterfly2.increasing_stride:
        blocks.insert(1, _twiddles.identity(butterfly1.twiddle[:, :1]))
    sizes = butterfly1.in_size, butterfly2.out_size
    return from_twiddle(torch.cat(blocks, 1), butterfly1.increasing_stride, *sizes)


@torch.no_grad()
def butterfly_kronecker(butterfly1: Butterfly, butterfly2: Butterfly) -> Butterfly:
    """For a flattened [n2, n1] input: `butterfly1` along its rows, `butterfly2` down them."""
    _check_plain(butterfly1, butterfly2)
    _check_same("increasing_stride", butterfly1, butterfly2)
    if butterfly1.nblocks != 1 or butterfly2.nblocks != 1:
        raise ValueError("a Kronecker product needs butterflies with nblocks=1")
    if not butterfly1.in_size == butterfly1.out_size == butterfly1.n:
        raise ValueError("butterfly1's in_size and out_size must be one power of two")
    pairs = butterfly1.n * butterfly2.n // 2
    numbers = torch.arange(pairs, device=butterfly1.twiddle.device)
    steps = [
        layer.twiddle[:, :, :, chosen] if layer.n > 1 else layer.twiddle.view(1, 1, 0, pairs, 2, 2)
        for layer, chosen in (
            (butterfly1, numbers % max(butterfly1.n // 2, 1)),
            (butterfly2, numbers // butterfly1.n),
        )
    ]
    increasing = butterfly1.increasing_stride
    sizes = butterfly1.in_size * butterfly2.in_size, butterfly1.out_size * butterfly2.out_size
    return from_twiddle(torch.cat(steps if increasing else steps[::-1], 2), increasing, *sizes)


@torch.no_grad()
def flip_increasing_stride(butterfly: Butterfly) -> nn.Sequential:
    """The same map, as a butterfly of the other stride order between two bit reversals."""
    _check_plain(butterfly)
    if not butterfly.in_size == butterfly.out_size == butterfly.n:
        raise ValueError("the stride order flips only where in_size = out_size is a power of two")
    device = butterfly.twiddle.device
    pairs = _twiddles.bit_reversal(butterfly.log_n, device)[: butterfly.n // 2] // 2
    flipped = from_twiddle(butterfly.twiddle[:, :, :, pairs], not butterfly.increasing_stride)
    order = _twiddles.bit_reversal(butterfly.log_n, device)
    return nn.Sequential(FixedPermutation(order), flipped, FixedPermutation(order))


def _check_plain(*butterflies: Butterfly) -> None:
    for layer in butterflies:
        if type(layer) is not Butterfly or layer.bias is not None or layer.nstacks != 1:
            raise ValueError(f"only a Butterfly with no bias and one stack combines, not {layer}")
        _check_same("complex", layer, butterflies[0])


def _check_same(name: str, first: Butterfly, second: Butterfly) -> None:
    values = getattr(first, name), getattr(second, name)
    if values[0] != values[1]:
        raise ValueError(f"the butterflies must agree in {name}, but have {values}")
