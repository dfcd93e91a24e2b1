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
        with pytest.raises(ValueError, match=r"cache_seqlens\[0\] is 8 and k adds 1"):
            flash_attn_with_kvcache(q, *caches, k, k, cache_seqlens=8)
    else:
        flash_attn_with_kvcache(q, *caches, k, k, cache_seqlens=8)
    assert caches[0].equal(before)


def step(device, kind):
    """The arguments of a good call, in which a sequence has room for 8 tokens."""
    cache = (4, 4 if kind == "block_table" else 8, 2, 16)
    given = tensors(device, (2, 1, 4, 16), cache, cache, *[(2, 1, 2, 16)] * 2)
    call = dict(zip(("q", "k_cache", "v_cache", "k", "v"), given, strict=True))
    tables = {"cache_batch_idx": [3, 1], "cache_leftpad": [2, 0], "block_table": [[2, 0], [1, 3]]}
    if kind in tables:
        call[kind] = torch.tensor(tables[kind], device=device)
    return call | {"cache_seqlens": torch.tensor([5, 2], device=device)}


def assert_refused(call, message, function=flash_attn_with_kvcache):
    before = {name: call[name].clone() for name in ("k_cache", "v_cache")}
    with pytest.raises((TypeError, ValueError), match=message):
        function(**call)
    assert all(call[name].equal(cache) for name, cache in before.items())


KINDS = ["plain", "cache_batch_idx", "cache_leftpad", "block_table"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_refused_step_leaves_the_cache_alone(device, kind):
    call = step(device, kind)
    q, k, lengths = call["q"], call["k"], call["cache_seqlens"]
    for change, message in (
        ({"q": q[:, :, :3]}, "q has 3 heads"),
        ({"q": q.float()}, "bfloat16|bf16"),
        ({"q": q[..., :8]}, "head dimension of q"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"softmax_scale": math.nan}, "scale is"),
        ({"alibi_slopes": torch.ones(3, device=device)}, "alibi_slopes"),
        ({"alibi_slopes": torch.ones(3, 4, device=device)}, "alibi_slopes"),
        ({"window_size": (-2, 0)}, "window is"),
        ({"window_size": (1, 2, 3)}, "window is"),
        ({"k": k[:1], "v": k[:1]}, "k has shape"),
        ({"v": k.transpose(0, 1)}, "v has shape"),
        ({"cache_seqlens": lengths[:1]}, "cache_seqlens has shape"),
        ({"cache_seqlens": lengths.float()}, "cache_seqlens holds float32"),
        ({"cache_seqlens": 2.5}, "cache_seqlens has type float"),
    ):
        assert_refused(call | change, message)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_lengths_are_named_on_the_cpu(cpu, kind):
    call, rotary = step(cpu, kind), torch.ones(5, 4)
    for change, message in (
        ({"cache_seqlens": torch.tensor([2, 8])}, r"cache_seqlens\[1\] is 8 and k adds 1"),
        ({"cache_seqlens": torch.tensor([2, -1])}, r"cache_seqlens\[1\] is -1"),
        ({"cache_seqlens": torch.tensor([99, 2]), "k": None, "v": None}, "is 99, .* only 8 tokens"),
        ({"rotary_cos": rotary, "rotary_sin": rotary}, "rotary_cos has 5 positions, but needs 6"),
        ({"rotary_cos": rotary, "rotary_sin": rotary[:3]}, "rotary_sin has shape"),
    ):
        assert_refused(call | change, message)


@pytest.mark.parametrize("bad", [-1, 4])
def test_bad_pages_are_named_on_the_cpu(cpu, bad):
    call = step(cpu, "cache_batch_idx")
    call["cache_batch_idx"][1] = bad
    assert_refused(call, rf"cache_batch_idx\[1\] is {bad}, but k_cache has 4 sequences")
    for row, column in (0, 0), (0, 1), (1, 0):
        call = step(cpu, "block_table")
        call["block_table"][row, column] = bad
        assert_refused(call, rf"block_table\[{row}, {column}\] is {bad}, but k_cache has 4 pages")


def test_pages_that_a_step_does_not_touch_may_be_anything(device):
    call = step(device, "block_table") | {"window_size": (1, 0)}
    expected = flash_attn_with_kvcache(**call)
    call["block_table"][0, 0] = call["block_table"][1, 1] = -1
    assert flash_attn_with_kvcache(**call).equal(expected)
    if device == "cpu":
        assert_refused(call | {"window_size": (2, 0)}, r"block_table\[0, 0\] is -1")


@pytest.mark.parametrize("kind", ["plain", "block_table"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_step_compiles_whole(device, kind, dynamic):
    torch.compiler.reset()
    call = step(device, kind)
    copies = {name: tensor.clone() for name, tensor in call.items()}
    compiled = torch.compile(
        flash_attn_with_kvcache, fullgraph=True, backend="aot_eager", dynamic=dynamic
    )
    assert compiled(**copies).equal(flash_attn_with_kvcache(**call))
    assert copies["k_cache"].equal(call["k_cache"])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("kind", ["plain", "block_table"])
def test_a_refused_step_leaves_the_cache_alone_when_compiled(device, kind, backend):
    call, rotary = step(device, kind), torch.ones(6, 4)
    changes = [({"q": call["q"][:, :, :3]}, "q has 3 heads"), ({"softcap": -1.0}, "softcap is -1")]
    if device == "cpu" and kind == "block_table":
        changes[1] = {kind: torch.tensor([[4, 0], [1, 3]])}, r"block_table\[0, 0\] is 4"
    if device == "cpu" and backend == "aot_eager":
        longer = {"q": call["q"].repeat(1, 2, 1, 1), "causal": True}
        changes.append((longer | {"rotary_cos": rotary, "rotary_sin": rotary}, "but needs 7"))
    for change, message in changes:
        torch.compiler.reset()
        compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend=backend)
        assert_refused(call | change, message, compiled)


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
