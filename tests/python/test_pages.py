"""A paged KV cache."""

import math

import numpy as np
import pytest
import torch

import structjit
from attention_reference import assert_results, plain_attention
from support import assert_accurate, exact

FP8 = torch.float8_e4m3fn


def test_appending_writes_each_slot_and_no_other(arrays):
    cache = arrays.random((3, 2, 2, 4, 8))
    # FlashInfer's [pages, 2, heads, page size, d].
    k_pages, v_pages = (cache[:, half].swapaxes(1, 2) for half in range(2))
    k, v = arrays.random((3, 2, 8), seed=1), arrays.random((3, 2, 8), seed=2)
    expected = exact(cache)
    for token, page, row in ((0, 2, 3), (2, 0, 1)):
        expected[page, :, :, row] = torch.stack([exact(k)[token], exact(v)[token]])
    assert structjit.append_to_pages(k_pages, v_pages, k, v, arrays.make([11, -1, 1])) is None
    assert exact(cache).equal(expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_fp8_pages_round_as_pytorch_does_and_saturate(device, compiled):
    k, v = torch.randn(2, 8, 2, 16, device=device).bfloat16()
    k[0, 0, :3] = torch.tensor([math.inf, -1e4, math.nan])
    cache = torch.zeros(2, 2, 4, 2, 16, device=device).to(FP8)

    def append(cache, slots):
        structjit.append_to_pages(cache[0], cache[1], k, v, slots, k_scale=2**-8, v_scale=4.0)

    run = torch.compile(append, fullgraph=True) if compiled else append
    run(cache, torch.arange(8, device=device))
    expected = torch.stack([k.float() * 2**8, v.float() / 4]).clamp(-448, 448).to(FP8)
    torch.testing.assert_close(
        cache.float().flatten(1, 2), expected.float(), rtol=0, atol=0, equal_nan=True
    )


def test_autocast_gives_the_data_the_type_of_the_pages(device):
    pages, k = torch.zeros(1, 1, 1, 8, device=device).half(), torch.randn(1, 1, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        structjit.append_to_pages(pages, None, k, None, torch.tensor([0], device=device))
    assert pages[0].equal(k.half())


def test_a_write_is_never_lost_or_half_done(cpu):
    k, slots = np.ones((2, 1, 8), np.float32), np.array([0, 1])
    record = np.zeros((1, 2, 1, 8), [("k", np.float32), ("flag", np.int8)])
    for pages in (record["k"], np.zeros((1, 2, 1, 8), ">f4")):
        with pytest.raises(ValueError, match=r"k_pages .* cannot be used in place"):
            structjit.append_to_pages(pages, None, k, None, slots)
    pages = np.zeros((1, 2, 1, 8), np.float32)
    with pytest.raises(ValueError, match=r"slots\[1\] is 2147483647"):
        structjit.append_to_pages(pages, None, k, None, slots << 32)
    pages.flags.writeable = False
    with pytest.raises(ValueError, match="k_pages is read-only"):
        structjit.append_to_pages(pages, None, k, None, slots)
    assert not pages.any()


def test_only_pages_may_be_fp8(cpu):
    pages, k, slots = torch.zeros(1, 1, 1, 8), torch.zeros(1, 1, 8), torch.tensor([0])
    for call, name in (
        (lambda: structjit.append_to_pages(pages.to(FP8), None, k.to(FP8), None, slots), "k"),
        (lambda: structjit.hadamard_transform(k.to(FP8)), "x"),
        (
            lambda: structjit.append_to_pages(pages.to(torch.float8_e5m2), None, k, None, slots),
            "k_pages",
        ),
    ):
        with pytest.raises(TypeError, match=f"{name} holds torch.float8"):
            call()


class Cache:
    """Sequences in shuffled pages. All that they do not own is NaN, or is no page."""

    def __init__(self, device, lengths, page_size=16, widths=(32, 16), dtype=None, **scales):
        self.lengths, self.scales = torch.tensor(lengths, dtype=torch.int32, device=device), scales
        columns = max(lengths) // page_size + 2
        table = torch.randperm(len(lengths) * columns, device=device).view(-1, columns)
        positions = torch.arange(columns * page_size, device=device)
        slots = table[:, positions // page_size] * page_size + positions % page_size
        is_token = positions < self.lengths[:, None]
        self.table = table.masked_fill(~is_token[:, ::page_size], 10**9).int()
        self.slots = slots[is_token]
        self.pools = [
            torch.full((table.numel(), page_size, 2, d), math.nan, device=device).to(
                dtype or torch.bfloat16
            )
            for d in widths
        ]
        k, v = (torch.randn(sum(lengths), 2, d, device=device).bfloat16() for d in widths)
        structjit.append_to_pages(*self.pools, k, v, self.slots, **scales)

    def attend(self, q, call=structjit.paged_attention, **options):
        return call(q, *self.pools, self.table, self.lengths, **self.scales, **options)

    def expected(self, q, query_offsets=None, causal=True, **options):
        k, v = (
            exact(pool.float()).flatten(0, 1)[self.slots.cpu()] * self.scales.get(name, 1)
            for pool, name in zip(self.pools, ("k_scale", "v_scale"), strict=True)
        )
        keys = torch.tensor([0, *self.lengths.tolist()]).cumsum(0)
        queries = torch.arange(len(keys)) if query_offsets is None else query_offsets
        return plain_attention(exact(q), k, v, offsets=(queries, keys), causal=causal, **options)


def queries_of(device, tokens, d=32):
    return torch.randn(tokens, 4, d, device=device).bfloat16()


@pytest.mark.parametrize("page_size", [1, 16, 24])
def test_decoding_reads_only_each_sequence_s_own_tokens(device, page_size):
    cache, q = Cache(device, [300, 0, 1, 48], page_size), queries_of(device, 4)
    assert_results(cache.attend(q, return_lse=True), cache.expected(q))


@pytest.mark.parametrize("compiled", [False, True])
def test_prompts_chunks_and_decodes_in_one_call_on_fp8_pages(device, compiled):
    cache = Cache(device, [70, 200, 33, 9], dtype=FP8, k_scale=0.02, v_scale=0.5)
    q, sinks = queries_of(device, 115), torch.randn(4, device=device)
    options = {"query_offsets": torch.tensor([0, 70, 110, 111, 111], device=device)}
    options |= {"window": (50, 0), "softcap": 5, "alibi_slopes": torch.rand(4, device=device) / 8}
    call = structjit.paged_attention
    call = torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call
    results = cache.attend(q, call, sinks=sinks, return_lse=True, **options)
    assert_results(results, cache.expected(q, sinks=exact(sinks), **options))


@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_fp8_pages_leave_bfloat16_queries_their_range(device, size):
    cache, q = Cache(device, [70, 200], dtype=FP8), queries_of(device, 2) * size
    results = cache.attend(q, scale=0.2 / size, return_lse=True)
    assert_results(results, cache.expected(q, scale=0.2 / size))


def test_latent_attention(device):
    cache, q = Cache(device, [90, 17], widths=(576, 512)), queries_of(device, 2, 576)
    cache.pools[1] = cache.pools[0][..., :512]
    assert_results(cache.attend(q, scale=0.07, return_lse=True), cache.expected(q, scale=0.07))


def test_latent_values_in_fp8_have_the_scale_of_the_keys(device):
    pool = torch.zeros(1, 16, 1, 32, device=device).to(torch.float8_e4m3fn)
    k, q = torch.randn(9, 1, 32, device=device), torch.randn(1, 2, 32, device=device)
    structjit.append_to_pages(pool, None, k, None, torch.arange(9, device=device), k_scale=0.05)
    table, lengths = torch.tensor([[0]], device=device), torch.tensor([9], device=device)
    out = structjit.paged_attention(q, pool, pool[..., :16], table, lengths, k_scale=0.05)
    keys = pool[0, :9, 0].double() * 0.05
    assert_accurate(out, exact((q.double() @ keys.T / 32**0.5).softmax(-1) @ keys[:, :16]))


def test_a_score_mod_gets_the_query_s_position_among_the_keys(device):
    cache, q, slopes = Cache(device, [90, 17]), queries_of(device, 2), torch.rand(4, device=device)
    results = cache.attend(
        q, score_mod=lambda score, b, h, i, j: score - slopes[h] * (i - j), return_lse=True
    )
    assert_results(results, cache.expected(q, alibi_slopes=slopes))


def test_paged_attention_of_every_kind_of_array(arrays):
    q, (k, v) = arrays.random((1, 2, 8)), arrays.random((2, 3, 4, 2, 8), seed=1)
    out = structjit.paged_attention(q, k, v, arrays.make([[2, 0]]), arrays.make([7]))
    keys, values = (exact(pool)[[2, 0]].flatten(0, 1)[:7] for pool in (k, v))
    offsets = torch.tensor([0, 1]), torch.tensor([0, 7])
    assert_accurate(out, plain_attention(exact(q), keys, values, offsets=offsets)[0])


def test_autocast_gives_the_queries_the_type_of_the_pages(device):
    cache, q = Cache(device, [20]), queries_of(device, 1)
    with torch.autocast(device, torch.float16):
        assert cache.attend(q.float()).equal(cache.attend(q))


def test_what_paged_attention_refuses(cpu):
    cache, q = Cache(cpu, [20]), queries_of(cpu, 1)
    with pytest.raises(NotImplementedError, match="paged_attention has no gradient: detach"):
        cache.attend(q.clone().requires_grad_()).sum().backward()
    pages = np.zeros((1, 1, 1, 8), ">f4")
    with pytest.raises(ValueError, match="cannot be used in place"):
        structjit.paged_attention(pages[0], pages, pages, np.array([[0]]), np.array([1]))
    cache.table[0, 1] = 99
    with pytest.raises(ValueError, match=r"page_table\[0, 1\] is 99"):
        cache.attend(q)


@pytest.mark.gpu
def test_one_graph_serves_a_changing_batch(gpu):
    cache, q = Cache(gpu, [70, 200, 33]), queries_of(gpu, 80)
    offsets, graph = torch.zeros(4, dtype=torch.int32, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = cache.attend(q, query_offsets=offsets, return_lse=True)
    for step in ([0, 70, 71, 72], [0, 1, 2, 3], [0, 0, 47, 80]):
        offsets.copy_(torch.tensor(step))
        graph.replay()
        assert_results(results, cache.expected(q, offsets))
