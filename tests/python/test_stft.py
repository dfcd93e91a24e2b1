"""The short-time Fourier transform against PyTorch's, in double precision."""

import wave

import numpy as np
import pytest
import scipy.signal
import torch

import structjit
from log_mel import log_mel
from support import ROOT, assert_accurate, data_or_skip, exact, finish, start_python, type_name

PAD_MODES = ["reflect", "constant", "replicate", "circular"]


def random_options(random, n_fft):
    win_length = [n_fft, int(random.integers(n_fft // 2, n_fft))][random.integers(2)]
    return {
        "n_fft": n_fft,
        "hop_length": [None, int(random.integers(1, n_fft // 2))][random.integers(2)],
        "win_length": win_length,
        "center": bool(random.integers(4)),
        "normalized": bool(random.integers(2)),
    }


@pytest.mark.parametrize(("dtype", "n_fft"), [("float32", 400), ("float64", 34), ("complex64", 32)])
def test_stft_matches_pytorch_over_random_options(arrays, dtype, n_fft):
    random = np.random.default_rng(n_fft)
    for seed in range(16):
        options = random_options(random, n_fft) | {"pad_mode": PAD_MODES[seed % 4]}
        x = arrays.random((2, int(random.integers(n_fft, 9 * n_fft))), dtype, seed)
        window = arrays.random((options["win_length"],), type_name(x.real), seed + 1)
        expected = torch.stft(exact(x), window=exact(window), return_complex=True, **options)
        assert_accurate(structjit.stft(x, window=window, **options), expected)
        power = 1 + seed // 8
        result = structjit.stft(x, window=window, power=power, **options)
        assert type_name(result) == type_name(window)
        assert_accurate(result, expected.abs() ** power)


def test_a_numpy_window_may_be_reversed_or_byte_swapped(arrays):
    x, window = arrays.random((2, 100), "float64"), np.linspace(0.1, 1, 34)
    expected = torch.stft(exact(x), 34, window=torch.tensor(window), return_complex=True)
    for given in (window[::-1].copy()[::-1], window.astype(">f8"), np.broadcast_to(window, 34)):
        assert_accurate(structjit.stft(x, 34, window=given), expected)


@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
@pytest.mark.parametrize(("bins", "return_complex"), [(17, False), (32, False), (32, True)])
def test_istft_matches_pytorch_over_random_options(arrays, bins, return_complex):
    random = np.random.default_rng(bins)
    for seed in range(12):
        options = random_options(random, 32) | {"center": True, "return_complex": return_complex}
        # Only a whole window covers every sample that a frame has.
        if options["win_length"] == 32:
            options |= {"center": seed % 2 == 0, "length": int(random.integers(1, 200))}
        x = arrays.random((2, bins, int(random.integers(2, 12))), "complex64", seed)
        window = 1 + arrays.random((options["win_length"],), seed=seed + 1)
        expected = torch.istft(exact(x), window=exact(window), **options)
        assert_accurate(structjit.istft(x, window=window, **options), expected)


def test_the_defaults_and_the_layout_are_pytorchs(device):
    x, ones = torch.randn(1000, device=device), torch.ones(32, dtype=torch.float64)
    for onesided in (None, False):
        spectra = structjit.stft(x, 32, onesided=onesided, return_complex=True)
        expected = torch.stft(exact(x), 32, window=ones, onesided=onesided, return_complex=True)
        assert_accurate(spectra, expected)
        assert spectra.stride() == expected.stride()
        assert_accurate(structjit.istft(spectra, 32), x)


def assert_same_gradients(ours, theirs, *tensors):
    wide = [exact(tensor).requires_grad_() for tensor in tensors]
    y = ours(*(tensor.requires_grad_() for tensor in tensors))
    grad = torch.randn_like(y)
    expected = torch.autograd.grad(theirs(*wide), wide, exact(grad))
    for found, reference in zip(torch.autograd.grad(y, tensors, grad), expected, strict=True):
        assert_accurate(found, reference)


@pytest.mark.parametrize("power", [None, 1, 2])
def test_gradients_match_pytorch(device, power):
    def theirs(x, window):
        spectra = torch.stft(x, 400, 160, window=window, return_complex=True)
        return spectra if power is None else spectra.abs() ** power

    assert_same_gradients(
        lambda x, window: structjit.stft(x, 400, 160, window=window, power=power),
        theirs,
        torch.randn(3, 2000, device=device),
        torch.hann_window(400, device=device),
    )


def test_gradients_of_the_inverse_match_pytorch(device):
    assert_same_gradients(
        lambda x, window: structjit.istft(x, 400, 160, window=window),
        lambda x, window: torch.istft(x, 400, 160, window=window),
        torch.randn(3, 201, 9, dtype=torch.complex64, device=device),
        torch.hann_window(400, device=device),
    )


def test_silence_has_a_magnitude_with_no_gradient(device):
    x = torch.zeros(900, device=device, requires_grad=True)
    structjit.stft(x, 400, power=1).sum().backward()
    assert (x.grad == 0).all()


@pytest.mark.parametrize("signals", [0, 2])
def test_a_window_alone_may_have_a_gradient(device, signals):
    x = torch.randn(signals, 40, dtype=torch.float64, device=device)
    window = torch.rand(7, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda own: structjit.istft(structjit.stft(x, 8, window=own), 8, window=2 - own).sum(),
        window,
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_magnitude_is_found_where_its_square_is_out_of_range(arrays, scale):
    x = arrays.random((900,)) * scale
    expected = torch.stft(exact(x), 400, window=torch.ones(400), return_complex=True).abs()
    assert_accurate(structjit.stft(x, 400, power=1), expected)


def test_a_nan_stays_in_its_own_frames(arrays):
    x = arrays.random((4000,))
    x[1000] = np.nan
    spoiled = exact(structjit.stft(x, 400, 400, center=False)).isnan().any(0)
    assert spoiled.tolist() == [frame == 2 for frame in range(10)]


def test_other_types_and_shapes_of_signal(arrays):
    samples = arrays.make(np.arange(2 * 3 * 4 * 50, dtype=np.int16).reshape(2, 3, 4, 50) % 7)
    spectra = structjit.stft(samples[:, :2, :3], 34, window=[1] * 9)
    assert type_name(spectra) == "complex128"
    rows = exact(samples[:, :2, :3]).reshape(-1, 50)
    expected = torch.stft(rows, 34, None, 9, torch.ones(9), return_complex=True)
    assert_accurate(spectra, expected.unflatten(0, (2, 2, 3)))
    assert tuple(structjit.stft(samples[:0], 34).shape) == (0, 3, 4, 18, 7)
    assert tuple(structjit.istft(spectra[..., :1], 34).shape) == (2, 2, 3, 0)


def test_a_window_that_cannot_be_inverted_is_named(arrays):
    x, hann = arrays.random((17, 9), "complex64"), arrays.make(np.hanning(33)[:-1])
    with pytest.raises(ValueError, match=r"cannot be inverted.* at sample 16"):
        structjit.istft(x, 32, 32, window=hann)
    with pytest.raises(ValueError, match=r"cannot be inverted.* at sample 0"):
        structjit.istft(x, 32, window=hann, center=False)
    unchecked = exact(structjit.istft(x, 32, window=hann, center=False, check_window=False))
    assert unchecked.isnan().nonzero().tolist() == [[0]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: structjit.stft(x, 0), ValueError, "n = 0"),
        (lambda x: structjit.stft(x, 4.0), TypeError, "n_fft has type float"),
        (lambda x: structjit.stft(x, 3), ValueError, "hop_length is 0"),
        (lambda x: structjit.stft(x, 4, win_length=5), ValueError, "win_length is 5"),
        (lambda x: structjit.stft(x, 4, 1, 4, np.ones(3)), ValueError, "window has shape"),
        (lambda x: structjit.stft(x, 4, window=1j * x[0]), ValueError, "must be real"),
        (lambda x: structjit.stft(x, 9, center=False), ValueError, "does not fill one frame"),
        (lambda x: structjit.stft(x, 16), ValueError, '"reflect" needs 9'),
        (lambda x: structjit.stft(x[:, :0], 4), ValueError, "no samples"),
        (lambda x: structjit.stft(x, 4, pad_mode="edge"), ValueError, "pad_mode is 'edge'"),
        (lambda x: structjit.stft(x, 4, power=3), ValueError, "power is 3"),
        (lambda x: structjit.stft(x, 4, return_complex=False), ValueError, "view_as_real"),
        (lambda x: structjit.stft(x, 4, return_complex=True, power=1), ValueError, "gives real"),
        (lambda x: structjit.stft(1j * x, 4, onesided=True), ValueError, "has both sides"),
        (lambda x: structjit.istft(x, 4), TypeError, "must be complex"),
        (lambda x: structjit.istft(1j * x, 8), ValueError, "has 2 frequencies"),
        (lambda x: structjit.istft(1j * x[:, :0], 2, 1), ValueError, "no frames"),
        (lambda x: structjit.istft(1j * x, 3, 1, return_complex=True), ValueError, "one-sided"),
        (lambda x: structjit.istft(1j * x, 2, 1, length=-1), ValueError, "length is -1"),
        (lambda x: structjit.istft(1j * x, 2, 3), ValueError, "win_length is 2"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((2, 8)))


def whisper_features(samples, bands):
    transformers = pytest.importorskip("transformers")
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    return extractor(samples, sampling_rate=16000, return_tensors="np").input_features


@pytest.mark.parametrize("bands", [80, 128])
def test_the_example_gives_whispers_features_of_speech(cpu, bands):
    with wave.open(str(data_or_skip("data/signals/LJ001-0001.wav"))) as file:
        recorded = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        samples = scipy.signal.resample_poly(recorded, 16000, file.getframerate()).astype("f4")
    # Both sides round in single precision, and the features span eight decades of power.
    np.testing.assert_allclose(log_mel(samples, bands), whisper_features(samples, bands), atol=1e-4)


def test_the_example_takes_a_file_in_chunks(cpu, tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, 31 * 16000).astype("<i2")
    with wave.open(str(tmp_path / "noise.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    output = tmp_path / "noise.npy"
    finish(start_python(ROOT / "examples/log_mel.py", tmp_path / "noise.wav", "--output", output))
    chunks = np.split(samples.astype("f4") / 2**15, [30 * 16000])
    np.testing.assert_allclose(np.load(output), whisper_features(chunks, 80), atol=1e-4)
