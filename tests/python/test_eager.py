"""An eager call's short way: the binding's reuse of layouts, and the layers' own operations."""

import copy
import itertools
import math

import pytest
import torch
from torch.nn.utils import parametrize, prune

import structjit
from structjit import nn
from structjit._butterfly import LINEAR
from structjit._torch.tensors import TORCH
from support import assert_accurate, exact

LAYERS = {
    "Butterfly": lambda: nn.Butterfly(24, 64),
    "MonarchLinear": lambda: nn.MonarchLinear(24, 64),
    "SparseLinear": lambda: nn.SparseLinear(24, 40, tile=16, density=0.5),
}
#: Each gives a tensor of three axes another layout.
LAYOUTS = {
    "dense": lambda t: t,
    "features first": lambda t: t.movedim(-1, 0).contiguous().movedim(0, -1),
    "rows that do not merge": lambda t: t.transpose(0, 1).contiguous().transpose(0, 1),
    "every other": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "one row repeated": lambda t: t[:1, :1].expand(t.shape),
}


def test_results_follow_each_call_whatever_came_before(device):
    base = torch.randn(4, 6, 8, device=device)
    variants = itertools.product(LAYOUTS.values(), (torch.float32, torch.float64), (8, 5), (1, 2))
    for layout, dtype, n, axis in [*variants] * 2:
        x = layout(base.to(dtype))
        assert_accurate(structjit.rfft(x, n, axis), torch.fft.rfft(exact(x), n, axis))
        y = structjit.linear_recurrence(x, x.new_ones(()), axis=axis)
        assert y.stride() == torch.empty_like(x).stride()
        assert_accurate(y, exact(x).cumsum(axis))


def test_only_a_new_signature_asks_python_for_its_results(device, monkeypatch):
    asked, first_results = [], TORCH.first_results
    monkeypatch.setitem(
        vars(TORCH), "first_results", lambda *own: asked.append(1) or first_results(*own)
    )
    x = torch.randn(11, 13, 16, device=device)
    for scale in (0.375, 0.375, 0.625, 0.375):
        structjit.hadamard_transform(x, scale=scale)
    assert len(asked) == 2


def test_what_the_library_does_not_write_is_filled_in_every_call(device):
    q, offsets = torch.randn(9, 2, 8, device=device), torch.tensor([0, 4], device=device)
    for _ in range(3):
        out, lse = structjit.attention(q.requires_grad_(), q, q, offsets=offsets, return_lse=True)
        (grad,) = torch.autograd.grad(out[:4].sum(), q)
        assert (out[4:] == 0).all()
        assert (lse[:, 4:] == -math.inf).all()
        assert (grad[4:] == 0).all()


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_operation_in_each_pass(device, name):
    layer, x = LAYERS[name]().to(device), torch.randn(2, 3, 24, device=device, requires_grad=True)
    y = layer(x)
    sources = [node for node, _ in y.grad_fn.next_functions if node is not None]
    assert {node.variable for node in sources} == {x, *layer.parameters()}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("way", ["pruned", "parametrized"])
def test_a_layer_uses_what_stands_in_for_a_parameter(device, name, way):
    layer, x = LAYERS[name]().to(device), torch.randn(3, 24, device=device)
    expected = copy.deepcopy(layer)
    for key, weight in expected.named_parameters():
        # PyTorch cannot parametrize a tensor with the name of a dict's method.
        if way == "pruned" or key == "values":
            prune.custom_from_mask(layer, key, weight > 0)
        else:
            parametrize.register_parametrization(layer, key, torch.nn.ReLU())
        weight.data.relu_()
    assert layer(x).equal(expected(x))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_any_batch_and_layout(device, name):
    layer = LAYERS[name]().to(device)
    torch.nn.init.normal_(layer.bias)
    bias = exact(layer.bias)
    matrix = exact(layer(torch.eye(24, device=device))) - bias
    cases = [((3, 5), *pair) for pair in itertools.product(LAYOUTS.values(), repeat=2)]
    cases += [(batch, torch.clone, torch.clone) for batch in ((), (1,), (0, 2), (2, 1, 3))]
    for batch, of_x, of_grad in cases:
        x = of_x(torch.randn(*batch, 24, device=device)).requires_grad_()
        y = layer(x)
        grad = of_grad(torch.randn(y.shape, device=device))
        grad_x, *grads = torch.autograd.grad(y, [x, *layer.parameters()], grad)
        assert_accurate(y, exact(x) @ matrix + bias)
        assert_accurate(grad_x, exact(grad) @ matrix.T)
        rows = layer(x.detach().reshape(-1, 24).contiguous())
        plain = torch.autograd.grad(rows, [*layer.parameters()], grad.reshape(rows.shape).clone())
        for found, expected in zip(grads, plain, strict=True):
            assert_accurate(found, expected)
        y.mul_(2)


@pytest.mark.parametrize(
    ("x", "bias", "outputs", "message"),
    [
        ((), None, 4, r"needs \[..., inputs\]"),
        ((3, 4), None, 5, "from each of the twiddle's 2 stacks"),
        ((3, 4), None, 10, "up to n = 4 outputs"),
        ((3, 4), (4,), 8, "bias has shape"),
    ],
)
def test_the_butterfly_layers_operation_refuses_a_wrong_shape(cpu, x, bias, outputs, message):
    twiddle = torch.ones(2, 1, 2, 2, 2, 2)
    with pytest.raises(ValueError, match=message):
        LINEAR.call(twiddle, torch.ones(x), bias and torch.ones(bias), outputs=outputs)


def test_stacks_may_not_write_over_the_input_that_they_share(cpu):
    x = torch.ones(3, 4)
    with pytest.raises(ValueError, match="overlaps"):
        LINEAR.function.call(TORCH.stream(x), (torch.ones(2, 1, 2, 2, 2, 2), x, None), x, {})


@pytest.mark.parametrize("rows", [0, 1, 7, 1500])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["MonarchLinear", "SparseLinear"])
def test_the_backward_call_sums_the_bias_gradient(device, name, dtype, rows):
    layer = LAYERS[name]().to(device, dtype).requires_grad_(False)
    if name == "SparseLinear" and rows % 2:
        layer.bias.data = layer.bias.float()
    layer.bias.requires_grad_()
    y = layer(torch.randn(1, rows, 24, device=device, dtype=dtype))
    for layout in LAYOUTS.values():
        grad = layout(torch.randn_like(y))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            (found,) = torch.autograd.grad(y, layer.bias, grad, retain_graph=True)
        assert "aten::sum" not in {event.name for event in profile.events()}
        assert_accurate(found, exact(grad).sum((0, 1)))
        assert found.equal(*torch.autograd.grad(y, layer.bias, grad, retain_graph=True))
