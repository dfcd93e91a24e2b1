"""causal_conv1d, its step and compat.causal_conv1d. The C++ tests go through the kernels' edges."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import structjit
from structjit.compat.causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from support import assert_accurate, exact


def plain(x, weight, bias, initial):
    """(y, final) with SiLU, by PyTorch's convolution."""
    whole = torch.cat([initial, x], 1)
    y = functional.conv1d(whole.mT, weight[:, None], bias, groups=len(weight)).mT
    return functional.silu(y), whole[:, x.shape[1] :]


def inputs(device, batch=2, length=19, dtype=torch.float32):
    x = torch.randn(batch, length, 12, device=device, dtype=dtype)
    return x, *(torch.randn(shape, device=device) for shape in ((12, 4), (12,), (batch, 3, 12)))


def convolve(x, weight, bias, initial, **options):
    return structjit.causal_conv1d(
        x, weight, bias, activation="silu", initial=initial, return_final=True, **options
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("time_last", [False, True])
def test_values_and_gradients(device, dtype, time_last):
    x, *others = inputs(device, dtype=dtype)
    tensors = [t.requires_grad_() for t in (x.mT.contiguous().mT if time_last else x, *others)]
    doubles = [exact(t).requires_grad_() for t in tensors]
    results, expected = convolve(*tensors), plain(*doubles)
    assert results[0].stride() == tensors[0].stride()
    cotangents = [torch.randn_like(result) for result in results]
    results += torch.autograd.grad(results, tensors, cotangents)
    expected += torch.autograd.grad(expected, doubles, [exact(c) for c in cotangents])
    for result, reference in zip(results, expected, strict=True):
        assert_accurate(result, reference)


def test_numpy_arrays(cpu):
    x, weight = np.ones((1, 4, 1), np.float32), np.array([[1, 10]], np.float32)
    assert structjit.causal_conv1d(x, weight).ravel().tolist() == [10, 11, 11, 11]
    state = np.ones((1, 1, 1), np.float32)
    assert structjit.causal_conv1d_step(state, 2 * x[:, 0], weight).tolist() == [[21]]
    assert state.item() == 2


def test_a_packed_sequence_of_nan_leaves_its_neighbours_alone(device):
    x, weight, bias, _ = inputs(device, 1, 30)
    x[:, :7] = x[:, 20:] = torch.nan
    x.requires_grad_()
    offsets = torch.tensor([0, 7, 20, 30], device=device)
    y = structjit.causal_conv1d(x, weight, bias, activation="silu", offsets=offsets)
    alone = structjit.causal_conv1d(x[:, 7:20], weight, bias, activation="silu")
    assert torch.equal(y[:, 7:20], alone)
    packed, own = (torch.autograd.grad(result.square().sum(), x)[0] for result in (y, alone))
    assert torch.equal(packed[:, 7:20], own[:, 7:20])


@pytest.mark.parametrize("cut", [0, 1, 2, 9])
def test_streaming_gives_the_uncut_result(device, cut):
    x, weight, bias, initial = inputs(device)
    first, state = convolve(x[:, :cut], weight, bias, initial)
    second, state = convolve(x[:, cut:15], weight, bias, state)
    steps = [
        structjit.causal_conv1d_step(state, token, weight, bias, activation="silu")[:, None]
        for token in x[:, 15:].unbind(1)
    ]
    y, final = convolve(x, weight, bias, initial)
    assert torch.equal(torch.cat([first, second, *steps], 1), y)
    assert torch.equal(state, final)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(5, 3)}, r"x has shape \[5, 3\], but needs \[batch, time, channels\]"),
        ({"weight": torch.ones(3, 9)}, "9 taps, but must have from 1 to 8"),
        ({"weight": torch.ones(3)}, r"needs \[channels, taps\]"),
        ({"weight": torch.ones(2, 4)}, "a row for each channel"),
        ({"bias": torch.ones(4)}, "one for each channel"),
        ({"initial": torch.ones(1, 4, 3)}, "taps - 1"),
        ({"activation": "relu"}, "must be one of 'none', 'silu'"),
        ({"offsets": torch.tensor([0])}, r"needs \[sequences \+ 1\]"),
        ({"offsets": torch.tensor([0, 4, 3])}, r"offsets\[2\] is 3, but must be from 4"),
        ({"offsets": torch.tensor([0, 6])}, "to the length, 5"),
        ({"x": torch.ones(2, 5, 3), "offsets": torch.tensor([0, 5])}, "its batch must be 1"),
    ],
)
def test_bad_arguments_are_named(cpu, change, message):
    arguments = {"x": torch.ones(1, 5, 3), "weight": torch.ones(3, 4), "return_final": True}
    with pytest.raises(ValueError, match=message):
        structjit.causal_conv1d(**arguments | change)


