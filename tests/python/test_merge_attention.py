"""Attention over parts of the keys, merged, is attention over all of them."""

import math

import pytest
import torch

import structjit
from attention_reference import assert_results, check_both_passes, plain_attention, random_inputs
from support import assert_accurate, exact


def in_parts(q, k, v, mask, return_lse):
    """One of the parts has no key."""
    cuts = slice(0, 9), slice(9, 9), slice(9, None)
    parts = [structjit.attention(q, k[:, :, cut], v[:, :, cut], return_lse=True) for cut in cuts]
    return structjit.merge_attention(*zip(*parts, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_and_gradients_are_those_of_one_call(device, dtype):
    check_both_passes(*random_inputs(device, dtype), call=in_parts)


def test_a_packed_batch_of_any_kind_of_array(arrays):
    q, k, v = (arrays.random((12, 2, 8), seed=seed) for seed in range(3))
    queries = arrays.make([0, 5, 11])
    # The first part has the first sequence's keys and two of the second's.
    parts = [
        structjit.attention(q, k, v, offsets=(queries, arrays.make(keys)), return_lse=True)
        for keys in ([0, 4, 6], [6, 6, 12])
    ]
    expected = plain_attention(*map(exact, (q, k, v)), offsets=(queries, arrays.make([0, 4, 12])))
    assert_results(structjit.merge_attention(*zip(*parts, strict=True)), expected)


def test_a_running_sum_stays_in_float32(device):
    part, lse = torch.randn(1, 2, 3, 8, device=device), torch.randn(1, 2, 3, device=device)
    nothing = torch.zeros_like(part), torch.full_like(lse, -math.inf)
    out, merged = structjit.merge_attention([nothing[0], part.bfloat16()], [nothing[1], lse])
    assert out.dtype == torch.float32
    assert_accurate(out, part.bfloat16())
    assert merged.equal(lse)


def test_parts_that_do_not_match_are_named(cpu):
    out, lse = torch.ones(1, 2, 3, 8), torch.ones(1, 2, 3)
    for outs, lses, error, message in (
        ([], [], ValueError, "outs is empty"),
        ([out, out[:, :1]], [lse, lse], ValueError, r"outs\[1\] has shape \[1, 1, 3, 8\]"),
        ([out, out.numpy()], [lse, lse], ValueError, r"outs\[1\] is not the same kind"),
        ([out, out], [lse], ValueError, r"lses has shape \[1, 1, 2, 3\]"),
        ([out], [lse.half()], TypeError, "lses is f16"),
    ):
        with pytest.raises(error, match=message):
            structjit.merge_attention(outs, lses)
