"""The short-time Fourier transform and its inverse, with PyTorch's arguments.

The library's spectra are [..., frames, frequencies]. PyTorch's are a view of the same memory.
"""

from typing import Literal

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import (
    as_array,
    check_points,
    choice,
    is_complex,
    precise_type,
    promoted,
)
from structjit._fft.windows import checked_weights, weights_beside
from structjit._flops import real_fft, rows_of
from structjit._operation import Operation
from structjit._promotion import integer
from structjit._schema import Batch, Linear, Options, Parameter, Tensors, autocast_up
from structjit._splits import leading_axes

_PAD_MODES = ("reflect", "constant", "replicate", "circular")


def stft(
    input: ArrayT,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] | None = None,
    *,
    power: Literal[1, 2] | None = None,
) -> ArrayT:
    """The spectra of a signal's frames, as `torch.stft`: [..., frequencies, frames].

    In PyTorch it is differentiable in `input` and `window`: any number of times, or with `power`
    once.

    Args:
        input: Real or complex signals of [..., samples].
        n_fft: A frame's length.
        hop_length: The distance between frames, by default n_fft // 4.
        win_length: The window's length, by default that of `window`, or else n_fft. A shorter
            window lies in the middle of the frame.
        window: Real weights, by default ones. They are converted to the kind, device and precision
            of `input`.
        center: Pad each end with n_fft // 2 samples, so that frame f is centred on sample
            f * hop_length.
        pad_mode: What that padding holds, as in `torch.nn.functional.pad`.
        normalized: Divide by the square root of n_fft.
        onesided: Keep only the first n_fft // 2 + 1 frequencies, which is the default for real
            signals.
        return_complex: It may only be true, and only without `power`.
        power: 1 gives the magnitude and 2 its square, in place of complex numbers.
    """
    x = as_array("input", input)
    x = promoted(x, is_complex(x))
    if return_complex is not None and not return_complex:
        raise ValueError("return_complex is false, but spectra are complex: use view_as_real")
    if return_complex and power is not None:
        raise ValueError(f"return_complex is true, but power={power} gives real numbers")
    options = _framing(n_fft, hop_length, win_length, center, normalized)
    options["pad_mode"] = choice("pad_mode", pad_mode, _PAD_MODES)
    options["onesided"] = not is_complex(x) if onesided is None else bool(onesided)
    if x.ndim == 0 or _padded(x, options) < options["n_fft"]:
        raise ValueError(
            f"input has shape {list(x.shape)}, which does not fill one frame of n_fft = {n_fft}"
        )
    if power is None:
        spectra = _STFT.call(x, _weights(window, x), **options)
    else:
        spectra = _POWER.call(
            x, _weights(window, x), power=choice("power", power, (1, 2)), **options
        )
    result: ArrayT = spectra.swapaxes(-1, -2)
    return result


def istft(
    input: ArrayT,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
    *,
    check_window: bool = True,
) -> ArrayT:
    """The signals whose `stft` is nearest to `input`, as `torch.istft`.

    In PyTorch it is differentiable in `input` any number of times, and in `window` once. The
    arguments up to `normalized` are those that `stft` had.

    Args:
        input: Complex spectra of [..., frequencies, frames].
        onesided: Whether they have n_fft // 2 + 1 frequencies rather than n_fft. By default their
            shape says. A real result takes only the first n_fft // 2 + 1 in either case.
        length: The result is cut to this, or padded with zeros.
        return_complex: Give complex signals, which needs both sides.
        check_window: Raise ValueError if the window leaves a sample uncovered. On a GPU this waits
            for the stream. Without it, or in a CUDA graph, such samples are NaN.
    """
    x = as_array("input", input)
    if not is_complex(x):
        raise TypeError(f"input holds {x.dtype}, but must be complex")
    x = promoted(x, True)
    options = _framing(n_fft, hop_length, win_length, center, normalized)
    size = options["n_fft"]
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(f"input has shape {list(x.shape)}, and so no frames")
    one_sided = x.shape[-2] != size if onesided is None else bool(onesided)
    needed = size // 2 + 1 if one_sided else size
    if x.shape[-2] != needed:
        raise ValueError(f"input has {x.shape[-2]} frequencies, but n_fft = {size} gives {needed}")
    if return_complex and one_sided:
        raise ValueError("return_complex is true, but one-sided spectra give real signals")
    if not return_complex and not one_sided:
        x = x[..., : size // 2 + 1, :]
    if length is not None and (length := integer("length", length)) < 0:
        raise ValueError(f"length is {length}, but must not be negative")
    result: ArrayT = _ISTFT.call(
        x.swapaxes(-1, -2),
        _weights(window, x),
        length=length,
        return_complex=bool(return_complex),
        check_window=bool(check_window),
        **options,
    )
    return result


def _framing(
    n_fft: int, hop_length: int | None, win_length: int | None, center: bool, normalized: bool
) -> Options:
    n_fft = integer("n_fft", n_fft)
    check_points(n_fft)
    hop_length = n_fft // 4 if hop_length is None else integer("hop_length", hop_length)
    if hop_length < 1:
        raise ValueError(f"hop_length is {hop_length}, but must be positive")
    return {
        "n_fft": n_fft,
        "hop_length": hop_length,
        "win_length": None if win_length is None else integer("win_length", win_length),
        "center": bool(center),
        "normalized": bool(normalized),
    }


def _weights(window: Array, like: Array) -> Array:
    return None if window is None else weights_beside(checked_weights(window), like)


def _padded(x: Array, options: Options) -> int:
    length: int = x.shape[-1] + (options["n_fft"] // 2 * 2 if options["center"] else 0)
    return length


def _spectra(framework: Framework, options: Options, x: Array, window: Array) -> Array:
    size = options["n_fft"]
    frames = (_padded(x, options) - size) // options["hop_length"] + 1
    shape = (*x.shape[:-1], frames, size // 2 + 1 if options["onesided"] else size)
    return framework.empty_of(precise_type(x, "power" not in options), x, shape)


def _signals(framework: Framework, options: Options, x: Array, window: Array) -> Array:
    size, length = options["n_fft"], options["length"]
    if length is None:
        length = options["hop_length"] * (x.shape[-2] - 1) + (
            size % 2 if options["center"] else size
        )
    dtype = precise_type(x, options["return_complex"])
    return framework.empty_of(dtype, x, (*x.shape[:-2], length))


def _flops(size: int, samples: Array, spectra: Array) -> float:
    return float(rows_of(spectra) * (real_fft(size) + size) * (2 if is_complex(samples) else 1))


def _forward_flops(options: Options, tensors: Tensors) -> float:
    return _flops(options["n_fft"], tensors["x"], tensors["y"])


_STFT, _POWER = (
    Operation(
        name,
        _spectra,
        autocast=autocast_up,
        batch=Batch("x y"),
        split=leading_axes(x=1, y=2),
        flops=_forward_flops,
        linear=linear,
    )
    for name, linear in (("stft", Linear(("x", "window"))), ("stft_power", None))
)
_ISTFT = Operation(
    "istft",
    _signals,
    extras=(Parameter("length", "integer"), Parameter("return_complex", "flag", False)),
    batch=Batch("x y", takes_zeros=False),
    split=leading_axes(x=2, y=1),
    flops=lambda options, tensors: _flops(options["n_fft"], tensors["y"], tensors["x"]),
    linear=Linear(("x",)),
)