@pytest.mark.parametrize(
    ("shape", "slots", "message"),
    [
        ((3, 3, 5), [0, 3], r"slots\[1\] is 3, but state has only 3"),
        ((3, 3, 5), [1, 1], "slots has 1 twice"),
        ((3, 3, 5), [1], "one for each row"),
        ((3, 3, 5), None, "as there are no slots"),
        ((2, 2, 5), None, r"needs \[slots, 3 or more, 5\]"),
    ],
)
def test_a_bad_step_writes_no_state(cpu, shape, slots, message):
    state, slots = torch.zeros(shape), slots and torch.tensor(slots)
    with pytest.raises(ValueError, match=message):
        structjit.causal_conv1d_step(state, torch.ones(2, 5), torch.ones(5, 4), slots=slots)
    assert not state.any()


def test_compat_passes_states_on_to_its_update(device):
    x, weight, bias, initial = inputs(device)
    expected, final = plain(*map(exact, (x, weight, bias, initial)))
    pool = torch.zeros(3, 12, 3, device=device)
    first, _ = causal_conv1d_fn(
        x[:, :16].mT, weight, bias, None, initial.mT, True, pool[1:], "swish"
    )
    options = {"activation": "silu", "conv_state_indices": torch.tensor([1, 2], device=device)}
    one = causal_conv1d_update(x[:, 16], pool, weight.requires_grad_(), bias, **options)
    two = causal_conv1d_update(x[:, 17:].mT, pool, weight, bias, **options)
    assert_accurate(torch.cat([first, one[..., None], two], 2).mT, expected)
    assert_accurate(pool[1:].mT, final)
    with pytest.raises(NotImplementedError, match="cache_seqlens"):
        causal_conv1d_update(x[:, 0], pool, weight, cache_seqlens=torch.zeros(2))


def test_compat_takes_a_negative_seq_idx_as_padding(device):
    x, weight, bias, initial = (own.requires_grad_() for own in inputs(device, length=6))
    seq_idx = torch.tensor([[-1, 0, 0, 0, -1, -1]] * 2, device=device)
    y = causal_conv1d_fn(x.mT, weight, bias, seq_idx, activation="silu").mT
    doubles = [exact(own).requires_grad_() for own in (x, weight, bias)]
    inner = plain(doubles[0][:, 1:4], *doubles[1:], 0 * exact(initial))[0]
    expected = torch.nn.functional.pad(inner, (0, 0, 1, 2))
    assert_accurate(y, expected)
    gradients = torch.autograd.grad(y.sum(), (x, weight, bias))
    for own, other in zip(gradients, torch.autograd.grad(expected.sum(), doubles), strict=True):
        assert_accurate(own, other)


def test_compat_starts_a_sequence_where_seq_idx_changes_and_in_each_row(device):
    x, weight, bias, initial = inputs(device, length=6)
    seq_idx = torch.tensor([[0, 0, 0, 1, 2, 2], [2, 2, 2, 2, 2, 5]], device=device)
    y = causal_conv1d_fn(x.mT, weight, bias, seq_idx, activation="silu").mT
    for row, begin, end in ((0, 0, 3), (0, 3, 4), (0, 4, 6), (1, 0, 5), (1, 5, 6)):
        own = (x[row, None, begin:end], weight, bias, 0 * initial[:1])
        assert_accurate(y[row, None, begin:end], plain(*map(exact, own))[0])
    with pytest.raises(ValueError, match="seq_idx excludes states"):
        causal_conv1d_fn(x.mT, weight, bias, seq_idx, initial.mT)
