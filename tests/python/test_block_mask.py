"""How masks are built, moved, saved and compiled."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, create_mask
from torch.nn.functional import scaled_dot_product_attention

import structjit
from attention_reference import check_both_passes, plain_attention, random_inputs
from structjit import BlockMask, attention
from support import assert_accurate, exact, run_code

ROW, COLUMN = np.ogrid[:7, :7]
NEAR = abs(ROW - COLUMN) <= 2


@pytest.mark.parametrize(
    ("mask", "keep"),
    [
        (BlockMask.local(100, 17, 16), NEAR),
        (BlockMask.causal_local(100, 17, 16), NEAR & (COLUMN <= ROW)),
        (BlockMask.local_global(100, 17, 1, 16), NEAR | (ROW == 0) | (COLUMN == 0)),
        (BlockMask.strided(100, 3, 16), (ROW == COLUMN) | (COLUMN % 3 == 0)),
        (BlockMask.random(100, 1, -1, 16), ROW == COLUMN),
    ],
)
def test_the_patterns(mask, keep):
    assert (mask.shape, mask.block) == ((1, 1, 7, 7), 16)
    assert (mask.to_blocks() == keep).all()


def test_a_random_mask_follows_its_seed_and_its_sparsity():
    first, same, other = (BlockMask.random(6400, 0.7, seed).to_blocks() for seed in (1, 1, 2))
    assert (first == same).all()
    assert (first != other).any()
    assert first.mean() == pytest.approx(0.3, abs=0.03)


def test_a_causal_mask_stays_causal_when_it_is_copied(device):
    q, k, v = random_inputs(device, queries=100, keys=100)
    expected, _ = plain_attention(exact(q), exact(k), exact(v), NEAR, 16, causal=True)
    mask = BlockMask.causal_local(100, 17, 16).to(device)
    for same in (mask, copy.deepcopy(mask), pickle.loads(pickle.dumps(mask))):
        assert_accurate(attention(q, k, v, mask=same), expected)


@pytest.mark.parametrize("shape", [(5, 9), (3, 5, 9), (2, 3, 9, 5), (2, 1, 0, 4)])
def test_from_blocks_and_from_lists(arrays, shape):
    keep = np.random.default_rng(0).random(shape) < 0.4
    counts, indices = arrays.make(keep.sum(-1)), arrays.make(np.argsort(~keep))
    for mask in (
        BlockMask.from_blocks(arrays.make(keep.swapaxes(-1, -2).copy()).swapaxes(-1, -2)),
        BlockMask.from_lists(counts, indices, shape[-1]),
        BlockMask.from_lists(0 * counts, indices, shape[-1], full=(counts, indices)),
    ):
        assert mask.shape == (1, 1, *shape)[-4:]
        assert (mask.to_blocks() == keep).all()


def in_documents(*lengths):
    document = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    return lambda b, h, i, j: (j <= i) & (document.to(i.device)[i] == document.to(i.device)[j])


RULES = {
    "causal": lambda b, h, i, j: j <= i,
    "causal window": lambda b, h, i, j: (j <= i) & (i - j <= 70),
    "both sides": lambda b, h, i, j: (j - i < 9) & (i - j < 40),
    "whole blocks": lambda b, h, i, j: (i // 32 + j // 32 + h) % 2 == 0,
    "aligned documents": in_documents(64, 96, 40),
    "documents": in_documents(50, 99, 51),
    "checkerboard": lambda b, h, i, j: (i + j) % 2 == 0,
    "earlier keys": lambda b, h, i, j: j < i,
}


@pytest.mark.parametrize(("rule", "keys"), [*((rule, 200) for rule in RULES), ("both sides", 205)])
def test_from_flex_is_exact_to_the_token(device, rule, keys):
    flex = create_block_mask(RULES[rule], None, 4, 200, keys, device, BLOCK_SIZE=32)
    q, k, v = random_inputs(device, queries=200, keys=keys, key_heads=4)
    seen = create_mask(RULES[rule], 1, 4, 200, keys, "cpu")
    expected = scaled_dot_product_attention(exact(q), exact(k), exact(v), seen)
    mask = BlockMask.from_flex(flex)
    for same in (mask, pickle.loads(pickle.dumps(mask))):
        assert_accurate(attention(q, k, v, mask=same), expected)


def test_from_flex_refuses_what_it_cannot_do(device):
    def convert(rule):
        return BlockMask.from_flex(create_block_mask(rule, None, None, 512, 512, device))

    q, k, v = random_inputs(device, queries=512, keys=512)
    with pytest.raises(ValueError, match="was checked for"):
        attention(q, k, v, mask=convert(lambda b, h, i, j: j <= i + h))
    with pytest.raises(ValueError, match="move the diagonal"):
        attention(q, k, v, mask=convert(RULES["causal"]), key_lengths=q.new_ones(2).int())


def test_a_mask_first_used_for_inference_serves_training(device):
    inputs = random_inputs(device, queries=100, keys=100)
    with torch.inference_mode():
        mask = BlockMask.local(100, 17, 16)
        attention(*inputs, mask=mask)
    check_both_passes(*inputs, mask, NEAR)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_new_mask_compiles_nothing(device, dynamic):
    structjit.configure(tune="off")
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, dynamic=dynamic)

    def check(share):
        keep = torch.rand(7, 7) < share
        mask = BlockMask.from_blocks(keep, 16).to(device)
        inputs = random_inputs(device, queries=100, keys=100)
        check_both_passes(*inputs, mask, keep, compiled, causal=True)

    check(0.5)
    compiles = structjit.stats()["compiles"]
    with torch.compiler.set_stance("fail_on_recompile"):
        check(0.3)
        check(0.9)
    assert structjit.stats()["compiles"] == compiles


def test_a_mask_made_before_pytorch_is_imported_is_compiled(device):
    run_code(f"""
        import structjit, sys
        mask = structjit.BlockMask.local(32, 0, 16)
        assert "torch" not in sys.modules
        import torch
        v = torch.arange(32.0, device="{device}")[:, None].repeat(1, 1, 1, 8)
        compiled = torch.compile(structjit.attention, fullgraph=True, backend="aot_eager")
        for call in (compiled, structjit.attention):
            assert call(0 * v, v, v, mask=mask)[0, 0, ::16, 0].tolist() == [7.5, 23.5]
    """)


@pytest.mark.gpu
def test_a_host_mask_is_uploaded_once_and_a_gpu_mask_never_leaves(gpu):
    q, k, v = random_inputs(gpu, queries=100, keys=100)
    expected, _ = plain_attention(exact(q), exact(k), exact(v), NEAR, 16)
    on_host, keep = BlockMask.local(100, 17, 16), torch.tensor(NEAR, device=gpu)
    attention(q, k, v, mask=on_host)
    # A capture fails if anything in it waits for the GPU.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        masks = on_host, BlockMask.from_blocks(keep, 16)
        results = [attention(q, k, v, mask=mask) for mask in masks]
        with pytest.raises(ValueError, match="cannot be uploaded while a CUDA graph is captured"):
            attention(q, k, v, mask=BlockMask.local(100, 17, 16))
    graph.replay()
    for result in results:
        assert_accurate(result, expected)


def test_bad_arguments_are_named(cpu):
    keep, counts = np.ones((2, 2), bool), np.ones(2, np.int32)
    oblong = create_block_mask(lambda b, h, i, j: j <= i, None, None, 64, 64, cpu, (16, 32))
    for build, error, message in [
        (BlockMask, TypeError, "one of its static methods"),
        (lambda: BlockMask.local(64, 1, 48), ValueError, "block size is 48, but must be 16"),
        (lambda: BlockMask.local(64.0, 1), TypeError, "length has type float"),
        (lambda: BlockMask.local(64, -1), ValueError, "window_size is -1"),
        (lambda: BlockMask.strided(64, 0), ValueError, "stride is 0"),
        (lambda: BlockMask.random(64, 2, 0), ValueError, "sparsity is 2"),
        (lambda: BlockMask.from_blocks([[True]]), TypeError, "keep has type list"),
        (lambda: BlockMask.from_blocks(1.0 * keep), TypeError, "keep holds float64"),
        (lambda: BlockMask.from_blocks(keep[0]), ValueError, r"keep has shape \[2\]"),
        (lambda: BlockMask.from_lists(counts, counts, 2), ValueError, "indices has shape"),
        (lambda: BlockMask.from_lists(counts, counts, -2), ValueError, "key_blocks is -2"),
        (lambda: BlockMask.from_flex(keep), TypeError, "must be FlexAttention's BlockMask"),
        (lambda: BlockMask.from_flex(oblong), ValueError, "16 by 32, but must be square"),
    ]:
        with pytest.raises(error, match=message):
            build()


def test_a_mask_from_the_host_needs_no_compiler(tmp_path):
    structjit.configure(cache_dir=tmp_path, jit=False)
    keep = np.random.default_rng(0).random((5, 9)) < 0.4
    for mask in (
        BlockMask.from_blocks(keep),
        BlockMask.from_blocks(torch.tensor(keep)),
        BlockMask.from_lists(keep.sum(-1), np.argsort(~keep), 9),
    ):
        assert (mask.to_blocks() == keep).all()
