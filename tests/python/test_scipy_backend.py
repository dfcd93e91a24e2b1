"""SciPy's functions on our transforms. With `only`, a call that we decline is an error."""

import json
import os
from functools import partial

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import structjit
from structjit import _native
from support import ROOT, assert_accurate, start_python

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
    "Hankel": lambda: scipy.fft.ifht(scipy.fft.fht(X, 0.1, 0.5, bias=0.2), 0.1, 1.5),
    "objects": lambda: scipy.fft.fft(X.astype(object)),
    "a range": lambda: scipy.fft.rfft(range(16), workers=1),
    "by position": lambda: scipy.fft.dct(X.tolist(), 3, 8, 0, "ortho", True, -1, False),
}
DECLINED = {
    "long double": lambda: scipy.fft.fft(X.astype(np.longdouble)),
    "nine axes": lambda: scipy.fft.fft(X.reshape(1, 1, *[2] * 7)),
    "Hankel in long double": lambda: scipy.fft.fht(X.astype(np.longdouble), 0.1, 0.5),
    "too many points": lambda: scipy.fft.dst(X[0].astype("float32"), 1, 2**23 + 2**21 - 1)[:9],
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


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"axes": (0, 0)}, ValueError, "all axes must be unique"),
        ({"s": (2.5, 2)}, ValueError, "iterable of integers"),
        ({"workers": 0}, ValueError, "workers must not be zero"),
        ({"plan": "mine"}, NotImplementedError, "precomputed plan"),
    ],
)
def test_an_error_is_scipys(options, error, words):
    with pytest.raises(error, match=words):
        on_ours(lambda: scipy.fft.fftn(X, **options))


def test_workers_is_the_number_of_threads(monkeypatch):
    asked = []
    borrow = _native.borrow_stream

    def spy(gpu, handle, settings, *others):
        asked.append(settings.num_threads)
        return borrow(gpu, handle, settings, *others)

    def threads_of(call):
        structjit.configure(num_threads=5)  # This drops the streams that were made.
        assert_accurate(on_ours(call), np.fft.fft(X))
        return asked.pop()

    monkeypatch.setattr(_native, "borrow_stream", spy)
    cores = os.cpu_count()
    for workers, count in [(None, 1), (1, 1), (-1, cores), (-cores, 1), (cores + 7, cores)]:
        assert threads_of(partial(scipy.fft.fft, X, workers=workers)) == count
    with scipy.fft.set_workers(-1):
        assert threads_of(partial(scipy.fft.fft, X)) == cores
        assert threads_of(partial(structjit.fft, X)) == 5


def test_orthogonalize_applies_to_complex_data():
    dct = partial(scipy.fft.dct, orthogonalize=True)
    assert_accurate(on_ours(lambda: dct(X + 1j * X[::-1])), dct(X) + 1j * dct(X[::-1]))


@pytest.mark.package
def test_scipys_own_suite_passes_with_only_long_double_declined(tmp_path):
    script = ROOT / "tests" / "python" / "scipy_suite.py"
    # These ask a DST 3 for less than float32's epsilon, so they pass or fail by luck of rounding.
    lucky = "fft/_pocketfft/tests/test_real_transforms.py::test_definition[{}-3-float32]"
    options = ["--tb=short", *(f"--deselect={lucky.format(size)}" for size in range(14))]
    with start_python(script, tmp_path / "counts.json", *options) as process:
        output, _ = process.communicate()
    assert process.returncode == 0, output
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert counts["tests"]["passed"] > 3000
    assert counts["calls"].keys() == {"served", "long double"}
    assert counts["calls"]["served"] > 10000
