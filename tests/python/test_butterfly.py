"""The butterfly family's functions."""

import platform

import numpy as np
import pytest
import torch

import structjit
from support import (
    assert_accurate,
    exact,
    finish,
    plain_butterfly,
    run_code,
    start_python,
    type_name,
)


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
    with pytest.raises(ValueError, match="nearest are 12 and 16"):
        structjit.hadamard_transform(np.ones(14), normalize=True)


@pytest.mark.usefixtures("cpu")
def test_recorded_tuned_and_preseeded_then_run_with_no_compiler(tmp_path):
    program = """
        import torch, structjit
        torch.manual_seed(0)
        layer = structjit.nn.Butterfly(32, 64)
        y = structjit.hadamard_transform(layer(torch.randn({rows}, 32)))
        structjit.diag_mult(layer.bias, y, 1, 0).square().sum().backward()
        print(layer.twiddle.grad.norm().item(), structjit.stats()["compiles"])
    """
    workload, records, bundle = (str(tmp_path / name) for name in ("workload", "records", "bundle"))
    target = "aarch64" if platform.machine() == "aarch64" else "x86-64-v2"
    recorded = run_code(program.format(rows=9), STRUCTJIT_RECORD=workload).split()
    for command in (
        ["tune", workload, "--device", "cpu", "--budget", "5", "--output", records],
        ["preseed", workload, "--target", target, "--records", records, "--output", bundle],
    ):
        finish(start_python("-m", "structjit", *command))

    deployed = {
        "STRUCTJIT_BUNDLES": bundle,
        "STRUCTJIT_JIT": "off",
        "STRUCTJIT_CACHE_DIR": str(tmp_path / "empty"),
    }
    norm, compiles = run_code(program.format(rows=9), **deployed).split()
    assert (float(norm), compiles) == (pytest.approx(float(recorded[0]), rel=1e-5), "0")
    assert run_code(program.format(rows=500), **deployed).split()[-1] == "0"
