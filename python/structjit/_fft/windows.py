"""Windows. Those with a name are periodic, as `scipy.signal.get_window` makes them."""

from typing import Any

import numpy as np

from structjit._arrays import Array
from structjit._fft.arguments import as_array, converted, is_complex, precise_type
from structjit._promotion import kind_of, number

#: The kernels make these themselves.
COSINE_WINDOWS = ("hann", "hamming", "blackman", "blackmanharris", "nuttall", "flattop", "boxcar")


def checked_weights(window: Any) -> Array:
    weights = as_array("window", window)
    if kind_of(weights.dtype) in "SU":
        raise TypeError(f"window is {window!r}, but a name with parameters must be a tuple")
    if weights.ndim != 1 or is_complex(weights):
        raise ValueError("window must be real, with one axis")
    return weights


def weights_beside(weights: Array, signal: Array) -> Array:
    """With the kind, device and precision of `signal`."""
    if isinstance(weights, np.ndarray) and getattr(signal, "is_cuda", False):
        from structjit._torch.constants import on_gpu

        return on_gpu(weights, precise_type(signal, False), signal)
    return converted(weights, precise_type(signal, False), signal)


def make_window(name: str, parameters: tuple[Any, ...], length: int) -> Array:
    """One of the other windows, as a NumPy array."""
    distance = np.abs(2 * np.arange(length) / length - 1) if length > 1 else np.zeros(1)
    if name in ("kaiser", "gaussian", "tukey"):
        parameters = tuple(number("the window's parameter", value) for value in parameters)
    match name, parameters:
        case "bartlett", ():
            return 1 - distance
        case "kaiser", (beta,):
            return np.i0(beta * np.sqrt(1 - distance**2)) / np.i0(beta)
        case "gaussian", (deviation,):
            return np.exp(-0.5 * (distance * length / 2 / deviation) ** 2)
        case "tukey", (() | (_,)):
            taper = min(parameters[0], 1) if parameters else 0.5
            if taper <= 0:
                return np.ones(length)
            return np.sin(np.pi / 2 * np.minimum((1 - distance) / taper, 1)) ** 2
    return _from_scipy((name, *parameters) if parameters else name, length)


def _from_scipy(window: Any, length: int) -> Array:
    try:
        from scipy.signal import get_window
    except ImportError:
        raise ValueError(
            f"window is {window!r}, but without SciPy it must be an array or one of"
            f" {', '.join(COSINE_WINDOWS)}, bartlett, ('kaiser', beta), ('gaussian', deviation)"
            " and ('tukey', taper)"
        ) from None
    try:
        return get_window(window, length)
    except (TypeError, ValueError) as error:
        raise ValueError(f"window is {window!r}: {error}") from None


# This is torch.compiler.assume_constant_result, without importing PyTorch.
vars(_from_scipy)["_dynamo_marked_constant"] = True
