"""FlexAttention's programs, against PyTorch's own unfused implementation in float64."""

import pytest
import torch
from torch.nn.attention import flex_attention as theirs

import structjit
from attention_reference import random_inputs
from structjit.compat import flex_attention as ours
from support import assert_accurate, exact
from test_user_functions import plain

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.compile|return_lse)")


def causal(b, h, i, j):
    return i >= j


def packed_documents(device):
    ids = torch.repeat_interleave(torch.tensor([100, 37, 163])).to(device)
    return ours.and_masks(causal, ours.or_masks(lambda b, h, i, j: ids[i] == ids[j], prefix))


def prefix(b, h, i, j):
    return j < 3 + h


def alibi(slopes):
    return lambda score, b, h, i, j: score + slopes[h] * (j - i)


@pytest.mark.parametrize("sizes", [128, 32, (256, 64)], ids=str)
def test_a_block_mask_is_pytorchs_own(device, sizes):
    arguments = packed_documents(device), None, 4, 260, 300, device, sizes
    mask, expected = ours.create_block_mask(*arguments), theirs.create_block_mask(*arguments)
    assert isinstance(mask, theirs.BlockMask)
    for own, other in zip(mask.as_tuple(), expected.as_tuple(), strict=True):
        assert torch.equal(own, other) if isinstance(own, torch.Tensor) else own == other

    q, k, v = random_inputs(device, queries=260, keys=300)
    out = ours.flex_attention(q, k, v, block_mask=mask, enable_gqa=True)
    assert_accurate(out, plain(*map(exact, (q, k, v)), mask_mod=packed_documents("cpu")))


def test_positions_count_from_the_first_query_with_any_widths(device):
    q, k, _ = random_inputs(device, queries=20, keys=90, d=12, key_heads=4)
    v = torch.randn(1, 4, 90, 20, device=device)
    mask = ours.create_block_mask(causal, 2, None, 20, 90, device)
    out, lse = ours.flex_attention(q, k[:1], v, block_mask=mask, return_lse=True)
    wide = [exact(t) for t in (q, k[:1], v)]
    assert_accurate(out, plain(*wide, mask_mod=causal))
    scores = (wide[0] @ wide[1].mT / 12**0.5).where(torch.ones(20, 90).tril() > 0, -torch.inf)
    assert_accurate(lse, scores.logsumexp(-1))


def test_it_agrees_with_pytorch_on_lists_that_the_function_does_not_explain(cpu):
    """The lists are of sequence 0, and a full block is not evaluated."""
    q, k, v = random_inputs(cpu, queries=64, keys=64, key_heads=4)
    counts, indices = (
        torch.ones(1, 1, 2, dtype=torch.int32),
        torch.tensor([[[[0, 1], [1, 0]]]]).int(),
    )
    mask = theirs.BlockMask.from_kv_blocks(
        counts, indices, BLOCK_SIZE=32, mask_mod=lambda b, h, i, j: (i + j) % 3 != b
    )
    expected = plain(
        *map(exact, (q, k, v)),
        mask_mod=lambda b, h, i, j: mask.mask_mod(b, h, i, j) & (i // 32 == j // 32),
    )
    assert_accurate(ours.flex_attention(q, k, v, block_mask=mask), expected)


def test_from_flex_takes_any_function(device):
    mask = theirs.create_block_mask(packed_documents(device), None, 4, 300, 300, device)
    q, k, v = random_inputs(device, queries=300, keys=300)
    out = structjit.attention(q, k, v, mask=structjit.BlockMask.from_flex(mask))
    assert_accurate(out, plain(*map(exact, (q, k, v)), mask_mod=packed_documents("cpu")))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_training_as_one_compiled_graph(device, backend):
    rule = packed_documents(device)

    def layer(q, k, v, slopes, mask=None):
        mask = ours.create_block_mask(rule, None, 4, 300, 300, device) if mask is None else mask
        return ours.flex_attention(q, k, v, alibi(slopes), mask, enable_gqa=True)

    leaves = [*random_inputs(device, queries=300, keys=300), torch.rand(4, device=device) / 50]
    wide = [exact(t).requires_grad_() for t in leaves]
    given = (
        theirs.create_block_mask(rule, None, 4, 300, 300, device) if backend == "inductor" else None
    )
    out = torch.compile(layer, fullgraph=True, backend=backend)(
        *(t.requires_grad_() for t in leaves), given
    )
    expected = plain(*wide[:3], alibi(wide[3]), packed_documents("cpu"))
    assert_accurate(out, expected)
    grad = torch.randn_like(out)
    gradients = (
        torch.autograd.grad(out, leaves, grad),
        torch.autograd.grad(expected, wide, exact(grad)),
    )
    for pair in zip(*gradients, strict=True):
        assert_accurate(*pair)


@pytest.mark.gpu
def test_a_captured_step_follows_its_offset(gpu):
    q, k, v = random_inputs(gpu, torch.float16, queries=1, keys=256, key_heads=4)
    offset = torch.tensor(130, device=gpu)
    mask = ours.create_block_mask(causal, None, None, 256, 256, gpu)[:, :, 1:]
    mask.mask_mod, mask.seq_lengths = lambda b, h, i, j: i + offset >= j, (1, 256)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ours.flex_attention(q, k, v, block_mask=mask)
    for position in (130, 200, 255):
        offset.fill_(position)
        graph.replay()
        assert_accurate(out, plain(exact(q), *(exact(t)[:, :, : position + 1] for t in (k, v))))


def test_what_it_cannot_honour_is_refused(cpu):
    q, k, v = random_inputs(cpu)
    with pytest.raises(ValueError, match="enable_gqa"):
        ours.flex_attention(q, k, v)
    with pytest.raises(ValueError, match=r"made for \[70, 80\]"):
        ours.flex_attention(q, q, q, block_mask=ours.create_block_mask(causal, 1, 1, 70, 80, cpu))
    with pytest.raises(ValueError, match="multiple of 16"):
        ours.create_block_mask(causal, 1, 1, 70, 70, cpu, 10)
    if hasattr(theirs, "AuxRequest"):
        with pytest.raises(NotImplementedError, match="max_scores"):
            ours.flex_attention(q, q, q, return_aux=ours.AuxRequest(max_scores=True))
