"""Attention by its definition, one sequence at a time, and a check of a call against it."""

import math

import torch
from torch.nn.functional import pad

import structjit
from support import assert_accurate, exact, type_name


def one_sequence(q, k, v, seen, added, slopes, sinks, factors=1, **options):
    """Tensors of [heads, length, d]. `factors` multiply the weights. Returns (out, lse)."""
    assert options.keys() <= {"causal", "window", "scale", "softcap"}
    scale, softcap, window = (options.get(name) for name in ("scale", "softcap", "window"))
    k, v = (tensor.repeat_interleave(len(q) // len(k), 0) for tensor in (k, v))
    i, j = torch.arange(q.shape[1])[:, None], torch.arange(k.shape[1])
    ahead = j - (i + len(j) - len(i))
    left, right = (math.inf if side in (None, -1) else side for side in window or (None, None))
    seen = seen & (-left <= ahead) & (ahead <= (0 if options.get("causal") else right))

    scores = q @ k.mT * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    weights = (scores - slopes[:, None, None] * ahead.abs() + added).exp() * seen
    total = weights.sum(2) + sinks.exp()[:, None]
    divisor = torch.where(total > 0, total, 1)
    out = (weights * factors) @ v / divisor[..., None]
    return out, torch.where(total > 0, divisor.log(), -math.inf)


def plain_attention(
    q,
    k,
    v,
    keep=None,
    block=None,
    *,
    alibi_slopes=0.0,
    key_lengths=None,
    offsets=None,
    bias=None,
    sinks=None,
    key_starts=None,
    query_lengths=None,
    factors=None,
    **options,
):
    """`keep` and `block` stand for the mask. Offsets are a pair. Returns (out, lse)."""
    batch, heads = len(offsets[0]) - 1 if offsets else len(q), q.shape[1]
    slopes = exact(alibi_slopes).expand(batch, heads)
    sinks = q.new_full((heads,), -math.inf) if sinks is None else sinks

    def sequence(n, q, k, v):
        rows = q.shape[1] if query_lengths is None else int(query_lengths[n])
        count = k.shape[1] if key_lengths is None else min(max(int(key_lengths[n]), 0), k.shape[1])
        i, j = torch.arange(rows)[:, None], torch.arange(count)
        seen, added = j >= (0 if key_starts is None else int(key_starts[n])), 0
        if keep is not None:
            blocks = torch.as_tensor(keep).expand(batch, heads, -1, -1)[n]
            seen = seen & blocks[:, i // block, j // block]
        if bias is not None:
            own = bias.expand(batch, heads, q.shape[1], k.shape[1])[n, :, :rows, :count]
            seen, added = (seen & own, 0) if own.dtype is torch.bool else (seen, own)
        dropped = 1 if factors is None else factors[n, :, :rows, :count]
        tensors = q[:, :rows], k[:, :count], v[:, :count]
        out, lse = one_sequence(*tensors, seen, added, slopes[n], sinks, dropped, **options)
        padding = q.shape[1] - rows
        return pad(out, (0, 0, 0, padding)), pad(lse, (0, padding), value=-math.inf)

    if not offsets:
        results = [sequence(n, q[n], k[n], v[n]) for n in range(batch)]
        return tuple(map(torch.stack, zip(*results, strict=True)))
    out, lse = q.new_zeros(*q.shape[:2], v.shape[2]), q.new_full((heads, len(q)), -math.inf)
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
    tensors = {"q": q, "k": k, "v": v}
    for name in ("bias", "sinks"):
        if name in options and options[name].is_floating_point():
            tensors[name] = options.pop(name)
    leaves = [tensor.detach().requires_grad_() for tensor in tensors.values()]
    wide = [exact(tensor).requires_grad_() for tensor in leaves]
    results = call(**dict(zip(tensors, leaves, strict=True)), mask=mask, return_lse=True, **options)
    for name in ("max_length", "batch_invariant", "repeatable"):
        options.pop(name, None)
    if "bias" in options:
        options["bias"] = options["bias"].cpu()
    options |= zip(tensors, wide, strict=True)
    expected = plain_attention(keep=keep, block=mask and mask.block, **options)
    assert_results(results, expected)

    grads = [torch.randn_like(result) for result in results]
    expected_grads = torch.autograd.grad(expected, wide, [exact(grad) for grad in grads])
    for pair in zip(torch.autograd.grad(results, leaves, grads), expected_grads, strict=True):
        assert_accurate(*pair, type_name(q))


def random_inputs(device, dtype=torch.float32, queries=70, keys=70, heads=4, key_heads=2, d=16):
    shapes = (2, heads, queries, d), (2, key_heads, keys, d), (2, key_heads, keys, d)
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]
