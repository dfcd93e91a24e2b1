"""Attention's values, gradients and errors, against float64."""

import math

import numpy as np
import pytest
import torch

import structjit
from attention_reference import assert_results, check_both_passes, plain_attention, random_inputs
from structjit import BlockMask, attention
from support import assert_accurate, exact

OPTIONS = {
    "dense": {},
    "causal": {"causal": True},
    "window": {"window": (20, 3), "scale": 0.2},
    "no left bound": {"window": (None, 5)},
    "soft cap": {"softcap": 1.5, "causal": True},
}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_options_on_both_sides_of_a_block_edge(device, dtype, name):
    for queries, keys in [(65, 127), (127, 65), (128, 128)]:
        check_both_passes(*random_inputs(device, dtype, queries, keys), **OPTIONS[name])


@pytest.mark.parametrize(("dtype", "d"), [("float16", 64), ("bfloat16", 128), ("float16", 40)])
def test_every_option_at_once(device, dtype, d):
    keep = torch.rand(2, 4, 5, 7) < 0.6
    check_both_passes(
        *random_inputs(device, getattr(torch, dtype), 150, 200, d=d),
        mask=BlockMask.from_blocks(keep, 32),
        keep=keep,
        window=(90, 20),
        softcap=3,
        alibi_slopes=torch.rand(4, device=device) / 8,
        key_lengths=torch.tensor([200, 77], device=device),
    )


def test_every_kind_of_array(arrays):
    q, k, v = (arrays.random((2, 2, 40, 16), seed=seed) for seed in range(3))
    keep = np.random.default_rng(0).random((3, 3)) < 0.6
    options = {
        "alibi_slopes": arrays.random((2, 2)),
        "key_lengths": arrays.make(np.array([2**40, 19])),
    }
    for mask in (BlockMask.from_blocks(blocks, 16) for blocks in (keep, arrays.make(keep))):
        results = attention(q, k, v, mask=mask, return_lse=True, **options)
        assert {type(result) for result in results} == {type(q)}
        assert_results(results, plain_attention(*map(exact, (q, k, v)), keep, 16, **options))


