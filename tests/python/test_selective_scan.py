"""selective_scan, its step and their compat forms. The C++ tests go through the kernels' edges."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import structjit
from structjit.compat.mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from structjit.compat.mamba_ssm.ops.triton.selective_state_update import selective_state_update
from support import assert_accurate, exact

IN_TIME = ("u", "delta", "B", "C", "z")


def plain(u, delta, A, B, C, D, z, delta_bias, initial):
    """(y, final) with softplus, one step at a time."""
    dt, h, sums = functional.softplus(delta + delta_bias)[..., None], initial, []
    B, C = (own.repeat_interleave(len(A) // own.shape[2], 2) for own in (B, C))
    for t in range(u.shape[1]):
        h = (dt[:, t] * A).exp() * h + dt[:, t] * u[:, t, :, None] * B[:, t]
        sums.append((h * C[:, t]).sum(-1))
    return (torch.stack(sums, 1) + D * u) * functional.silu(z), h


def inputs(device, batch=2, length=21, dtype=torch.float32):
    def data(*shape):
        return torch.randn(batch, length, *shape, device=device, dtype=dtype)

    own = {"u": data(6), "delta": data(6), "B": data(2, 5), "C": data(2, 5), "z": data(6)}
    shapes = {"D": (6,), "delta_bias": (6,), "initial": (batch, 6, 5)}
    own |= {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    return own | {"A": -torch.rand(6, 5, device=device)}


def during(tensors, steps):
    return {name: own[:, steps] if name in IN_TIME else own for name, own in tensors.items()}


def doubles(tensors):
    return {name: exact(own).requires_grad_() for name, own in tensors.items()}


def scan(**tensors):
    return structjit.selective_scan(**tensors, delta_softplus=True, return_final=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("needed", [None, "C"])
def test_values_and_gradients(device, dtype, needed):
    tensors = inputs(device, dtype=dtype)
    wide, names = doubles(tensors), [needed] if needed else list(tensors)
    leaves = [tensors[name].requires_grad_() for name in names]
    results, expected = scan(**tensors), plain(**wide)
    cotangents = [torch.randn_like(result) for result in results]

    def gradients(outputs, leaves):
        pairs = zip(outputs, cotangents, strict=True)
        return torch.autograd.grad(sum((y * c.to(y)).sum() for y, c in pairs), leaves)

    results += gradients(results, leaves)
    expected += gradients(expected, [wide[name] for name in names])
    for result, reference in zip(results, expected, strict=True):
        assert_accurate(result, reference, str(dtype).removeprefix("torch."))


def test_numpy_arrays(cpu):
    ones, rate = np.ones((1, 3, 1), np.float32), np.zeros((1, 1), np.float32)
    y, state = structjit.selective_scan(ones, ones, rate, ones, ones, return_final=True)
    assert y.ravel().tolist() == [1, 2, 3]
    one = ones[:, 0]
    assert structjit.selective_scan_step(state, one, one, rate, one, one).item() == 4
    assert state.item() == 4


@pytest.mark.parametrize("raw", [-30.0, -12.0, 25.0, 1e4])
def test_extreme_steps_keep_their_relative_accuracy(device, raw):
    tensors = inputs(device)
    tensors["delta"] += raw
    tensors["D"].zero_()
    tensors["initial"].zero_()
    assert_accurate(scan(**tensors)[0], plain(**doubles(tensors))[0])


def test_a_rate_of_minus_infinity_forgets_with_finite_gradients(device):
    tensors = inputs(device)
    tensors["A"][:, 1] = -torch.inf
    results = scan(**{name: own.requires_grad_() for name, own in tensors.items()})
    for result, reference in zip(results, plain(**doubles(tensors)), strict=True):
        assert_accurate(result, reference)
    gradients = torch.autograd.grad(results[0].sum(), list(tensors.values()))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_packed_sequence_of_nan_leaves_its_neighbours_alone(device):
    tensors = inputs(device, 1, 40) | {"initial": None}
    for name in IN_TIME:
        tensors[name][:, :7] = tensors[name][:, 30:] = torch.nan
    leaves = [tensors[name].requires_grad_() for name in IN_TIME]
    y, final = scan(**tensors, offsets=torch.tensor([0, 7, 30, 40], device=device))
    alone, own_final = scan(**during(tensors, slice(7, 30)))
    assert torch.equal(y[:, 7:30], alone)
    assert torch.equal(final[1], own_final[0])
    gradients = (torch.autograd.grad(result.square().sum(), leaves) for result in (y, alone))
    assert all(torch.equal(a[:, 7:30], b[:, 7:30]) for a, b in zip(*gradients, strict=True))


@pytest.mark.parametrize("cut", [0, 1, 17])
def test_streaming_gives_the_uncut_result(device, cut):
    tensors = inputs(device)
    y, final = plain(**doubles(tensors))
    first, state = scan(**during(tensors, slice(cut)))
    del tensors["initial"]
    second, state = scan(**during(tensors, slice(cut, 18)), initial=state)
    steps = [
        structjit.selective_scan_step(state, **during(tensors, t), delta_softplus=True)[:, None]
        for t in range(18, 21)
    ]
    assert_accurate(torch.cat([first, second, *steps], 1), y)
    assert_accurate(state, final)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"A": (6, 257)}, "257 states for each channel, but must have from 1 to 256"),
        ({"A": (5, 5)}, "a row for each channel"),
        ({"B": (2, 21, 4, 5), "C": (2, 21, 4, 5)}, "4 groups, which must divide the 6 channels"),
        ({"B": (2, 5, 21), "C": (2, 5, 21)}, r"\[states\] or \[groups, states\]"),
        ({"C": (2, 21, 5)}, "the shape of B"),
        ({"D": (5,)}, "one for each channel"),
        ({"initial": (2, 5, 6)}, r"\[sequences, channels, states\]"),
    ],
)
def test_bad_arguments_are_named(cpu, shapes, message):
    with pytest.raises(ValueError, match=message):
        scan(**inputs(cpu) | {name: torch.ones(shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("form", ["groups", "shared", "fixed B"])
def test_compat_takes_every_form_of_b_and_c(device, form):
    own = inputs(device)
    own["initial"].zero_()
    b, c = (own[name].permute(0, 2, 3, 1) for name in "BC")
    if form == "shared":
        b, c, own["B"], own["C"] = b[:, 0], c[:, 0], own["B"][:, :, :1], own["C"][:, :, :1]
    if form == "fixed B":
        b = torch.randn(6, 5, device=device)
        own["B"] = b.expand(2, 21, 6, 5)
    u, delta, z = (own[name].mT.contiguous() for name in ("u", "delta", "z"))
    y, last = selective_scan_fn(
        u, delta, own["A"], b, c, own["D"], z, own["delta_bias"], True, True
    )
    for result, reference in zip((y.mT, last), plain(**doubles(own)), strict=True):
        assert_accurate(result, reference)


@pytest.mark.parametrize("channels", [(6,), (2, 3)])
def test_compat_updates_a_pool_with_or_without_heads(device, channels):
    tensors = inputs(device, length=1)
    y, final = plain(**doubles(tensors))
    own = during(tensors, 0)
    pool = own["initial"].flip(0)
    x, dt, z = (own[name].unflatten(1, channels) for name in ("u", "delta", "z"))
    a, d, bias = (own[name].unflatten(0, channels) for name in ("A", "D", "delta_bias"))
    slots = torch.tensor([1, 0], device=device)
    result = selective_state_update(
        pool.unflatten(1, channels), x, dt, a, own["B"], own["C"], d, z, bias, True, slots
    )
    assert_accurate(result, y[:, 0].unflatten(1, channels))
    assert_accurate(pool.flip(0), final)
