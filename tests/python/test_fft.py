"""The Fourier family against SciPy, over seeded random lengths."""

import wave

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.special
import torch

import structjit
from support import ROOT, assert_accurate, data_or_skip, exact, finish, start_python, type_name

NORMS = [None, "backward", "ortho", "forward"]


def wide(array):
    return exact(array).numpy()


@pytest.mark.parametrize("n", [3, 5, 6, 22, 29])
def test_a_short_signal_of_integers_has_its_exact_sum(cpu, n):
    assert structjit.fft(np.arange(n, dtype="float32"))[0] == n * (n - 1) / 2


@pytest.mark.parametrize("n", [3, 7, 12, 31])
def test_the_spectrum_of_a_delay_is_right_to_the_last_place(cpu, n):
    angles = 8 * np.arctan(np.longdouble(1)) * np.arange(n) / n
    error = structjit.fft(np.eye(n)[1]) - np.exp(-1j * angles)
    assert np.abs(error).max() <= np.finfo(float).eps


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "dct", "dst", "idct", "idst"])
def test_transforms_match_scipy_over_random_lengths(arrays, name):
    random = np.random.default_rng(len(name))
    for seed in range(24):
        length, n = map(int, random.integers(257, 513, 2))
        axis = int(random.integers(-1, 1))
        options = {"n": [None, n, 512][seed % 3], "axis": axis, "norm": NORMS[seed % 4]}
        if "fft" not in name:
            options |= {"type": 2 + seed // 8, "orthogonalize": [None, True, False][seed // 2 % 3]}
        dtype = "complex64" if name in ("fft", "ifft", "irfft") else "float32"
        x = arrays.random((length, 3) if axis == 0 else (3, length), dtype, seed)
        assert_accurate(
            getattr(structjit, name)(x, **options), getattr(scipy.fft, name)(wide(x), **options)
        )


@pytest.mark.parametrize("name", ["dct", "dst", "idct", "idst"])
def test_type_1_matches_scipy_along_one_axis_and_two(arrays, name):
    for seed in range(12):
        options = {"norm": NORMS[seed % 4], "orthogonalize": [None, True, False][seed % 3]}
        x = arrays.random((18 + seed, 30 - seed), "float64", seed)
        for suffix, size in (("", [None, 21][seed // 6]), ("n", [None, (25, 19)][seed // 6])):
            assert_accurate(
                getattr(structjit, name + suffix)(x, 1, size, **options),
                getattr(scipy.fft, name + suffix)(wide(x), 1, size, **options),
            )


@pytest.mark.parametrize("dtype", ["int16", "bool", "float16", "float32", "float64", "complex128"])
def test_types_are_promoted_as_in_scipy(arrays, dtype):
    values = (np.arange(16) % 3).astype(dtype)
    for name in ("fft", "irfft", "dct"):
        result = getattr(structjit, name)(arrays.make(values), n=16)
        expected = getattr(scipy.fft, name)(values, n=16)
        assert type_name(result) == type_name(expected)
        assert_accurate(result, getattr(scipy.fft, name)(wide(values), n=16))


@pytest.mark.parametrize("name", ["dct", "dst"])
def test_the_parts_of_complex_data_stay_apart(arrays, name):
    x = np.array([complex(1, np.nan), 2, 3, 5])
    result = getattr(structjit, name)(arrays.make(x))
    assert_accurate(result.real, getattr(scipy.fft, name)(x.real))
    assert np.isnan(wide(result.imag)).all()


def test_lists_and_axes_that_do_not_merge():
    assert_accurate(structjit.fft([1, 2, 3, 4]), np.array([10, -2 + 2j, -2, -2 - 2j]))
    x = np.random.default_rng(0).random((2, 3, 4, 16)).transpose(2, 1, 0, 3)
    assert_accurate(structjit.dct(x), scipy.fft.dct(x))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: structjit.irfft(x[:, :1]), ValueError, "1 frequency"),
        (lambda x: structjit.irfft2(x[:, :1]), ValueError, "1 frequency"),
        (lambda x: structjit.welch(x, window=["kaiser", 3]), TypeError, "must be a tuple"),
        (lambda x: structjit.fft(x, 0), ValueError, "n = 0"),
        (lambda x: structjit.fft(x[:, :0]), ValueError, "n = 0"),
        (lambda x: structjit.fft(x, axis=2), ValueError, "axis is 2"),
        (lambda x: structjit.fft(x, norm="unit"), ValueError, "norm is 'unit'"),
        (lambda x: structjit.fft("x"), TypeError, "x has type str"),
        (lambda x: structjit.rfft(1j * x), TypeError, "must be real"),
        (lambda x: structjit.dct(x, 5), ValueError, "type is 5"),
        (lambda x: structjit.dct(x[:, :1], 1), ValueError, "type 1 needs 2"),
        (lambda x: structjit.welch(x, nperseg=4, noverlap=4), ValueError, "noverlap is 4"),
        (lambda x: structjit.welch(x, nperseg=4, nfft=3), ValueError, "nfft is 3"),
        (lambda x: structjit.welch(x, nperseg=np.inf), ValueError, "nperseg is inf"),
        (lambda x: structjit.fftconv(x, x[0], x[:, 0]), ValueError, "one filter serves all"),
        (lambda x: structjit.welch(x, window="hunn", nperseg=4), ValueError, "'hunn'"),
        (lambda x: structjit.welch(x, window=np.ones(9)), ValueError, "nperseg is 9"),
        (lambda x: structjit.welch(x, window=np.ones(4), nperseg=5), ValueError, "window has"),
        (lambda x: structjit.fftconv(x, x[:1]), ValueError, "channels of k"),
        (lambda x: structjit.fftconv(x, structjit.fftconv_spectrum(x, 7)), ValueError, "of 7"),
        (lambda x: structjit.circulant_multiply(x[0], 1j * x), TypeError, "x is c128"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((2, 8)))


def test_fftconv_with_taps_and_with_a_kept_spectrum(arrays):
    for length in map(int, np.random.default_rng(0).integers(129, 257, 4)):
        u, k = arrays.random((2, 3, length)), arrays.random((3, length), seed=1)
        k_rev, skip = arrays.random((3, length), seed=2), arrays.random((3,), seed=3)
        sums = scipy.signal.fftconvolve(wide(u), wide(k)[None], axes=-1)[..., :length]
        assert_accurate(structjit.fftconv(u, k), sums)
        ahead = scipy.signal.fftconvolve(wide(u), wide(k_rev)[None, :, ::-1], axes=-1)
        sums = sums + ahead[..., length - 1 :] + wide(skip)[:, None] * wide(u)
        expected = sums * scipy.special.ndtr(sums)
        assert_accurate(structjit.fftconv(u, k, skip, gelu=True, k_rev=k_rev), expected)
        spectrum = structjit.fftconv_spectrum(k, length, k_rev=k_rev)
        assert_accurate(structjit.fftconv(u, spectrum, skip, gelu=True), expected)


def test_a_kept_spectrum_passes_gradients_to_the_signal_only():
    u, k = torch.randn(2, 3, 8, requires_grad=True), torch.randn(3, 8, requires_grad=True)
    kept = structjit.fftconv(u, structjit.fftconv_spectrum(k.detach(), 8))
    (expected,) = torch.autograd.grad(structjit.fftconv(u, k).sum(), u)
    assert_accurate(torch.autograd.grad(kept.sum(), u)[0], expected)
    with pytest.raises(NotImplementedError, match="no gradient for spectrum"):
        structjit.fftconv(u, structjit.fftconv_spectrum(k, 8)).sum().backward()


def test_circulant_and_toeplitz_products(arrays):
    x, column, row = (
        arrays.random((4, 200)),
        arrays.random((150,), seed=1),
        arrays.random((200,), seed=2),
    )
    matrix = scipy.linalg.circulant(wide(row))
    assert_accurate(structjit.circulant_multiply(row, x), wide(x) @ matrix.T)
    assert_accurate(structjit.circulant_multiply(row, x, transposed=True), wide(x) @ matrix)
    matrix = scipy.linalg.toeplitz(wide(column), wide(row))
    assert_accurate(structjit.toeplitz_multiply(column, row, x), wide(x) @ matrix.T)
    assert_accurate(
        structjit.toeplitz_multiply(row, None, x), wide(x) @ scipy.linalg.toeplitz(wide(row))
    )


WINDOWS = ["hann", "hamming", "blackman", "blackmanharris", "nuttall", "flattop", "boxcar"]
WINDOWS += ["bartlett", ("kaiser", 6), ("gaussian", 30), ("tukey", 0.3), "tukey"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_welch_matches_scipy_over_random_options(arrays, dtype):
    random = np.random.default_rng(1)
    for seed, window in enumerate(2 * WINDOWS):
        nperseg = int(random.integers(129, 257))
        options = {
            "fs": 7.5,
            "window": window,
            "nperseg": nperseg,
            "noverlap": [None, 0, nperseg - 9][random.integers(3)],
            "nfft": [None, 256][random.integers(2)],
            "detrend": ["constant", "linear", False][random.integers(3)],
            "return_onesided": dtype != "complex64" and seed % 5 > 0,
            "scaling": ["density", "spectrum"][random.integers(2)],
            "average": ["mean", "mean", "median"][random.integers(3)],
            "axis": 1,
        }
        x = arrays.random((2, int(random.integers(300, 2000)), 3), dtype, seed)
        for result, expected in zip(
            structjit.welch(x, **options), scipy.signal.welch(wide(x), **options), strict=True
        ):
            assert_accurate(result, expected)


def test_welch_of_short_and_empty_signals_and_with_given_weights(arrays):
    x = arrays.random((200,))
    with pytest.warns(UserWarning, match="nperseg"):
        power = structjit.welch(x)[1]
    assert_accurate(power, scipy.signal.welch(wide(x), nperseg=200)[1])
    weights = np.hanning(130)
    assert_accurate(
        structjit.welch(x, window=weights)[1], scipy.signal.welch(wide(x), window=weights)[1]
    )
    assert [tuple(result.shape) for result in structjit.welch(x[:0])] == [(0,), (0,)]


@pytest.mark.parametrize("average", ["mean", "median"])
def test_welch_overflows_no_sooner_than_its_result(arrays, average):
    x = arrays.make(1e19 * np.random.default_rng(0).standard_normal(4096, np.float32))
    _, expected = scipy.signal.welch(wide(x), 16384, average=average)
    assert_accurate(structjit.welch(x, 16384, average=average)[1], expected)


@pytest.mark.parametrize("length", [1009, 100003])
def test_a_prime_length_overflows_no_sooner_than_its_result(arrays, length):
    x = arrays.make(1e32 * np.random.default_rng(0).uniform(0.5, 1, length).astype(np.float32))
    assert_accurate(structjit.rfft(x), scipy.fft.rfft(wide(x)))


def test_welch_takes_lengths_that_are_floats(arrays):
    x, options = arrays.random((900,)), {"nperseg": 2.5 * 61, "noverlap": 151 / 2, "nfft": 256.0}
    assert_accurate(structjit.welch(x, **options)[1], scipy.signal.welch(wide(x), **options)[1])


def run_example(path, chart):
    return finish(start_python(ROOT / "examples/spectrum.py", path, "--output", chart))


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_the_example_finds_a_tone(tmp_path, width):
    tone = np.round(2 ** (8 * width - 2) * np.sin(2 * np.pi * 1000 / 8000 * np.arange(4000)))
    samples = (tone + (128 if width == 1 else 0)).astype("<i4").repeat(2)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(samples.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    assert "peak at 1000.00 Hz" in run_example(tmp_path / "tone.wav", tmp_path / "tone.svg")
    assert "<svg" in (tmp_path / "tone.svg").read_text()


def test_the_example_finds_the_peak_of_speech(tmp_path):
    output = run_example(data_or_skip("data/signals/LJ001-0001.wav"), tmp_path / "speech.png")
    assert "peak at 602.93 Hz" in output


@pytest.mark.parametrize(
    "window",
    ["parzen", "han", "hann_symmetric", ("taylor", 3, 20), ("general_cosine", [0.6, 0.4])],
    ids=str,
)
def test_welch_takes_the_other_windows_of_scipy(arrays, window):
    x = arrays.random((2, 300))
    expected = scipy.signal.welch(wide(x), window=window, nperseg=64)[1]
    assert_accurate(structjit.welch(x, window=window, nperseg=64)[1], expected)


def test_a_window_from_scipy_is_compiled(device):
    x = torch.randn(2, 300, device=device)
    power = torch.compile(
        lambda x: structjit.welch(x, window="parzen", nperseg=64)[1], fullgraph=True
    )
    assert_accurate(power(x), scipy.signal.welch(wide(x), window="parzen", nperseg=64)[1])