def test_a_packed_batch_of_every_kind_of_array(arrays):
    q, k, v = (arrays.random((30, 2, 16), seed=seed) for seed in range(3))
    offsets = arrays.make(np.array([2, 9, 9, 27], np.int32))
    expected = plain_attention(*map(exact, (q, k, v)), offsets=(offsets, offsets))
    for longest in (None, 18, 1, 1000):
        results = attention(q, k, v, offsets=offsets, max_length=longest, return_lse=True)
        assert_results(results, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_packed_tokens_in_no_sequence_get_zeros(device, dtype):
    q = torch.randn(100, 4, 16, device=device).to(dtype)
    k, v = torch.randn(2, 150, 2, 16, device=device).to(dtype)
    offsets = tuple(torch.tensor([[3, 70, 70, 90], [0, 80, 85, 140]], device=device))
    check_both_passes(q, k, v, causal=True, offsets=offsets, max_length=(67, 80))


def test_the_maximum_length_is_only_a_hint(device):
    v = torch.arange(8.0, device=device)[:, None, None].expand(8, 1, 16)
    offsets = torch.tensor([0, 8], device=device)
    assert (attention(0 * v, 0 * v, v, offsets=offsets, max_length=4) == 3.5).all()
    q, k, v = torch.randn(3, 400, 2, 16, device=device)
    check_both_passes(q, k, v, causal=True, offsets=(50 * offsets,) * 2, max_length=30)


def test_key_lengths_in_the_other_byte_order(cpu):
    q, k, v = (tensor.numpy() for tensor in random_inputs(cpu))
    expected = attention(q, k, v, key_lengths=np.array([70, 9], np.int32))
    for dtype in (">i4", ">i8"):
        assert (attention(q, k, v, key_lengths=np.array([70, 9], dtype)) == expected).all()


@pytest.mark.parametrize("deviation", [1, 10])
def test_float32_gradients_of_sharp_attention_are_as_close_as_pytorchs(device, deviation):
    q, k, v, grad = torch.randn(4, 2, 4, 512, 64, device=device)

    def gradients(function, convert):
        leaves = [convert(t).requires_grad_() for t in (deviation * q, deviation * k, v)]
        return torch.autograd.grad(function(*leaves), leaves, convert(grad))

    theirs = torch.nn.functional.scaled_dot_product_attention
    results = gradients(attention, torch.clone), gradients(theirs, torch.clone)
    for own, peer, expected in zip(*results, gradients(theirs, exact), strict=True):
        assert (exact(own) - expected).norm() <= 2 * (exact(peer) - expected).norm()


def test_heads_after_the_sequence_keep_their_layout(device):
    fused = torch.randn(2, 50, 3, 4, 16, device=device, requires_grad=True)
    q, k, v = (tensor.transpose(1, 2) for tensor in fused.unbind(2))
    out = attention(q, k, v)
    for result in (out, *torch.autograd.grad(out, (q, k, v), torch.randn_like(out))):
        assert result.transpose(1, 2).is_contiguous()
    check_both_passes(q, k, v)


def test_rows_that_are_not_contiguous(device):
    q, k, v = random_inputs(device)
    check_both_passes(q.mT.contiguous().mT, k[:1].expand_as(k), v)


def test_the_conveniences(device):
    q, k, v = random_inputs(device)
    wide = [exact(tensor) for tensor in (q, k, v)]
    for causal in (False, True):
        expected, _ = plain_attention(*wide, window=(9, 9), causal=causal)
        assert_accurate(structjit.local_attention(q, k, v, 9, causal=causal), expected)
    mask = BlockMask.local(70, 0, 16)
    expected, _ = plain_attention(*wide, torch.eye(5, dtype=torch.bool), 16, causal=True)
    assert_accurate(structjit.block_sparse_attention(q, k, v, mask, causal=True), expected)


@pytest.mark.parametrize(("wanted", "result"), [(0, 0), (1, 1), (2, 0)])
def test_one_gradient_from_one_result(device, wanted, result):
    tensors = random_inputs(device)
    wide = [exact(tensor) for tensor in tensors]
    for inputs in (tensors, wide):
        inputs[wanted].requires_grad_()
    attention(*tensors, return_lse=True)[result].square().sum().backward()
    plain_attention(*wide)[result].square().sum().backward()
    assert_accurate(tensors[wanted].grad, wide[wanted].grad)


def test_a_gradient_through_vmap(device):
    q, k, v = random_inputs(device)
    leaf, wide = q.requires_grad_(), exact(q).requires_grad_()
    torch.vmap(attention)(q[:, None], k[:, None], v[:, None]).square().sum().backward()
    plain_attention(wide, exact(k), exact(v))[0].square().sum().backward()
    assert_accurate(leaf.grad, wide.grad)


def test_a_row_with_no_key(device):
    q = torch.zeros(1, 1, 3, 8, device=device, requires_grad=True)
    k = torch.zeros(1, 1, 2, 8, device=device, requires_grad=True)
    v = (k.detach() + torch.tensor([[2], [4]], device=device)).requires_grad_()
    out, lse = attention(q, k, v, causal=True, return_lse=True)
    out.backward(torch.ones_like(out))
    assert out[0, 0, :, 0].tolist() == pytest.approx([0, 2, 3])
    assert lse[0, 0].tolist() == pytest.approx([-math.inf, 0, math.log(2)], abs=1e-6)
    assert v.grad[0, 0, :, 0].tolist() == pytest.approx([1.5, 0.5])
    assert not q.grad.any()
    assert not k.grad.any()


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_no_tokens(device, queries, keys):
    check_both_passes(*random_inputs(device, queries=queries, keys=keys))


def test_autocast_casts_all_three_and_keeps_the_slopes_wide(device):
    q, k, v = random_inputs(device)
    slopes = torch.rand(4, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        out, lse = attention(q, k.half(), v, alibi_slopes=slopes, return_lse=True)
    assert out.dtype == torch.bfloat16
    rounded = (exact(tensor.bfloat16()) for tensor in (q, k.half(), v))
    assert_results((out, lse), plain_attention(*rounded, alibi_slopes=slopes))


def test_deterministic_mode_repeats_the_gradients(device):
    torch.use_deterministic_algorithms(True)
    inputs = random_inputs(device, torch.bfloat16, 600, 600, d=64)
    check_both_passes(*inputs)
    out = attention(*(tensor.requires_grad_() for tensor in inputs))
    grad = torch.randn_like(out)
    first, *others = (torch.autograd.grad(out, inputs, grad, retain_graph=True) for _ in range(10))
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_a_long_window_takes_memory_linear_in_the_length(device):
    length, window = 131072, (63, 0)
    inputs = [torch.randn(1, 1, length, 16, device=device, requires_grad=True) for _ in range(3)]
    out = attention(*inputs, window=window)
    out.square().sum().backward()
    # The last 64 results, and the gradients of as many tokens, depend on the last 128 alone.
    tails = [exact(tensor[:, :, -128:]).requires_grad_() for tensor in inputs]
    expected, _ = plain_attention(*tails, window=window)
    expected.square().sum().backward()
    pairs = [(out, expected), *((a.grad, b.grad) for a, b in zip(inputs, tails, strict=True))]
    for result, reference in pairs:
        assert_accurate(result[:, :, -64:], reference[:, :, -64:])


def test_one_compiled_graph_serves_every_packed_batch(device):
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, dynamic=True, backend="aot_eager")

    def check(*ends):
        q, k, v = (torch.randn(ends[-1], 2, 16, device=device) for _ in range(3))
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        check_both_passes(q, k, v, call=compiled, offsets=(offsets,) * 2, max_length=ends[1])

    check(0, 20, 30)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(0, 45, 50, 51, 90)


@pytest.mark.gpu
def test_one_graph_serves_every_decoding_step(gpu):
    q, k, v = random_inputs(gpu, torch.bfloat16, queries=1, keys=3000, d=64)
    cache = torch.full((2, *k.shape), math.nan, dtype=k.dtype, device=gpu)
    lengths = torch.zeros(2, dtype=torch.int32, device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = attention(q, *cache, causal=True, key_lengths=lengths, return_lse=True)
    for step in (0, 1, 129, 1500):
        lengths.copy_(torch.tensor([step, 2 * step]))
        for n, count in enumerate(lengths.tolist()):
            cache[0, n, :, :count], cache[1, n, :, :count] = k[n, :, :count], v[n, :, :count]
        graph.replay()
        assert_results(results, plain_attention(*map(exact, (q, k, v)), key_lengths=lengths))


def test_bad_arguments_are_named(cpu):
    q, k, v = random_inputs(cpu)
    lengths = torch.tensor([1, 2])
    for changes, error, message in [
        ({"q": q[..., :12]}, ValueError, "k has shape .* the batch and head dimension of q"),
        ({"v": v.repeat(1, 1, 1, 17)}, ValueError, "v has a head dimension of 272"),
        ({"bias": torch.ones(3, 70)}, ValueError, "bias has shape .* does not broadcast"),
        ({"bias": torch.ones(70, 70).long()}, TypeError, "bias holds torch.int64"),
        ({"bias": torch.ones(70, 70).half()}, TypeError, "bias is f16"),
        ({"sinks": torch.ones(2)}, ValueError, "sinks has shape"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"dropout": -0.1}, ValueError, "dropout is -0.1"),
        ({"key_starts": lengths[:1]}, ValueError, "key_starts has shape"),
        ({"query_lengths": lengths.float()}, TypeError, "query_lengths holds float32"),
        ({"q": q[:, :3]}, ValueError, "q has 3 heads and k has 2"),
        ({"q": q[0, 0, 0, 0], "return_lse": True}, ValueError, "q has shape .* but needs"),
        ({"q": q.double()}, TypeError, "q is f64, but must be f32, f16 or bf16"),
        ({"q": [1.0], "mask": BlockMask.local(70, 0)}, TypeError, "q has type list"),
        ({"v": v[:, :, 1:]}, ValueError, "v has shape"),
        ({"mask": BlockMask.local(200, 0)}, ValueError, "4 by 4 blocks of 64, but 70 queries"),
        ({"mask": torch.ones(70, 70)}, TypeError, "mask .* must be a structjit.BlockMask"),
        ({"mask": torch.ones(70, 70).bool()}, TypeError, "boolean or additive array as bias="),
        ({"window": 5}, TypeError, "window is 5, but must be a pair"),
        ({"window": (1.5, 0)}, TypeError, r"window\[0\] has type float"),
        ({"window": (-2, 0)}, ValueError, "-1 for no bound"),
        ({"scale": math.nan}, ValueError, "scale is nan"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"alibi_slopes": torch.ones(3)}, ValueError, "alibi_slopes has shape"),
        ({"key_lengths": [1, 2]}, TypeError, "key_lengths has type list"),
        ({"key_lengths": lengths.numpy()}, TypeError, "key_lengths .* same kind of array"),
        ({"key_lengths": lengths.float()}, TypeError, "key_lengths holds float32"),
        ({"key_lengths": lengths.to("meta")}, ValueError, "key_lengths is on meta"),
        ({"key_lengths": lengths[:1]}, ValueError, "one for each sequence"),
        ({"offsets": lengths}, ValueError, r"\[tokens, heads, d\] in a packed batch"),
        ({"offsets": (0, 3, 9)}, ValueError, "offsets is a tuple of 3"),
        ({"max_length": 5}, ValueError, "there are no offsets"),
    ]:
        with pytest.raises(error, match=message):
            attention(**{"q": q, "k": k, "v": v} | changes)
    with pytest.raises(NotImplementedError, match="no gradient for alibi_slopes"):
        attention(q, k, v, alibi_slopes=torch.ones(4, requires_grad=True)).sum().backward()
    with pytest.raises(TypeError, match="mask has type NoneType"):
        structjit.block_sparse_attention(q, k, v, None)
    with pytest.raises(TypeError, match="window_size has type NoneType"):
        structjit.local_attention(q, k, v, None)
