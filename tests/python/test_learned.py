"""Training and factorising butterflies."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import torch

import structjit
from support import assert_accurate, exact


@pytest.mark.parametrize("inverse", [False, True])
def test_a_trained_butterfly_computes_the_transform(device, inverse):
    fitted = structjit.learn_fft(64, inverse=inverse, device=torch.device(device))
    assert fitted.residual.peak < 1e-5
    assert (fitted.size, fitted.training_steps, fitted.twiddle.device.type) == (64, 1500, device)
    x = torch.randn(2, 3, 64, dtype=torch.complex64, device=device, requires_grad=True)
    wide = exact(x).requires_grad_()
    y, expected = fitted(x), (torch.fft.ifft if inverse else torch.fft.fft)(wide)
    y.backward(x.detach())
    expected.backward(wide.detach())
    assert_accurate(y, expected)
    assert_accurate(x.grad, wide.grad)


@pytest.mark.parametrize("n", [16, 128, 1024, 4096])
def test_training_reaches_the_dft_at_every_size(device, n):
    fitted = structjit.learn_fft(n, device=torch.device(device))
    assert fitted.residual.peak < 1e-5
    x = torch.randn(4, n, dtype=torch.complex64, device=device)
    assert_accurate(fitted(x), torch.fft.fft(exact(x)))


def test_a_trained_butterfly_runs_in_welch(device, tmp_path):
    structjit.learn_fft(64, device=torch.device(device)).save(tmp_path / "fft")
    twiddle = structjit.LearnedButterfly.load(tmp_path / "fft", device=torch.device(device)).twiddle
    x = torch.randn(2, 1000, device=device)
    _, expected = scipy.signal.welch(exact(x).numpy(), nperseg=64)
    assert_accurate(structjit.welch(x, nperseg=64, twiddle=twiddle)[1], expected)
    # Doubling one step doubles the transform, which shows that the twiddle is what runs.
    twiddle[0, 0, 0] *= 2
    assert_accurate(structjit.welch(x, nperseg=64, twiddle=twiddle)[1], 4 * expected)


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_welch_takes_a_numpy_twiddle_beside_any_signal(cpu, arrays, dtype):
    twiddle = structjit.factorize_butterfly(scipy.linalg.dft(64)).twiddle
    x = np.random.default_rng(0).integers(-999, 999, 500)
    power = structjit.welch(arrays.make(x.astype(dtype)), nperseg=64, twiddle=twiddle)[1]
    assert_accurate(power, scipy.signal.welch(x, nperseg=64)[1], "float32")


@pytest.mark.parametrize("fit", [structjit.learn_butterfly, structjit.factorize_butterfly])
def test_a_matrix_is_fitted_where_it_lies(arrays, fit):
    matrix = scipy.linalg.hadamard(16) * np.linspace(1, 2, 16)
    fitted = fit(arrays.make(matrix), bit_reversal=False)
    x = arrays.random((5, 16), "complex64")
    assert type(fitted.twiddle) is type(x)
    assert_accurate(fitted(x), exact(x).numpy() @ matrix.T)
    assert fitted(x[:0]).shape == (0, 16)
    assert fit(arrays.random((16, 16))).residual.frobenius > 0.3


def test_saving_loading_and_pickling(cpu, device, tmp_path):
    fitted = structjit.factorize_butterfly(np.fft.fft(np.eye(16)))
    fitted.to(torch.device(device)).save(tmp_path / "fft")
    for copy in (
        structjit.LearnedButterfly.load(tmp_path / "fft", device=device),
        pickle.loads(pickle.dumps(fitted)),
    ):
        assert torch.equal(exact(copy.twiddle), exact(fitted.twiddle))
        assert (copy.residual, copy.bit_reversal) == (fitted.residual, True)


def test_bad_arguments_are_named(cpu):
    fitted = structjit.factorize_butterfly(np.eye(16))
    for call, message in [
        (lambda: structjit.learn_fft(12), "n is 12"),
        (lambda: structjit.learn_fft(16, seed=-1), "seed is -1"),
        (lambda: structjit.learn_butterfly(np.ones((4, 2))), r"needs \[n, n\]"),
        (lambda: structjit.factorize_butterfly(np.ones((4, 4), int)), "matrix holds int64"),
        (lambda: structjit.factorize_butterfly([[1.0]]), "matrix has type list"),
        (lambda: fitted(np.ones(8, np.complex64)), r"needs \[..., 16\]"),
        (lambda: fitted(np.ones(16)), "must hold complex64"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
