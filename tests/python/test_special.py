"""The exact transforms, against their definitions, stored results and torch-structured."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import torch

from structjit import special
from support import assert_accurate, exact

FLAGS = (False, True)


def every(count):
    return itertools.product(FLAGS, repeat=count)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype)


def check(layer, x, expected, device):
    assert_accurate(layer.to(device)(x.to(device)), expected)


def haar(x):
    if x.shape[-1] == 1:
        return x
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.cat([haar((even + odd) / 2**0.5), (even - odd) / 2**0.5], -1)


@pytest.mark.parametrize("name", ["fft", "ifft"])
@pytest.mark.parametrize(("n1", "n2"), [(1, 2), (16, 2), (2, 1)])
def test_fourier_transforms(device, name, n1, n2):
    x = noise(3, n2, n1, dtype=torch.complex64)
    one, two = getattr(np.fft, name), getattr(np.fft, name + "2")
    for normalized, br_first in every(2):
        norm = "ortho" if normalized else None
        rows, image = one(exact(x).numpy(), norm=norm), two(exact(x).numpy(), norm=norm)
        check(getattr(special, name)(n1, normalized, br_first), x, rows, device)
        for flatten in FLAGS:
            layer = getattr(special, name + "2d")(n1, n2, normalized, br_first, flatten=flatten)
            check(layer, x, image, device)
        if normalized:
            check(getattr(special, name + "_unitary")(n1, br_first), x, rows, device)
            check(getattr(special, name + "2d_unitary")(n1, n2, br_first), x, image, device)


@pytest.mark.parametrize("n", [1, 2, 16])
def test_real_transforms(device, n):
    x = noise(3, n)
    for normalized in FLAGS:
        norm = "ortho" if normalized else None
        for name, kind in [("dct", 2), ("dct", 3), ("dct", 4), ("dst", 2), ("dst", 4)]:
            expected = getattr(scipy.fft, name)(exact(x).numpy(), kind, norm=norm)
            check(getattr(special, name)(n, kind, normalized), x, expected, device)
    check(special.wavelet_haar(n), x, haar(exact(x)), device)


@pytest.mark.parametrize("n", [1, 16])
def test_transforms_between_diagonals(device, n):
    x, diagonals, order = noise(3, n), noise(3, n), torch.randperm(n)
    d1, d2, d3 = exact(diagonals)
    for normalized, increasing, separate in every(3):
        h = exact(scipy.linalg.hadamard(n)) / (n**0.5 if normalized else 1)
        check(special.hadamard(n, normalized, increasing), x, exact(x) @ h, device)
        layer = special.hadamard_diagonal(diagonals, normalized, increasing, separate)
        check(layer, x, ((exact(x) * d1) @ h * d2 @ h * d3) @ h, device)
        layer = special.fastfood(*diagonals, order, normalized, increasing, separate)
        check(layer, x, ((exact(x) * d1 @ h)[:, order] * d2) @ h * d3, device)
    cosines = exact(scipy.fft.dct(np.eye(n), norm="ortho"))
    for dct_first, separate in every(2):
        first = cosines if dct_first else cosines.T
        layer = special.acdc(*diagonals[:2], dct_first, separate)
        check(layer, x, (exact(x) @ first * d1) @ first.T * d2, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.float64])
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (5, 12), (16, 1), (7, 3)])
def test_circulant_and_toeplitz_matrices(device, dtype, n, columns):
    col, row = noise(n, dtype=dtype).to(device), noise(columns, dtype=dtype).to(device)
    square = scipy.linalg.circulant(exact(col))
    for separate in FLAGS:
        for layer, matrix in [
            (special.circulant(col, False, separate), square),
            (special.circulant(col, True, separate), square.T),
            (special.toeplitz(col, None, separate), scipy.linalg.toeplitz(exact(col))),
            (special.toeplitz(col, row, separate), scipy.linalg.toeplitz(exact(col), exact(row))),
        ]:
            x = noise(3, matrix.shape[1], dtype=dtype).to(device)
            assert_accurate(layer(x), exact(x) @ exact(matrix).T)


@pytest.mark.parametrize(("n1", "n2", "flatten"), [(5, 3, False), (8, 4, False), (8, 4, True)])
def test_circular_convolutions(device, n1, n2, flatten):
    functional = torch.nn.functional
    x, weight = noise(2, 3, n2, n1), noise(4, 3, 3, 5)
    padded = functional.pad(exact(x), (2, 2, 1, 1), "circular")
    layer = special.conv2d_circular_multichannel(n1, n2, weight, flatten)
    check(layer, x, functional.conv2d(padded, exact(weight)), device)

    x, padded, weight = x[:, :, 0], padded[:, :, 1], weight[:, :, 0]
    layer = special.conv1d_circular_multichannel(n1, weight)
    check(layer, x, functional.conv1d(padded, exact(weight)), device)
    expected = functional.conv1d(padded[:, :1], exact(weight[:1, :1]))
    for separate in FLAGS:
        layer = special.conv1d_circular_singlechannel(n1, weight[:1, :1], separate)
        check(layer, x[:, :1], expected, device)


def calls():
    """Each constructor's leading arguments, and how many flags follow them."""
    vector, wavy = noise(8), noise(5, dtype=torch.complex64)
    for name in ("fft", "ifft"):
        yield from [(name, (8,), 3), (f"{name}_unitary", (8,), 2)]
        yield from [(f"{name}2d", (8, 4), 4), (f"{name}2d_unitary", (8, 4), 2)]
    yield from [("dct", (8, kind), 1) for kind in (2, 3, 4)]
    yield from [("dst", (8, 4), 1), ("dst", (8, 2, False), 0)]
    yield from [("hadamard", (8,), 2), ("wavelet_haar", (8,), 1), ("acdc", (vector, noise(8)), 2)]
    yield from [("circulant", (col,), 2) for col in (vector, wavy)]
    yield from [("toeplitz", (vector, noise(3)), 1), ("toeplitz", (wavy, None), 1)]
    yield "hadamard_diagonal", (noise(3, 8),), 3
    yield "fastfood", (*noise(3, 8), torch.randperm(8)), 3
    yield "conv1d_circular_singlechannel", (6, noise(1, 1, 3)), 1
    yield "conv1d_circular_multichannel", (6, noise(3, 2, 3)), 0
    yield "conv2d_circular_multichannel", (8, 4, noise(3, 2, 3, 5)), 1
    yield "conv2d_circular_multichannel", (7, 5, noise(3, 2, 3, 5)), 0


