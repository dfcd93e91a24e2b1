"""SciPy's functions on our transforms. With `only`, a call that we decline is an error."""

from functools import partial

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import structjit
from support import assert_accurate

pytestmark = pytest.mark.usefixtures("cpu")
X = np.random.default_rng(0).normal(size=(8, 16))
BASES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NAMES = [base + end for base in BASES for end in ("", "2", "n")]
NAMES += [base + end for base in ("dct", "idct", "dst", "idst") for end in ("", "n")]
PROGRAMS = {
    "fftconvolve": lambda: scipy.signal.fftconvolve(X, X[:3, :5]),
    "stft": lambda: scipy.signal.stft(X.ravel(), nperseg=16)[2],
    "hilbert": lambda: scipy.signal.hilbert(X),
    "resample": lambda: scipy.signal.resample(X, 8, axis=1),
    "type 1": lambda: scipy.fft.idstn(scipy.fft.dct(X[:7, :15], 1, 9), 1, (7, 7)),
    "by position": lambda: scipy.fft.dct(X.tolist(), 3, 8, 0, "ortho", True, -1, False),
}
DECLINED = {
    "long double": lambda: scipy.fft.fft(X.astype(np.longdouble)),
    "nine axes": lambda: scipy.fft.fft(X.reshape(1, 1, *[2] * 7)),
    "its own threads": lambda: scipy.fft.fft(X, workers=1),
    "the Hankel transform": lambda: scipy.fft.fht(X, 0.1, 0.5),
}


def on_ours(call, only=True):
    with scipy.fft.set_backend(structjit.scipy_backend, only=only):
        return call()


@pytest.mark.parametrize("name", NAMES)
def test_each_transform_is_served(name):
    x = X if name.startswith(("rfft", "ihfft")) else X + 1j * X[::-1]
    for norm in (None, "ortho", "forward"):
        call = partial(getattr(scipy.fft, name), x, norm=norm)
        assert on_ours(call).dtype == call().dtype
        assert_accurate(on_ours(call), call())


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_run_unchanged(name):
    assert_accurate(on_ours(PROGRAMS[name]), PROGRAMS[name]())


@pytest.mark.parametrize("name", DECLINED)
def test_scipy_serves_what_we_lack(name):
    with pytest.raises(NotImplementedError):
        on_ours(DECLINED[name])
    np.testing.assert_allclose(on_ours(DECLINED[name], only=False), DECLINED[name](), 0, 1e-12)


def test_an_error_is_in_scipys_words():
    with pytest.raises(ValueError, match="all axes must be unique"):
        on_ours(lambda: scipy.fft.fftn(X, axes=(0, 0)), only=False)
