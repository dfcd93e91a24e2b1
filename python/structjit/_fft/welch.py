"""Welch's estimate of a power spectrum."""

import math
import operator
import warnings
from typing import Any, Literal

import numpy as np

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import (
    as_array,
    checked_axis,
    choice,
    converted,
    is_complex,
    precise_type,
    promoted,
    with_extent,
)
from structjit._fft.windows import COSINE_WINDOWS, checked_weights, make_window, weights_beside
from structjit._flops import real_fft
from structjit._operation import Operation
from structjit._places import namespace_of
from structjit._promotion import number
from structjit._schema import Batch, Options, Tensors, autocast_up
from structjit._splits import other_axes

_USUAL_SEGMENT = 256
_LONGEST = 2**24


def welch(
    x: ArrayT,
    fs: float = 1.0,
    window: str | tuple[Any, ...] | Array = "hann",
    nperseg: float | None = None,
    noverlap: float | None = None,
    nfft: float | None = None,
    detrend: Literal["constant", "linear", False] | None = "constant",
    return_onesided: bool = True,
    scaling: Literal["density", "spectrum"] = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
    *,
    twiddle: ArrayT | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Returns the frequencies and the power at each, as `scipy.signal.welch`.

    In PyTorch the power is differentiable once, in `x`. A fraction of a sample in `nperseg`,
    `noverlap` or `nfft` is dropped.

    Args:
        x: Real or complex signals.
        fs: The sampling frequency.
        window: A name, a name with its parameters, or an array of weights.
        nperseg: A segment's length: by default that of the array of weights, or else 256. A
            shorter signal is one segment, with a warning.
        noverlap: How many samples two segments share, by default half of them.
        nfft: Segments are padded with zeros to this length.
        detrend: What to remove from each segment.
        return_onesided: Fold the negative frequencies of a real signal into the positive ones.
        scaling: Power for each unit of frequency, or for each bin.
        axis: The axis of time.
        average: How to combine the segments.
        twiddle: A complex butterfly of [1, blocks, log2(nfft), nfft / 2, 2, 2], with increasing
            strides. After a bit reversal, it takes the place of the unnormalised FFT. Like a
            window, it is converted to the kind, device and precision of `x`.
    """
    fs = number("fs", fs)
    signal = as_array("x", x)
    signal = promoted(signal, is_complex(signal))
    axis = checked_axis(signal, axis)
    if signal.shape[axis] == 0:
        return 0 * signal.real, 0 * signal.real
    named, weights, nperseg = _window_of(window, nperseg, signal.shape[axis])
    if weights is not None:
        weights = weights_beside(weights, signal)
    if twiddle is not None:
        twiddle = converted(as_array("twiddle", twiddle), precise_type(signal, True), signal)
    nfft = _samples("nfft", nfft, nperseg)
    if not nperseg <= nfft <= _LONGEST:
        raise ValueError(f"nfft is {nfft}, but must be from nperseg, {nperseg}, to {_LONGEST}")
    one_sided = bool(return_onesided) and not is_complex(signal)
    power = _WELCH.call(
        signal,
        weights,
        twiddle,
        fs=fs,
        named_window=named,
        nperseg=nperseg,
        noverlap=_samples("noverlap", noverlap, nperseg // 2),
        nfft=nfft,
        detrend=choice("detrend", detrend or False, ("constant", "linear", False)) or "none",
        return_onesided=one_sided,
        scaling=choice("scaling", scaling, ("density", "spectrum")),
        axis=axis,
        average=choice("average", average, ("mean", "median")),
    )
    return _frequencies(signal, nfft, fs, one_sided), power


def _samples(name: str, count: Any, default: int) -> int:
    if count is None:
        return default
    if not isinstance(count, (float, np.floating)):
        return operator.index(count)
    if not math.isfinite(count):
        raise ValueError(f"{name} is {count}, but must be a number of samples")
    return int(count)


def _window_of(window: Any, nperseg: float | None, length: int) -> tuple[str | None, Array, int]:
    """The name of a window that the kernels make, or else weights, and a segment's length."""
    name, *parameters = window if isinstance(window, tuple) and window else (window,)
    if not isinstance(name, str):
        weights = checked_weights(window)
        return None, weights, _samples("nperseg", nperseg, weights.shape[0])
    nperseg = _samples("nperseg", nperseg, _USUAL_SEGMENT)
    if nperseg < 1:
        raise ValueError(f"nperseg is {nperseg}, but must be positive")
    if nperseg > length:
        warnings.warn(f"nperseg is {nperseg}, so it is cut to the signal's {length}", stacklevel=3)
        nperseg = length
    name = name.removesuffix("_periodic")
    if name in COSINE_WINDOWS and not parameters:
        return name, None, nperseg
    return None, make_window(name, tuple(parameters), nperseg), nperseg


def _frequencies(like: Array, nfft: int, fs: float, one_sided: bool) -> Array:
    namespace = namespace_of(like)
    if namespace.__name__ != "torch":
        values = np.fft.rfftfreq(nfft, 1 / fs) if one_sided else np.fft.fftfreq(nfft, 1 / fs)
        return converted(values, "float64", like)
    placed = {"dtype": namespace.float64, "device": like.device}
    if one_sided:
        return namespace.linspace(0, nfft // 2 * fs / nfft, nfft // 2 + 1, **placed)
    return namespace.fft.fftfreq(nfft, 1 / fs, **placed)


def _power(
    framework: Framework, options: Options, x: Array, window: Array, twiddle: Array
) -> Array:
    bins = options["nfft"] // 2 + 1 if options["return_onesided"] else options["nfft"]
    return framework.empty_of(precise_type(x, False), x, with_extent(x, options["axis"], bins))


def _flops(options: Options, tensors: Tensors) -> float:
    x, overlap = tensors["x"], options["noverlap"]
    length = x.shape[options["axis"]]
    segments = x.numel() // length * ((length - overlap) // (options["nperseg"] - overlap))
    return float(segments * real_fft(options["nfft"]) * (2 if is_complex(x) else 1))


_WELCH = Operation(
    "welch",
    _power,
    autocast=autocast_up,
    batch=Batch("x power"),
    split=other_axes("x power"),
    flops=_flops,
)
