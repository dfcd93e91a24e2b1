"""What PyTorch's profiler and its FlopCounterMode learn of a call."""

import math

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import structjit
from samples import SAMPLES
from structjit import nn
from structjit._schema import OPERATIONS
from support import run_code


def both_passes(sample, tensors):
    torch.autograd.grad(sum(result.square().sum() for result in sample(*tensors)), tensors)


def flops_of(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def test_the_profiler_shows_every_operation_with_its_shapes(device):
    calls = [(sample, sample.tensors(device)) for sample in SAMPLES.values()]
    with torch.profiler.profile(record_shapes=True) as profile:
        for call in calls:
            both_passes(*call)
    shapes = {event.name: event.input_shapes for event in profile.events()}
    unseen = {op.name for op in OPERATIONS if f"structjit::{op.name}" not in shapes}
    # The host lists its own masks' blocks.
    assert unseen == ({"list_blocks"} if device == "cpu" else set())
    assert shapes["structjit::hadamard_transform"] == [[5, 8], []]


def test_every_product_and_transform_reports_its_work():
    with FlopCounterMode(display=False) as counter:
        for sample in SAMPLES.values():
            both_passes(sample, sample.tensors("meta"))
    counts = {str(op): count for op, count in counter.get_flop_counts()["Global"].items()}
    silent = {op.name for op in OPERATIONS if counts.get(f"structjit.{op.name}", 0) <= 0}
    of_masks = {"classify_blocks", "list_blocks", "merge_block_lists"}
    assert silent == {"append_to_pages", "kernel", *of_masks}


@pytest.mark.parametrize(
    ("make", "weights"),
    [
        (lambda: nn.Butterfly(32, 64), 2 * 5 * 16 * 4),
        (lambda: nn.BlockdiagLinear(32, 64), 32 * 64 // 4),
        (lambda: nn.MonarchLinear(32, 64), 4 * 8 * 8 + 4 * 16 * 8),
        (lambda: nn.SparseLinear(32, 64, tile=16, density=0.5), 32 * 64 // 2),
    ],
)
@pytest.mark.parametrize("needs_grad", [False, True])
def test_a_layer_counts_as_a_dense_one_with_as_many_weights(cpu, make, weights, needs_grad):
    def step(layer):
        x = torch.randn(3, 7, layer.in_features, requires_grad=needs_grad)
        return flops_of(lambda: layer(x).sum().backward())

    assert step(make()) == step(torch.nn.Linear(weights, 1))


def test_transforms_count_as_the_textbook_does(cpu):
    x = torch.randn(3, 64, 5)
    assert flops_of(lambda: structjit.fft(x, axis=1)) == 15 * 5 * 64 * math.log2(64)
    assert flops_of(lambda: structjit.rfft(x, axis=1)) == 15 * 2.5 * 64 * math.log2(64)
    assert flops_of(lambda: structjit.hadamard_transform(x.mT)) == 15 * 64 * math.log2(64)
    assert flops_of(lambda: structjit.linear_recurrence(x, x)) == 2 * x.numel()


def test_a_complex_multiply_add_counts_as_eight(cpu):
    x, weight = torch.randn(3, 8, dtype=torch.cfloat), torch.randn(2, 5, 4, dtype=torch.cfloat)
    assert flops_of(lambda: structjit.blockdiag_multiply(x, weight)) == 8 * 3 * weight.numel()


ATTENTION_OPTIONS = {
    "dense": dict,
    "causal": lambda: {"causal": True},
    "window": lambda: {"window": (5, 2)},
    "lengths": lambda: {"causal": True, "key_lengths": torch.tensor([9, 40])},
    "padding": lambda: {
        "causal": True,
        "key_starts": torch.tensor([25, 3]),
        "query_lengths": torch.tensor([21, 7]),
    },
    "mask": lambda: {
        "window": (20, None),
        "mask": structjit.BlockMask.from_blocks(torch.rand(2, 4, 2, 3) < 0.6, 16),
    },
}


def visible_pairs(q, k, **options):
    """With scores of 0, the log-sum-exp is the logarithm of a query's keys."""
    return structjit.attention(0 * q, k, k, return_lse=True, **options)[1].exp().round().sum()


@pytest.mark.parametrize("name", ATTENTION_OPTIONS)
def test_attention_counts_the_pairs_that_are_visible(cpu, name):
    q, k, options = torch.randn(2, 4, 21, 8), torch.randn(2, 2, 40, 8), ATTENTION_OPTIONS[name]()
    flops = flops_of(lambda: structjit.attention(q, k, k, **options))
    assert flops == 4 * 8 * visible_pairs(q, k, **options)
    if name == "dense":
        wide = k.repeat_interleave(2, 1).to("meta")
        assert flops == flops_of(
            lambda: functional.scaled_dot_product_attention(q.to("meta"), wide, wide)
        )


def test_a_packed_batch_counts_each_sequence(cpu):
    q, options = torch.randn(30, 2, 8), {"offsets": torch.tensor([0, 7, 7, 28]), "causal": True}
    flops = flops_of(lambda: structjit.attention(q, q, q, **options))
    assert flops == 4 * 8 * visible_pairs(q, q, **options)


def test_paged_attention_counts_both_widths(cpu):
    q, pages, table = torch.randn(5, 2, 16), torch.randn(3, 4, 1, 16), torch.zeros(2, 3).int()
    cache = pages, pages[..., :8], table, torch.tensor([9, 4])
    offsets = torch.tensor([0, 1, 5])
    flops = flops_of(lambda: structjit.paged_attention(q, *cache, query_offsets=offsets))
    assert flops == 2 * 2 * (16 + 8) * (9 + 1 + 2 + 3 + 4)


def test_a_counter_that_is_made_before_the_first_call_counts_it(cpu):
    run_code("""
        import torch, structjit
        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False) as counter:
            structjit.hadamard_transform(torch.ones(2, 8))
        assert counter.get_total_flops() == 48
    """)