def test_every_state_dict_equals_that_of_torch_structured():
    peer = pytest.importorskip("torch_structured.butterfly.special")
    assert {name for name, _, _ in calls()} == set(special.__all__)
    for name, arguments, flags in calls():
        for options in every(flags):
            ours = getattr(special, name)(*arguments, *options).state_dict()
            theirs = getattr(peer, name)(*arguments, *options).state_dict()
            assert list(ours) == list(theirs), (name, options)
            for key, value in ours.items():
                torch.testing.assert_close(value, theirs[key], msg=f"{name} {options} {key}")


def test_layers_pickle_train_and_leave_their_arguments_alone():
    for name, arguments, _ in calls():
        layer = pickle.loads(pickle.dumps(getattr(special, name)(*arguments)))
        assert all(
            parameter.requires_grad and parameter.is_leaf for parameter in layer.parameters()
        )
    diagonals = noise(2, 8, dtype=torch.float64)
    for parameter in special.hadamard_diagonal(diagonals).parameters():
        parameter.data.zero_()
    assert diagonals.all()


def test_the_default_precision_is_followed(device):
    x = noise(3, 16, dtype=torch.float64)
    torch.set_default_dtype(torch.float64)
    try:
        check(special.dct(16, 4), x, scipy.fft.dct(x.numpy(), 4), device)
        check(special.hadamard(16), x, x.numpy() @ scipy.linalg.hadamard(16), device)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: special.fft(12), "n is 12, but must be a power of two"),
        (lambda: special.dst(0), "n is 0"),
        (lambda: special.fft2d(4, 3), "n2 is 3"),
        (lambda: special.dst(8, 3), "type is 3"),
        (lambda: special.circulant(noise(0)), "col has shape"),
        (lambda: special.circulant([1.0]), "must be a tensor"),
        (lambda: special.acdc(noise(4), noise(8)), "lengths must agree"),
        (lambda: special.fastfood(*noise(3, 2), torch.tensor([1, 1])), "each of 0, 1"),
        (lambda: special.conv1d_circular_multichannel(8, noise(1, 1, 4)), "odd number"),
        (lambda: special.conv2d_circular_multichannel(6, 4, noise(1, 1, 3, 3), True), "n1 is 6"),
        (lambda: special.fft(8)(noise(16)), r"needs \[..., 8\]"),
        (lambda: special.fft2d(8, 2, flatten=True)(noise(8, 2)), r"needs \[..., 2, 8\]"),
        (lambda: special.dct(8)(noise(8, dtype=torch.complex64)), "takes real data"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
