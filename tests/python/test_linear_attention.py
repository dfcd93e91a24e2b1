"""linear_attention, ssd and their steps. The C++ tests go through the kernels' edges."""

import math
import platform

import numpy as np
import pytest
import torch
from torch.nn import functional

import structjit
from support import ROOT, assert_accurate, exact, finish, run_code, start_python

CONSTANTS = ("A", "D", "dt_bias", "initial")
LIMITS = (0.1, 1.5)


def plain_attention(q, k, v, log_decay, beta, initial, delta, scale=0.25, normalize_qk=True):
    if normalize_qk:
        q, k = (own * (own.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for own in (q, k))
    q, k = (own.repeat_interleave(v.shape[2] // own.shape[2], 2) for own in (q, k))
    if log_decay.ndim < 4:
        log_decay = log_decay.expand(beta.shape)[..., None]
    state, outputs = initial, []
    for t in range(v.shape[1]):
        state = log_decay[:, t, :, :, None].exp() * state
        error = v[:, t] - delta * (k[:, t, :, :, None] * state).sum(2)
        state = state + k[:, t, :, :, None] * (beta[:, t, :, None] * error)[:, :, None]
        outputs.append(scale * (q[:, t, :, :, None] * state).sum(2))
    return torch.stack(outputs, 1), state


def plain_ssd(x, dt, A, B, C, D, z, dt_bias, initial):
    dt = functional.softplus(dt + dt_bias).clamp(*LIMITS)
    y, state = plain_attention(C, B, x, dt * A, dt, initial.mT, False, 1, False)
    return (y + D.view(len(A), -1) * x) * functional.silu(z), state.mT


class Variant:
    """Four value heads of 32 on two key heads of 16."""

    def __init__(self, name):
        self.name = name
        self.options = {"delta": "delta" in name, "normalize_qk": True}
        self.call, self.step_call = structjit.linear_attention, structjit.linear_attention_step
        if name == "ssd":
            self.options = {"dt_softplus": True, "dt_limit": LIMITS}
            self.call, self.step_call = structjit.ssd, structjit.ssd_step

    def inputs(self, device, batch=2, length=21, dtype=torch.float32):
        def data(*shape):
            return torch.randn(batch, length, *shape, device=device, dtype=dtype)

        def floats(*shape):
            return torch.rand(shape, device=device)

        if self.name == "ssd":
            own = {"x": data(4, 32), "dt": data(4), "B": data(2, 16), "C": data(2, 16)}
            own |= {"z": data(4, 32), "A": -floats(4), "D": floats(4), "dt_bias": floats(4)}
            return own | {"initial": floats(batch, 4, 32, 16)}
        decays = {"constant": (4,), "head": (batch, length, 4), "channel": (batch, length, 4, 16)}
        own = {"q": data(2, 16), "k": data(2, 16), "v": data(4, 32), "beta": data(4).sigmoid()}
        own["log_decay"] = -0.2 * floats(*decays[self.name.split()[0]])
        return own | {"initial": floats(batch, 4, 16, 32)}

    def __call__(self, tensors, **others):
        return self.call(**tensors, **self.options, **others, return_final=True)

    def step(self, state, tensors, **others):
        tensors = {name: own for name, own in tensors.items() if name != "initial"}
        return self.step_call(state, **tensors, **self.options, **others)

    def plain(self, tensors):
        if self.name == "ssd":
            return plain_ssd(**tensors)
        return plain_attention(**tensors, delta=self.options["delta"])


@pytest.fixture(params=["constant", "channel", "head delta", "channel delta", "ssd"])
def variant(request):
    return Variant(request.param)


def is_in_time(name, tensor):
    return name not in CONSTANTS and tensor.ndim > 1


def during(tensors, steps):
    return {name: own[:, steps] if is_in_time(name, own) else own for name, own in tensors.items()}


def doubles(tensors):
    return {name: exact(own).requires_grad_() for name, own in tensors.items()}


def check_gradients(variant, tensors, names, dtype="float32"):
    wide = doubles(tensors)
    leaves = [tensors[name].requires_grad_() for name in names]
    results, expected = variant(tensors), variant.plain(wide)
    cotangents = [torch.randn_like(result) for result in results]

    def gradients(outputs, leaves):
        pairs = zip(outputs, cotangents, strict=True)
        return torch.autograd.grad(sum((y * c.to(y)).sum() for y, c in pairs), leaves)

    results += gradients(results, leaves)
    expected += gradients(expected, [wide[name] for name in names])
    for result, reference in zip(results, expected, strict=True):
        assert_accurate(result, reference, dtype)


def test_values_and_gradients(device, variant):
    tensors = variant.inputs(device)
    check_gradients(variant, tensors, list(tensors))


@pytest.mark.parametrize("name", ["head delta", "ssd"])
def test_each_gradient_alone_in_16_bits(device, name):
    variant = Variant(name)
    for needed in variant.inputs(device):
        check_gradients(variant, variant.inputs(device, dtype=torch.bfloat16), [needed], "bfloat16")


def test_rows_that_are_strided_or_misaligned(device):
    variant = Variant("channel")
    tensors = variant.inputs(device)
    tensors["k"] = tensors["k"].mT.contiguous().mT
    check_gradients(variant, tensors, ["q", "k"])
    tensors = variant.inputs(device)
    tensors["v"] = functional.pad(tensors["v"].flatten(), (1, 0))[1:].view(2, 21, 4, 32)
    check_gradients(variant, tensors, ["v"])


def test_numpy_arrays_and_the_defaults(cpu):
    ones = np.ones((1, 3, 1, 16), np.float32)
    y, state = structjit.linear_attention(ones, ones, ones, return_final=True)
    assert y[0, :, 0, 0].tolist() == [4, 8, 12]
    one = ones[:, 0]
    assert (structjit.linear_attention_step(state, one, one, one) == 16).all()
    assert (state == 4).all()
    dt, rate = np.array([[[1], [-1], [2]]], np.float32), np.zeros(1, np.float32)
    assert structjit.ssd(ones, dt, rate, ones, ones)[0, :, 0, 0].tolist() == [16, 16, 48]


def test_a_rate_of_minus_infinity_forgets_with_finite_gradients(device):
    variant = Variant("ssd")
    tensors = variant.inputs(device)
    tensors["A"][1] = -torch.inf
    results = variant({name: own.requires_grad_() for name, own in tensors.items()})
    for result, reference in zip(results, variant.plain(doubles(tensors)), strict=True):
        assert_accurate(result, reference)
    gradients = torch.autograd.grad(results[0].sum(), list(tensors.values()))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("cut", [0, 1, 17])
def test_streaming_gives_the_uncut_result(device, variant, cut):
    tensors = variant.inputs(device)
    y, final = variant.plain(doubles(tensors))
    first, state = variant(during(tensors, slice(cut)))
    second, state = variant(during(tensors, slice(cut, 18)) | {"initial": state})
    steps = [variant.step(state, during(tensors, t))[:, None] for t in range(18, 21)]
    assert_accurate(torch.cat([first, second, *steps], 1), y)
    assert_accurate(state, final)


def test_a_packed_sequence_of_nan_leaves_its_neighbours_alone_through_a_convolution(device):
    variant = Variant("ssd")
    tensors = variant.inputs(device, 1, 40)
    del tensors["initial"]
    leaves = [own for name, own in tensors.items() if is_in_time(name, own)]
    for own in leaves:
        own[:, :7] = own[:, 30:] = torch.nan
        own.requires_grad_()
    weight = torch.randn(128, 4, device=device)

    def layer(own, **packing):
        x = structjit.causal_conv1d(own["x"].flatten(2), weight, **packing)
        return variant(own | {"x": x.unflatten(2, (4, 32))}, **packing)

    y, final = layer(tensors, offsets=torch.tensor([0, 7, 30, 40], device=device))
    alone, own_final = layer(during(tensors, slice(7, 30)))
    assert torch.equal(y[:, 7:30], alone)
    assert torch.equal(final[1], own_final[0])
    gradients = (torch.autograd.grad(result.square().sum(), leaves) for result in (y, alone))
    for packed, own in zip(*gradients, strict=True):
        assert_accurate(packed[:, 7:30], exact(own[:, 7:30]))


def test_a_captured_step_follows_its_slots(gpu):
    variant = Variant("head delta")
    tensors = variant.inputs(gpu, length=1)
    y, final = variant.plain(doubles(tensors))
    own, pool = during(tensors, 0), tensors["initial"].flip(0)
    slots = torch.tensor([-1, -1], dtype=torch.int32, device=gpu)
    assert not variant.step(pool, own, slots=slots).any()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = variant.step(pool, own, slots=slots)
    slots.copy_(torch.tensor([1, 0]))
    graph.replay()
    assert_accurate(result, y[:, 0])
    assert_accurate(pool.flip(0), final)


def test_autocast_follows_the_values(device):
    variant = Variant("head delta")
    tensors = variant.inputs(device, dtype=torch.bfloat16)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        y, _ = variant(tensors | {name: tensors[name].float() for name in "qk"})
    assert torch.equal(y, variant(tensors)[0])


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("head", {"v": (2, 21, 4, 24)}, "v has a width of 24, .* multiples of 16 from 16 to 256"),
        ("head", {"v": (2, 21, 3, 32)}, "k has 2 heads, which must divide the 3 heads of v"),
        ("head", {"v": (2, 21, 128)}, r"\[batch, time, heads, width\]"),
        ("head", {"q": (2, 20, 2, 16), "k": (2, 20, 2, 16)}, "batch and time of the values"),
        ("head", {"log_decay": (2, 21, 2)}, "for each value head.* for each key channel"),
        ("head", {"beta": (4,)}, "that of v without its width"),
        ("head", {"initial": (2, 4, 32, 16)}, "width of k, width of v"),
        ("ssd", {"B": (2, 21, 3, 16), "C": (2, 21, 3, 16)}, "3 groups, which must divide the 4"),
        ("ssd", {"B": (2, 21, 2, 272), "C": (2, 21, 2, 272)}, "B has a width of 272"),
        ("ssd", {"A": (4, 32)}, "one for each head of x"),
        ("ssd", {"D": (4, 16)}, "for each channel of each head"),
        ("ssd", {"initial": (2, 4, 16, 32)}, "width of x, width of B"),
    ],
)
def test_bad_shapes_are_named(cpu, name, shapes, message):
    variant = Variant(name)
    with pytest.raises(ValueError, match=message):
        variant(variant.inputs(cpu) | {name: torch.ones(shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("limit", [(1.0, 0.5), (math.nan, 1.0), (0.0,)])
def test_bad_limits_are_named(cpu, limit):
    with pytest.raises(ValueError, match="limit"):
        structjit.ssd(**Variant("ssd").inputs(cpu), dt_limit=limit)


@pytest.mark.parametrize("limit", [None, 1.0, (0.0, None)])
def test_limits_that_are_not_numbers_are_named(cpu, limit):
    with pytest.raises(TypeError, match=r"dt_limit.* has type"):
        structjit.ssd(**Variant("ssd").inputs(cpu), dt_limit=limit)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs kernels for older x86 CPUs")
@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3"])
def test_the_gradients_in_narrower_vectors(cpu, target, tmp_path):
    program = f"""
        import sys
        sys.path.insert(0, {str(ROOT / "tests" / "python")!r})
        from test_linear_attention import Variant, check_gradients
        tensors = Variant("ssd").inputs("cpu", length=37)
        check_gradients(Variant("ssd"), tensors, list(tensors))
    """
    workload, bundle = str(tmp_path / "workload"), str(tmp_path / "bundle")
    run_code(program, STRUCTJIT_RECORD=workload)
    preseed = "preseed", workload, "--target", target, "--output", bundle
    finish(start_python("-m", "structjit", *preseed))
    empty = str(tmp_path / "empty")
    run_code(program, STRUCTJIT_BUNDLES=bundle, STRUCTJIT_JIT="off", STRUCTJIT_CACHE_DIR=empty)


def test_a_tiny_decay_keeps_the_gradients_of_a_huge_state(cpu):
    variant = Variant("head")
    tensors = variant.inputs(cpu)
    tensors["initial"] *= 1e33
    tensors["log_decay"][:, 0] = -76
    check_gradients(variant, tensors, list(tensors))
