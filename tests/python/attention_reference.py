"""Attention by its definition, one sequence at a time, and a check of a call against it."""

import math

import torch

import structjit
from support import assert_accurate, exact, type_name


def one_sequence(q, k, v, keep, block, slopes, causal=False, window=None, scale=None, softcap=None):
    """Tensors of [heads, length, d]. Returns (out, lse)."""
    k, v = (tensor.repeat_interleave(len(q) // len(k), 0) for tensor in (k, v))
    i, j = torch.arange(q.shape[1])[:, None], torch.arange(k.shape[1])
    ahead = j - (i + len(j) - len(i))
    left, right = (math.inf if side in (None, -1) else side for side in window or (None, None))
    seen = (-left <= ahead) & (ahead <= (0 if causal else right))
    if keep is not None:
        seen = seen & keep[:, i // block, j // block]

    scores = q @ k.mT * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    weights = (scores - slopes[:, None, None] * ahead.abs()).exp() * seen
    total = weights.sum(2)
    divisor = torch.where(total > 0, total, 1)
    return weights @ v / divisor[..., None], torch.where(total > 0, divisor.log(), -math.inf)


def plain_attention(
    q, k, v, keep=None, block=None, alibi_slopes=0.0, key_lengths=None, offsets=None, **options
):
    """`keep` and `block` stand for the mask. Offsets are a pair. Returns (out, lse)."""
    batch, heads = len(offsets[0]) - 1 if offsets else len(q), q.shape[1]
    slopes = exact(alibi_slopes).expand(batch, heads)

    def sequence(n, q, k, v):
        count = k.shape[1] if key_lengths is None else max(int(key_lengths[n]), 0)
        blocks = None if keep is None else torch.as_tensor(keep).expand(batch, heads, -1, -1)[n]
        return one_sequence(q, k[:, :count], v[:, :count], blocks, block, slopes[n], **options)

    if not offsets:
        results = [sequence(n, q[n], k[n], v[n]) for n in range(batch)]
        return tuple(map(torch.stack, zip(*results, strict=True)))
    out, lse = torch.zeros_like(q), q.new_full((heads, len(q)), -math.inf)
    for n in range(batch):
        rows, keys = (slice(*ends[n : n + 2].tolist()) for ends in offsets)
        part, lse[:, rows] = sequence(n, *(t.transpose(0, 1) for t in (q[rows], k[keys], v[keys])))
        out[rows] = part.transpose(0, 1)
    return out, lse


def assert_results(results, expected):
    (out, lse), (expected_out, expected_lse) = results, expected
    assert_accurate(out, expected_out)
    assert type_name(lse) == "float32"
    empty = expected_lse.isinf()
    assert (exact(lse)[empty] == -math.inf).all()
    assert_accurate(exact(lse)[~empty], expected_lse[~empty], type_name(out))


def check_both_passes(q, k, v, mask=None, keep=None, call=structjit.attention, **options):
    """The loss uses both results. `keep` says independently what the mask keeps."""
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    wide = [exact(tensor).requires_grad_() for tensor in (q, k, v)]
    results = call(*leaves, mask=mask, return_lse=True, **options)
    options.pop("max_length", None)
    expected = plain_attention(*wide, keep, mask and mask.block, **options)
    assert_results(results, expected)

    grads = [torch.randn_like(result) for result in results]
    expected_grads = torch.autograd.grad(expected, wide, [exact(grad) for grad in grads])
    for pair in zip(torch.autograd.grad(results, leaves, grads), expected_grads, strict=True):
        assert_accurate(*pair)


def random_inputs(device, dtype=torch.float32, queries=70, keys=70, heads=4, key_heads=2, d=16):
    shapes = (2, heads, queries, d), (2, key_heads, keys, d), (2, key_heads, keys, d)
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]
