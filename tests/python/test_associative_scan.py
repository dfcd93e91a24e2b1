"""The scan with a user's operator, against a plain loop in float64."""

import math

import numpy as np
import pytest
import torch

from structjit import UserFunction, associative_scan
from support import assert_accurate, exact


def plain_scan(combine, xs, axis=-1, reverse=False):
    steps = list(zip(*(x.unbind(axis) for x in xs), strict=True))[:: -1 if reverse else 1]
    ys = steps[:1]
    for step in steps[1:]:
        ys.append(combine(ys[-1], step))
    return [torch.stack(own[:: -1 if reverse else 1], axis) for own in zip(*ys, strict=True)]


def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


def matrices(a, b):
    return tuple(a[2 * i] * b[j] + a[2 * i + 1] * b[2 + j] for i in range(2) for j in range(2))


def online_softmax(a, b):
    """The greatest score, the sum of the weights, and the weighted sum."""
    top = torch.maximum(a[0], b[0])
    earlier, later = (a[0] - top).exp(), (b[0] - top).exp()
    return top, a[1] * earlier + b[1] * later, a[2] * earlier + b[2] * later


def rotations(shape):
    angle = torch.rand(shape) * math.tau
    return angle.cos(), angle.sin(), -angle.sin(), angle.cos() * 0.999


OPERATORS = {
    "one": (lambda a, b: (torch.logaddexp(a[0], b[0]),), lambda shape: (3 * torch.randn(shape),)),
    "two": (affine, lambda shape: (torch.rand(shape), torch.randn(shape))),
    "three": (online_softmax, lambda shape: tuple(torch.randn(3, *shape))),
    "four": (matrices, rotations),
}


def check_with_gradients(combine, xs, **options):
    xs = [x.detach().requires_grad_() for x in xs]
    doubles = [exact(x).requires_grad_() for x in xs]
    ys, expected = associative_scan(combine, xs, **options), plain_scan(combine, doubles, **options)
    # The other results get no gradient at all.
    weight = torch.randn_like(ys[-1])
    found = *ys, *torch.autograd.grad(ys[-1], xs, weight)
    references = (
        *expected,
        *torch.autograd.grad(expected[-1], doubles, exact(weight), materialize_grads=True),
    )
    for result, reference in zip(found, references, strict=True):
        assert_accurate(result, reference)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(("dtype", "axis"), [(torch.float32, -1), (torch.float64, 1)])
def test_values_and_gradients(device, name, dtype, axis):
    combine, make = OPERATORS[name]
    xs = [x.to(device, dtype) for x in make((2, 70, 68))]
    check_with_gradients(combine, xs, axis=axis, reverse=axis == 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_gradients_come_from_unrounded_prefixes(device, dtype):
    x = 60 + torch.randn(3, 200)
    check_with_gradients(OPERATORS["one"][0], [x.to(device, dtype)])


def test_each_kind_of_array(arrays):
    c, x = (arrays.random((3, 50), seed=seed) for seed in range(2))
    table = arrays.make(np.float32([0.5, 0.25]))
    found = associative_scan(lambda a, b: (a[0] * b[0], (a[1] + table[1]) * b[0] + b[1]), (c, x))
    expected = plain_scan(lambda a, b: affine((a[0], a[1] + 0.25), b), (exact(c), exact(x)))
    assert_accurate(found[1], expected[1])
    assert_accurate(associative_scan(UserFunction("return a + b;"), x, axis=0), exact(x).cumsum(0))


def test_a_captured_tensor_has_a_gradient_with_the_same_bits_each_time(device):
    x, weight = torch.randn(2, 40, 300, device=device)
    heat = torch.tensor(1.5, device=device, requires_grad=True)
    wide = exact(heat).requires_grad_()
    ((exact(x) * wide).logcumsumexp(-1) / wide).backward(exact(weight.abs()))

    def gradient():
        y = associative_scan(lambda a, b: torch.logaddexp(a * heat, b * heat) / heat, x)
        return torch.autograd.grad(y, heat, weight.abs())[0]

    assert_accurate(gradient(), wide.grad)
    assert gradient().equal(gradient())


@pytest.mark.parametrize("size", [1e-310, 1e-200, 1.0, 1e300])
def test_a_captured_gradient_has_the_range_of_float64(device, size):
    x = torch.randn(3, 50, dtype=torch.float64, device=device)
    weight = torch.randn_like(x) * size
    step = x.new_zeros(()).requires_grad_()
    associative_scan(lambda a, b: a + b + step, x).backward(weight)
    expected = (weight.cpu() * torch.arange(50)).sum().item()
    assert step.grad.item() == pytest.approx(expected, rel=1e-9, abs=0)


def test_logaddexp_is_accurate_at_every_size_and_at_infinity(device):
    inf, nan = math.inf, math.nan
    special = [[-inf, -inf], [inf, inf], [-inf, 2], [inf, -inf], [nan, 1], [1, nan], [nan, inf]]
    x = torch.cat([torch.tensor(special), torch.linspace(-40, 40, 8001)[:, None] * torch.eye(2)[0]])
    y = associative_scan(torch.logaddexp, x.to(device))[:, 1]
    torch.testing.assert_close(
        exact(y), torch.logaddexp(*exact(x).T), rtol=1e-5, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_an_empty_scan_gives_its_captures_a_gradient_of_zero(device, shape):
    step = torch.ones((), device=device, requires_grad=True)
    y = associative_scan(lambda a, b: a + b + step, torch.ones(shape, device=device))
    assert y.shape == shape
    assert torch.autograd.grad(y.sum(), step)[0] == 0


def test_mistakes_are_named(cpu):
    x = torch.ones(4)
    for error, message, combine, xs in [
        (ValueError, "from 1 to 4", affine, [x] * 5),
        (TypeError, "returns 2 values, but xs is a tuple of 3", affine, [x] * 3),
        (TypeError, "returns no tuple", lambda a, b: a[0], [x] * 2),
        (TypeError, "an item of xs has type NoneType", affine, (x, None)),
        (TypeError, "branches on a value", max, x),
        (TypeError, "must be a function", None, (x, x)),
        (TypeError, "x1 is f64", affine, (x, x.double())),
        (TypeError, "holds complex64, but must hold reals", torch.add, x.cfloat()),
        (TypeError, "holds int64, but must hold reals", torch.add, x.long()),
        (ValueError, "x1 has shape", affine, (x, x[:2])),
    ]:
        with pytest.raises(error, match=message):
            associative_scan(combine, xs)
