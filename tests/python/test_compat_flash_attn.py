"""FlashAttention's interface, against attention's definition in float64."""

import math

import pytest
import torch

from attention_reference import assert_results, plain_attention
from structjit.compat.flash_attn import (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
from support import assert_accurate, exact


def tensors(device, *shapes):
    return [torch.randn(shape, device=device).bfloat16() for shape in shapes]


def by_head(*given):
    return [tensor.transpose(1, 2) for tensor in given]


def test_a_batch_with_every_option_by_position(device):
    leaves = [t.requires_grad_() for t in tensors(device, (2, 30, 4, 16), *[(2, 50, 2, 16)] * 2)]
    wide, slopes = [exact(t).requires_grad_() for t in leaves], torch.rand(2, 4, device=device) / 8
    out, lse, _ = flash_attn_func(*leaves, 0.0, 0.3, True, (20, -1), 4.0, slopes, True, True)
    expected = plain_attention(
        *by_head(*wide), scale=0.3, causal=True, window=(20, 0), softcap=4, alibi_slopes=slopes
    )
    assert out.is_contiguous()
    assert_results((*by_head(out), lse), expected)
    grad = torch.randn_like(out)
    gradients = torch.autograd.grad(by_head(expected[0]), wide, exact(grad))
    for pair in zip(torch.autograd.grad(out, leaves, grad), gradients, strict=True):
        assert_accurate(*pair)
    assert not flash_attn_func(*leaves, 0.5).equal(flash_attn_func(*leaves, 0.5))


def test_a_packed_batch_with_and_without_pages(device):
    q, k, v = tensors(device, (12, 4, 16), *[(27, 2, 16)] * 2)
    offsets = tuple(torch.tensor([[0, 9, 12], [0, 16, 27]], dtype=torch.int32, device=device))
    expected = plain_attention(*map(exact, (q, k, v)), offsets=offsets, causal=True)
    options = {"causal": True, "return_attn_probs": True}
    assert_results(flash_attn_varlen_func(q, k, v, *offsets, 9, 16, **options)[:2], expected)

    pages = [torch.cat([t, math.nan * t[:5]]).view(2, 16, 2, 16).flip(0) for t in (k, v)]
    options["block_table"] = torch.tensor([[1], [0]], dtype=torch.int32, device=device)
    assert_results(flash_attn_varlen_func(q, *pages, *offsets, 9, 16, **options)[:2], expected)


def turned(x, angles, interleaved):
    """A pair is a complex number. `angles` are [batch, length, pairs]."""
    x, pairs = exact(x), torch.arange(angles.shape[-1])
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    z = torch.complex(x[..., real], x[..., imaginary]) * (1j * angles[:, :, None]).exp()
    x[..., real], x[..., imaginary] = z.real, z.imag
    return x


@pytest.mark.parametrize(
    ("new", "causal", "interleaved"), [(1, True, True), (3, True, False), (3, False, True)]
)
@pytest.mark.parametrize("kind", ["plain", "cache_batch_idx", "cache_leftpad", "block_table"])
def test_a_step_rotates_appends_and_attends(device, kind, new, causal, interleaved):
    q, k, v, *caches = tensors(
        device, (2, new, 4, 32), *[(2, new, 2, 32)] * 2, *[(4, 16, 2, 32)] * 2
    )
    given = {"cache_batch_idx": [3, 1], "cache_leftpad": [2, 0], "block_table": [[2, 0], [1, 3]]}
    table = torch.tensor(given[kind] if kind in ("cache_batch_idx", "block_table") else [0, 1])
    table, lengths = table.view(2, -1), torch.tensor([15 if kind == "block_table" else 13, 4])
    angles = torch.rand(32, 8, dtype=torch.float64) * 6
    positions = lengths[:, None] + torch.arange(new)

    expected_caches = [exact(cache) for cache in caches]
    at = table.gather(1, positions // 16), positions % 16
    expected_caches[0][at] = turned(k, angles[positions], interleaved)
    expected_caches[1][at] = exact(v)
    expected = plain_attention(
        *by_head(turned(q, angles[positions if causal else positions[:, :1]], interleaved)),
        *by_head(*(cache[table].flatten(1, 2) for cache in expected_caches)),
        key_starts=given[kind] if kind == "cache_leftpad" else None,
        key_lengths=lengths + new,
        causal=causal,
    )

    options = {} if kind == "plain" else {kind: torch.tensor(given[kind], device=device).int()}
    options |= {"causal": causal, "rotary_interleaved": interleaved, "return_softmax_lse": True}
    rotary = (part.to(device, torch.float32) for part in (angles.cos(), angles.sin()))
    on_device = lengths.to(device, torch.int32)
    out, lse = flash_attn_with_kvcache(q, *caches, k, v, *rotary, on_device, **options)
    assert_results((*by_head(out), lse), expected)
    for pair in zip(caches, expected_caches, strict=True):
        assert_accurate(*pair)
    assert on_device.tolist() == lengths.tolist()


@pytest.mark.parametrize("length", [None, 11])
def test_a_cache_alone(device, length):
    q, k, v = tensors(device, (2, 1, 4, 16), *[(2, 20, 2, 16)] * 2)
    expected, _ = plain_attention(*by_head(*map(exact, (q, k[:, :length], v[:, :length]))))
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=length, num_splits=1)
    assert_accurate(out, *by_head(expected))


def test_a_full_cache_does_not_spill_into_the_next_sequence(device):
    q, k, *caches = tensors(device, *[(1, 1, 2, 16)] * 2, *[(2, 8, 2, 16)] * 2)
    before = caches[0].clone()
    if device == "cpu":
        with pytest.raises(ValueError, match="has only 16 slots"):
            flash_attn_with_kvcache(q, *caches, k, k, cache_seqlens=8)
    else:
        flash_attn_with_kvcache(q, *caches, k, k, cache_seqlens=8)
    assert caches[0].equal(before)


def test_what_it_cannot_do_is_refused(cpu):
    (x,), one = tensors(cpu, (1, 1, 1, 16)), torch.zeros(1, dtype=torch.int32)
    with pytest.raises(NotImplementedError, match="weights under dropout"):
        flash_attn_func(x, x, x, 0.1, return_attn_probs=True)
    for options, error, message in (
        ({"num_splits": 4}, NotImplementedError, "num_splits is 4"),
        ({"cache_leftpad": one, "cache_batch_idx": one}, NotImplementedError, "only one of"),
        ({"k": x, "v": x}, ValueError, "need cache_seqlens"),
        ({"k": x, "cache_seqlens": 0}, ValueError, "must come together"),
        ({"rotary_cos": x, "rotary_sin": x}, ValueError, "no new keys"),
    ):
        with pytest.raises(error, match=message):
            flash_attn_with_kvcache(x, x, x, **options)
