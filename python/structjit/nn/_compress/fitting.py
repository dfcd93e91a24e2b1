"""Fits a structured matrix M to a dense W, by lowering tr((M - W) G (M - W)ᵀ).

G is the Gram matrix of the layer's inputs, which makes that the squared error of its outputs.
Without samples G is None, which stands for the identity.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from structjit._monarch import project_to_monarch
from structjit.nn._compress.calibration import Moments
from structjit.nn._compress.layers import Structure, matrix_of

#: The share of G's diagonal that is added to it. It holds M near W where the samples say little.
DAMPING = 0.01


def fit(
    dense: Any, structure: Structure, moments: Moments | None, steps: int
) -> tuple[nn.Module, float]:
    """The layer that replaces `dense`, and its relative error."""
    weight, has_bias = matrix_of(dense).double(), dense.bias is not None
    gram = mean = None
    if moments is not None:
        gram, mean = moments.gram.div_(moments.count), moments.sum / moments.count
        if has_bias:
            # The best bias cancels the mean error, which leaves the covariance for the matrix.
            gram.addr_(mean, mean, alpha=-1)
        if not gram.isfinite().all():
            raise ValueError("its inputs on the samples are not finite")
    if not weight.isfinite().all():
        raise ValueError("its weight is not finite")

    wide = torch.promote_types(dense.weight.dtype, torch.float32)
    layer: Any = structure.build(weight.to(wide), bias=False)
    damped = None if gram is None else _damped(gram)
    if structure.kind == "sparse":
        _prune(layer, weight, damped)
    else:
        _factorize(layer, weight, damped, steps)
    layer.to(dense.weight.dtype).requires_grad_(dense.weight.requires_grad).train(dense.training)

    identity = torch.eye(weight.shape[1], dtype=wide, device=weight.device)
    lost = weight - copy.deepcopy(layer).to(wide)(identity).T
    if has_bias:
        bias = dense.bias if mean is None else dense.bias + lost @ mean
        layer.bias = nn.Parameter(bias.to(dense.bias, copy=True), dense.bias.requires_grad)
    if not lost.isfinite().all() or (has_bias and not layer.bias.isfinite().all()):
        raise ValueError(f"its fitted parameters are not finite in {dense.weight.dtype}")
    error, whole = (((m if gram is None else m @ gram) * m).sum().abs() for m in (lost, weight))
    return layer, float((error / whole).sqrt()) if whole > 0 else 0.0


def _damped(gram: Tensor) -> Tensor:
    """Positive definite, even if some inputs never vary."""
    variances = gram.diagonal().abs()
    floor = 1e-4 * variances.mean() if variances.any() else 1
    return gram + torch.diag(DAMPING * variances + floor)


def _prune(layer: Any, weight: Tensor, gram: Tensor | None) -> None:
    """Keeps each block row's most salient tiles, and solves the normal equations for them."""
    tiles, tile, _ = layer.values.shape
    weight = pad(weight, (0, -weight.shape[1] % tile, 0, -weight.shape[0] % tile))
    if gram is not None:
        gram = torch.block_diag(gram, torch.eye(weight.shape[1] - len(gram)).to(gram))
    block_rows = weight.split(tile)
    kept = _saliency(weight, gram, tile).topk(tiles // len(block_rows)).indices.sort().values
    values = layer.values.view(*kept.shape, tile, tile)
    for block_row, columns, result in zip(block_rows, kept, values, strict=True):
        inputs = (columns[:, None] * tile + torch.arange(tile, device=kept.device)).flatten()
        if gram is None:
            solved = block_row[:, inputs]
        else:
            rows = gram[inputs]
            factor = torch.linalg.cholesky(rows[:, inputs])
            solved = torch.cholesky_solve(rows @ block_row.T, factor).T
        result.copy_(solved.unflatten(1, (-1, tile)).transpose(0, 1))
    row_numbers = torch.arange(len(kept)).repeat_interleave(kept.shape[1])
    pattern = {"block_rows": row_numbers, "block_columns": kept.flatten()}
    layer.load_state_dict(layer.state_dict() | pattern)


def _saliency(weight: Tensor, gram: Tensor | None, tile: int) -> Tensor:
    """The error that dropping one tile adds once its block row is refitted, for each tile.

    This is Optimal Brain Surgeon's measure for a group of weights: tr(W_c [G⁻¹]_cc⁻¹ W_cᵀ).
    """
    tiles = weight.unflatten(1, (-1, tile)).unflatten(0, (-1, tile))
    weighted = tiles
    if gram is not None:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        blocks = inverse.unflatten(1, (-1, tile)).unflatten(0, (-1, tile)).diagonal(0, 0, 2)
        weighted = torch.einsum("raci,cij->racj", tiles, blocks.movedim(-1, 0).inverse())
    return torch.sum(weighted * tiles, (1, 3))


def _factorize(layer: Any, weight: Tensor, gram: Tensor | None, steps: int) -> None:
    """A Monarch matrix starts as the projection, and a butterfly as a random orthogonal one."""
    # The first factor can absorb a scale for each input, so the fit sees unit variances.
    scales = torch.ones_like(weight[0]) if gram is None else gram.diagonal().sqrt()
    scales = scales / scales.mean()
    target = weight * scales
    gain = float(target.norm()) / len(target) ** 0.5
    target /= gain
    # Rows whose Gram matrix is G stand for all the samples.
    rows = torch.diag(scales) if gram is None else torch.linalg.cholesky(gram).T
    rows = rows / scales
    if hasattr(layer, "twiddle"):
        _descend(layer, rows, target, steps)
        layer.diagonal_multiply_(1 / scales, diag_first=True)
        layer *= gain
        return
    padding = 0, -weight.shape[1] % layer.nblocks, 0, -weight.shape[0] % layer.nblocks
    w1, w2, _ = project_to_monarch(pad(target, padding), layer.nblocks)
    layer.load_state_dict({"w1": w1, "w2": w2})
    if gram is not None:
        _descend(layer, rows, target, steps)
    layer.w1 *= gain**0.5 / pad(scales, padding[:2], value=1).view(layer.nblocks, 1, -1)
    layer.w2 *= gain**0.5


def _descend(layer: nn.Module, rows: Tensor, target: Tensor, steps: int) -> None:
    """L-BFGS, whose line search needs no learning rate and never raises the error."""
    parameters = list(layer.parameters())
    rows = rows * (len(rows) ** 0.5 / rows.norm())
    x, y = rows.to(parameters[0]).contiguous(), (rows @ target.T).to(parameters[0])
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value: Tensor = (layer(x) - y).square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    optimizer.zero_grad()
