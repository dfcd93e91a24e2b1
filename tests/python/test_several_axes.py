"""The transforms along several axes, against SciPy."""

import numpy as np
import pytest
import scipy.fft
import torch

import structjit
from support import assert_accurate, exact, type_name

FOURIER = ["fftn", "ifftn", "rfftn", "irfftn"]
NAMES = [*FOURIER, "dctn", "idctn", "dstn", "idstn"]


def random_calls(name, count):
    """Shapes and options that cut, pad and permute. Few lengths occur, to compile few kernels."""
    random = np.random.default_rng(NAMES.index(name))
    for number in range(count):
        shape = tuple(random.choice([5, 7, 8], random.integers(1, 4)).tolist())
        axes = random.permutation(len(shape))[: random.integers(1, len(shape) + 1)]
        axes = (axes - len(shape) * random.integers(0, 2, len(axes))).tolist()
        options = {"norm": [None, "ortho", "forward"][number % 3]}
        if number % 4 != 1:
            options["axes"] = axes
        if number % 4 != 2:
            options["s"] = random.choice([-1, 6, 8], len(axes)).tolist()
        if name not in FOURIER:
            options |= {"type": 2 + number // 3 % 3, "orthogonalize": [None, True][number % 2]}
        yield shape, options


def type_of(name, real="float32"):
    is_complex = name in ("fftn", "ifftn", "irfftn")
    return {"float32": "complex64", "float64": "complex128"}[real] if is_complex else real


@pytest.mark.parametrize("name", NAMES)
def test_they_match_scipy(arrays, name):
    for seed, (shape, options) in enumerate(random_calls(name, 36)):
        x = arrays.random(shape[::-1], type_of(name), seed).swapaxes(0, -1)
        before = exact(x)
        expected = getattr(scipy.fft, name)(before.numpy(), **options)
        assert_accurate(getattr(structjit, name)(x, **options), expected)
        assert torch.equal(exact(x), before)


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_the_adjoint_of_scipys_transform(device, name):
    dtype = getattr(torch, type_of(name))
    for shape, options in random_calls(name, 18):
        x = torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        y = getattr(structjit, name)(x, **options)
        grad_y = torch.randn_like(y)
        (grad_x,) = torch.autograd.grad(y, x, grad_y)
        axes = options.get("axes", range(-len(options.get("s", shape)), 0))
        batched = options | {"axes": [axis % x.ndim + 1 for axis in axes]}
        basis, expected = np.eye(x.numel()).reshape(-1, *shape), 0
        for unit in (1, 1j) if dtype.is_complex else (1,):
            images = getattr(scipy.fft, name)(unit * basis, **batched).reshape(x.numel(), -1)
            expected = expected + unit * (images.conj() @ exact(grad_y).numpy().ravel()).real
        assert_accurate(grad_x, expected.reshape(shape))


@pytest.mark.parametrize("name", ["fft2", "ifft2", "rfft2", "irfft2"])
def test_images(arrays, name):
    x = arrays.random((2, 256, 300))
    assert_accurate(getattr(structjit, name)(x), getattr(scipy.fft, name)(exact(x).numpy()))


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
@pytest.mark.parametrize("axes", [None, ()])
def test_types_are_promoted_as_in_scipy(dtype, axes):
    x = np.arange(64).reshape(8, 8).astype(dtype)
    for name in ("fftn", "dctn"):
        result, expected = (getattr(own, name)(x, axes=axes) for own in (structjit, scipy.fft))
        assert not np.shares_memory(result, x)
        assert_accurate(result, expected)
        assert axes == () or type_name(result) == type_name(expected)


def test_empty_input(arrays):
    assert structjit.rfft2(arrays.random((0, 8, 8))).shape == (0, 8, 5)
    assert_accurate(structjit.fft2(arrays.random((0, 8)), (8, 8)), np.zeros((8, 8), complex))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"axes": (0, -2)}, ValueError, "one axis twice"),
        ({"axes": (0, 2)}, ValueError, r"axes is \[0, 2\]"),
        ({"axes": ()}, ValueError, "at least one axis"),
        ({"axes": (0.5,)}, TypeError, "each of axes has type float"),
        ({"s": (4, 4, 4)}, ValueError, "s has 3 lengths"),
        ({"s": (4, 4), "axes": 0}, ValueError, "but there are 1 axes"),
        ({"s": (4, 0)}, ValueError, "n = 0"),
        ({"s": (2**24 + 1, 4)}, ValueError, "needs 1 to 16777216"),
        ({"norm": "unit"}, ValueError, "norm is 'unit'"),
    ],
)
def test_a_bad_argument_is_named(options, error, words):
    with pytest.raises(error, match=words):
        structjit.rfftn(np.ones((4, 4)), **options)
