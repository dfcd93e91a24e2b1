"""The butterfly family's functions."""

import numpy as np
import pytest
import torch

import structjit
from support import assert_accurate, exact, plain_butterfly, type_name


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_butterfly_multiply(arrays, dtype):
    twiddle = arrays.random((3, 2, 4, 8, 2, 2), dtype, seed=1)
    x, bias = arrays.random((5, 1, 13), dtype), arrays.random((3, 11), dtype, seed=2)
    y = structjit.butterfly_multiply(twiddle, x, False, 11, bias=bias)
    assert type(y) is type(x)
    assert type_name(y) == dtype
    assert_accurate(y, plain_butterfly(exact(twiddle), exact(x), False)[..., :11] + exact(bias))


def test_twiddles_that_are_transposed_or_lazily_conjugated(device):
    twiddle = torch.randn(1, 1, 3, 4, 2, 2, dtype=torch.complex64, device=device).mT.conj()
    x = torch.randn(8, 1, 5, dtype=torch.complex64, device=device).permute(2, 1, 0)
    expected = plain_butterfly(exact(twiddle), exact(x), True)
    assert_accurate(structjit.butterfly_multiply(twiddle, x), expected)


def test_hadamard_transform(arrays):
    x = arrays.random((6, 3, 16))[::2, 1:]
    matrix = torch.tensor([[(-1.0) ** (k & t).bit_count() for t in range(16)] for k in range(16)])
    expected = exact(x) @ matrix.double()
    assert_accurate(structjit.hadamard_transform(x), expected)
    assert_accurate(structjit.hadamard_transform(x, normalize=True, scale=3), expected * 3 / 4)


def test_hadamard_transform_has_a_second_derivative(device):
    x = torch.randn(2, 8, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: structjit.hadamard_transform(x, True) ** 2, x)


def test_diag_mult(arrays):
    subdiag, v = arrays.random((7,), "complex64", seed=1), arrays.random((2, 3, 7), "complex64")
    expected = exact(subdiag).roll(-9) * exact(v).roll(1, -1)
    assert_accurate(structjit.diag_mult(subdiag, v, 9, -1), expected)


def test_autocast_lowers_the_data_and_keeps_the_twiddles(device):
    twiddle = torch.randn(1, 1, 5, 16, 2, 2, device=device, requires_grad=True)
    x = torch.randn(9, 1, 32, device=device)
    with torch.autocast(device, torch.bfloat16):
        y = structjit.butterfly_multiply(twiddle, x)
        assert structjit.butterfly_multiply(twiddle.double(), x.double()).dtype == torch.float64
        assert structjit.diag_mult(x[0, 0], y, 0, 0).dtype == torch.float32
    assert y.equal(structjit.butterfly_multiply(twiddle, x.bfloat16()))
    assert torch.autograd.grad(y.sum(), twiddle)[0].dtype == torch.float32


@pytest.mark.usefixtures("cpu")
def test_errors_give_the_expected_shape_or_size():
    twiddle, x = np.ones((1, 1, 3, 4, 2, 2)), np.ones((2, 1, 8))
    with pytest.raises(ValueError, match=r"needs \[1, 1, 3, 4, 2, 2\]"):
        structjit.butterfly_multiply(np.ones((1, 1, 3, 8, 2, 2)), x)
    with pytest.raises(ValueError, match=r"twiddle has shape \[3, 4, 2, 2\].*stacks, blocks"):
        structjit.butterfly_multiply(twiddle[0, 0], x, output_size=8)
    with pytest.raises(ValueError, match=r"output_size is 9.*n = 8"):
        structjit.butterfly_multiply(twiddle, x, output_size=9)
    with pytest.raises(ValueError, match=r"x has shape \[8\]"):
        structjit.butterfly_multiply(twiddle, x[0, 0])
    with pytest.raises(TypeError, match="twiddle is f32"):
        structjit.butterfly_multiply(twiddle.astype(np.float32), x)
    with pytest.raises(ValueError, match=r"power of two.*such as 16"):
        structjit.hadamard_transform(np.ones(12), normalize=True)
