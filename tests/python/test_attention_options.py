"""What models ask of attention: a bias, dropout, sinks, padding and widths, against float64."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import structjit
from attention_reference import assert_results, check_both_passes, plain_attention, random_inputs
from structjit import BlockMask, attention
from support import assert_accurate, exact

TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@TYPES
@pytest.mark.parametrize("shape", [(2, 4, 70, 90), (4, 70, 90), (2, 1, 1, 90), (70, 90)], ids=str)
def test_a_bias_broadcasts_and_has_a_gradient(device, dtype, shape):
    inputs, bias = random_inputs(device, dtype, keys=90), torch.randn(shape, device=device)
    check_both_passes(*inputs, bias=bias.to(dtype), causal=True)
    check_both_passes(*inputs, bias=bias > -0.5, causal=True)


@pytest.mark.parametrize("shape", [(70, 70), (70,), (64, 1, 1, 70), (4, 70, 70)], ids=str)
def test_threads_that_share_a_bias_lose_no_term_of_its_gradient(cpu, shape):
    structjit.configure(num_threads=4)
    inputs = torch.randn(3, 64, 4, 70, 8)
    # Its gradient has the same layout, with the keys outermost.
    bias = torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))).requires_grad_()
    wide = exact(bias).requires_grad_()
    plain_attention(*exact(inputs), bias=wide)[0].square().sum().backward()
    for _ in range(10):
        (gradient,) = torch.autograd.grad(attention(*inputs, bias=bias).square().sum(), bias)
        assert_accurate(gradient, wide.grad)


def test_minus_infinity_hides_a_key_and_a_row_with_none_gives_zero(device):
    bias = torch.randn(70, 70, device=device)
    bias[bias < 0] = bias[5] = -math.inf
    check_both_passes(*random_inputs(device, torch.bfloat16), bias=bias)


@pytest.mark.parametrize("name", ["bias", "sinks"])
def test_it_alone_may_need_a_gradient(device, name):
    inputs = random_inputs(device)
    leaf = torch.randn({"bias": (70, 70), "sinks": (4,)}[name], device=device, requires_grad=True)
    wide = exact(leaf).requires_grad_()
    attention(*inputs, **{name: leaf}).square().sum().backward()
    plain_attention(*map(exact, inputs), **{name: wide})[0].square().sum().backward()
    assert_accurate(leaf.grad, wide.grad)


@TYPES
def test_sinks_with_rows_that_see_no_key(device, dtype):
    sinks = torch.randn(4, device=device)
    check_both_passes(*random_inputs(device, dtype, keys=50), sinks=sinks, window=(20, 0))


@TYPES
def test_padding_on_either_side_is_never_read(device, dtype):
    starts, lengths = torch.tensor([[0, 33], [41, 70]], device=device)
    options = {"key_starts": starts, "key_lengths": lengths, "query_lengths": lengths}
    q, k, v = random_inputs(device, dtype)
    for tensor in (q, k, v):
        tensor[0, :, 41:] = math.nan
    check_both_passes(q, k, v, causal=True, **options)
    expected = attention(q, k, v, causal=True, **options)
    k[1, :, :33] = v[1, :, :33] = math.nan
    assert attention(q, k, v, causal=True, **options).equal(expected)


@pytest.mark.parametrize(("d", "width"), [(192, 128), (20, 52), (1, 3)])
def test_values_have_their_own_width_and_results_the_layout_of_q(device, d, width):
    q, k, v = (
        torch.randn(2, 70, 2, own, device=device).bfloat16().transpose(1, 2)
        for own in (d, d, width)
    )
    check_both_passes(q, k, v, causal=True)
    out = attention(q.requires_grad_(), k, v)
    assert out.transpose(1, 2).is_contiguous()
    out += 1


def test_the_options_of_every_kind_of_array(arrays):
    q, k, v = (arrays.random((2, 9, 2, d), seed=d).swapaxes(1, 2) for d in (12, 12, 20))
    numbers = {"key_starts": arrays.make([0, 2]), "query_lengths": arrays.make([5, 9])}
    sinks, bias = arrays.random((2,)), arrays.random((9, 9))
    for own, plain in ((bias, exact(bias)), (bias > 0, exact(bias) > 0)):
        results = attention(q, k, v, bias=own, sinks=sinks, return_lse=True, **numbers)
        wide = map(exact, (q, k, v))
        assert_results(results, plain_attention(*wide, bias=plain, sinks=exact(sinks), **numbers))
    dropped = [exact(attention(q, k, v, dropout=0.5)) for _ in range(2)]
    assert dropped[0].isfinite().all()
    assert not dropped[0].equal(dropped[1])


def kept_weights(q, k, rate, call=attention):
    """With scores of 0 and the identity for values, the result shows which weights are kept."""
    identity = torch.eye(k.shape[2], dtype=q.dtype, device=q.device).expand(*k.shape[:2], -1, -1)
    return exact(call(torch.zeros_like(q), k, identity, dropout=rate)) != 0


@TYPES
def test_dropout_is_the_same_in_both_passes_and_follows_the_seed(device, dtype):
    q, k, v = inputs = random_inputs(device, dtype, keys=64)
    torch.manual_seed(1)
    kept = kept_weights(q, k, 0.25)
    assert kept.double().mean() == pytest.approx(0.75, abs=0.01)
    assert not kept.equal(kept_weights(q, k, 0.25))

    def seeded(factors, **arguments):
        torch.manual_seed(1)
        return attention(dropout=0.25, **arguments)

    keep, bias = torch.rand(2, 4, 5, 4) < 0.7, torch.randn(70, 64, device=device)
    options = {"call": seeded, "factors": kept / 0.75}
    check_both_passes(*inputs, causal=True, **options)
    check_both_passes(q, k, v, BlockMask.from_blocks(keep, 16), keep, bias=bias, **options)


@pytest.mark.parametrize("way", ["checkpoint", "compile", "both"])
def test_dropout_when_it_is_recomputed_or_compiled(device, way):
    def call(*inputs, **options):
        if way == "compile":
            return attention(*inputs, **options)
        return checkpoint(lambda *own: attention(*own, **options), *inputs, use_reentrant=False)

    torch.compiler.reset()
    run = call if way == "checkpoint" else torch.compile(call, fullgraph=True)
    q, k, _ = random_inputs(device, keys=16, key_heads=4)
    identity = torch.eye(16, device=device).repeat(2, 4, 1, 1).requires_grad_()
    weights = run(q, k, identity, dropout=0.5)
    grad = torch.randn_like(weights)
    assert_accurate(
        torch.autograd.grad(weights, identity, grad)[0], exact(weights).mT @ exact(grad)
    )
    assert not weights.equal(run(q, k, identity, dropout=0.5))


def test_checkpointing_with_a_boolean_bias_or_captured_integers(device):
    seen, documents = torch.rand(70, 70, device=device) < 0.5, torch.arange(70, device=device) // 30
    mask = BlockMask.from_function(lambda b, h, i, j: documents[i] == documents[j], 1, 1, 70, 70)
    for options, bias in (
        ({"bias": seen}, seen),
        ({"mask": mask}, documents[:, None] == documents),
    ):

        def call(q, k, v, options=options, **unused):
            own = partial(attention, return_lse=True, **options)
            return checkpoint(own, q, k, v, use_reentrant=False)

        check_both_passes(*random_inputs(device), call=call, bias=bias)


def test_dropout_follows_the_randomness_of_vmap(device):
    q, k, v = (tensor.expand(2, *tensor.shape) for tensor in random_inputs(device))
    for randomness in ("same", "different"):
        out = torch.vmap(attention, randomness=randomness)(q, k, v, dropout=0.5)
        assert out[0].equal(out[1]) == (randomness == "same")


def test_numpy_s_seed_repeats_dropout(cpu):
    q, k, v = (tensor.numpy() for tensor in random_inputs(cpu))
    results = []
    for _ in range(2):
        np.random.seed(3)  # noqa: NPY002
        results.append(attention(q, k, v, dropout=0.5))
    assert (results[0] == results[1]).all()


@pytest.mark.gpu
def test_each_replay_of_a_graph_drops_other_weights(gpu):
    inputs, graph = random_inputs(gpu, torch.bfloat16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attention(*inputs, dropout=0.5)
    results = []
    for seed in (1, None, 1):
        if seed is not None:
            torch.manual_seed(seed)
        graph.replay()
        results.append(out.clone())
    assert [results[0].equal(other) for other in results[1:]] == [False, True]


def test_vmap_keeps_each_sequence_s_own_bias(device):
    q, k, v = random_inputs(device, queries=5, keys=5)
    examples, bias = torch.stack([q, -q, 2 * q]), torch.randn(2, 1, 5, 5, device=device)
    found = torch.vmap(lambda own: attention(own, k, v, bias=bias))(examples)
    expected = [plain_attention(*map(exact, (own, k, v)), bias=exact(bias))[0] for own in examples]
    assert_accurate(found, torch.stack(expected))


def test_autocast_rounds_neither_the_bias_nor_the_sinks(device):
    inputs = random_inputs(device)
    bias, sinks = 300 + torch.randn(70, 70, device=device), torch.randn(4, device=device).half()
    for own in (bias, bias.half()):
        with torch.autocast(device, torch.bfloat16):
            results = attention(*inputs, bias=own, sinks=sinks, return_lse=True)
        rounded = (exact(tensor.bfloat16()) for tensor in inputs)
        assert_results(results, plain_attention(*rounded, bias=exact(own), sinks=exact(sinks)))


def test_batch_invariant_bits_do_not_depend_on_the_batch_or_the_chunk(device):
    q, k, v = random_inputs(device, torch.bfloat16, 700, 700, d=64)
    options = {"causal": True, "batch_invariant": True}
    whole = attention(q, k, v, **options)
    for first, end in ((699, 700), (300, 301), (130, 517)):
        part = attention(q[1:, :, first:end], k[1:, :, :end], v[1:, :, :end], **options)
        assert part.equal(whole[1:, :, first:end])


def test_repeatable_reaches_the_backward_pass(device):
    inputs = random_inputs(device, torch.bfloat16, 600, 600, d=64)
    check_both_passes(*inputs, repeatable=True)
    out = attention(*(tensor.requires_grad_() for tensor in inputs), repeatable=True)
    grad = torch.randn_like(out)
    first, *others = (torch.autograd.grad(out, inputs, grad, retain_graph=True) for _ in range(5))
    assert all(all(map(torch.equal, first, other)) for other in others)
