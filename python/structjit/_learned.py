"""Finding the butterfly of a matrix, by training or by factorising it."""

import dataclasses
import math
import operator
import os
from typing import Any, NamedTuple

import numpy as np

from structjit import _native
from structjit._arrays import Array, ArrayT
from structjit._butterfly import butterfly_multiply
from structjit._places import (
    HOST,
    Place,
    choose_place,
    move,
    on_host,
    place_of,
    stream_on,
    type_name,
)


class Residual(NamedTuple):
    """How far a butterfly's matrix was from the one asked for, when it was fitted."""

    peak: float  #: The largest error of an entry, over the largest entry.
    frobenius: float  #: The norm of the errors, over that of the entries.


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedButterfly:
    """A fitted butterfly. Calling it multiplies along the last axis of a complex64 array.

    Attributes:
        twiddle: [1, 1, log2(n), n/2, 2, 2], complex64, with increasing strides. `welch` and
            `butterfly_multiply` take it.
        bit_reversal: The input is bit-reversed first.
        residual: Few matrices are butterflies, so check it.
        training_steps: 0 if it was factorised.
    """

    twiddle: Array = dataclasses.field(repr=False)
    bit_reversal: bool
    residual: Residual
    training_steps: int

    @property
    def size(self) -> int:
        return 1 << int(self.twiddle.shape[2])

    def __call__(self, x: ArrayT) -> ArrayT:
        """The twiddle is copied for each call unless it is where `x` is: see `to`."""
        rows: Array = x
        place, shape = place_of(rows, "x"), tuple(rows.shape)
        if shape[-1:] != (self.size,):
            raise ValueError(f"x has shape {list(shape)}, but needs [..., {self.size}]")
        if type_name(rows.dtype) != "complex64":
            raise TypeError(f"x holds {rows.dtype}, but must hold complex64")
        rows = rows.reshape(math.prod(shape[:-1]), 1, self.size)
        if self.bit_reversal:
            rows = rows[..., _bit_reversal(self.size, place)]
        result: ArrayT = butterfly_multiply(move(self.twiddle, place), rows).reshape(shape)
        return result

    def to(self, device: Any) -> "LearnedButterfly":
        """The same butterfly, with its twiddle on `device`."""
        place = choose_place(place_of(self.twiddle), device)
        return dataclasses.replace(self, twiddle=move(self.twiddle, place))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file in one step. C++ reads it with `load_butterfly`."""
        twiddle = np.ascontiguousarray(move(self.twiddle, HOST), np.complex64)
        facts = *self.residual, self.training_steps
        _native.LearnedButterfly(self.size, self.bit_reversal, twiddle, *facts).save(path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, device: Any = None) -> "LearnedButterfly":
        return _adopt(_native.LearnedButterfly.load(path), choose_place(HOST, device))


def learn_fft(
    n: int,
    *,
    inverse: bool = False,
    steps: int = 1500,
    batch: int = 16,
    rate: float = 0.03,
    seed: int = 0,
    device: Any = None,
) -> LearnedButterfly:
    """Trains a butterfly from a random start to the DFT, with Adam.

    Args:
        n: A power of two from 2 to 2**20.
        inverse: The inverse transform, which divides by n.
        steps: Over these, the rate falls to zero along a cosine.
        batch: The number of vectors in a step.
        rate: That of the first step.
        seed: For the start and the vectors.
        device: Where it trains, and where the twiddle ends up. The default is NumPy on the CPU.
    """
    place, training = choose_place(HOST, device), _training(steps, batch, rate, seed)
    fitted = _native.learn_fft(stream_on(place), operator.index(n), bool(inverse), training)
    return _adopt(fitted, place)


def learn_butterfly(
    matrix: ArrayT,
    *,
    bit_reversal: bool = True,
    steps: int = 1500,
    batch: int = 16,
    rate: float = 0.03,
    seed: int = 0,
) -> LearnedButterfly:
    """As `learn_fft`, on the device of `matrix`, which is [n, n] for a power of two up to 8192.

    With `bit_reversal` the input is reordered first, as the DFT needs.
    """
    place, training = place_of(matrix, "matrix"), _training(steps, batch, rate, seed)
    values = on_host("matrix", matrix)
    fitted = _native.learn_butterfly(stream_on(place), values, bool(bit_reversal), training)
    return _adopt(fitted, place)


def factorize_butterfly(matrix: ArrayT, *, bit_reversal: bool = True) -> LearnedButterfly:
    """As `learn_butterfly`, but by the hierarchical SVD. It is exact for a true butterfly."""
    place, values = place_of(matrix, "matrix"), on_host("matrix", matrix)
    fitted = _native.factorize_butterfly(stream_on(place), values, bool(bit_reversal))
    return _adopt(fitted, place)


def _training(steps: int, batch: int, rate: float, seed: int) -> _native.TrainingOptions:
    for name, value, bits in (("steps", steps, 31), ("batch", batch, 31), ("seed", seed, 64)):
        if not 0 <= operator.index(value) < 2**bits:
            raise ValueError(f"{name} is {value}, but must be at least 0 and below 2**{bits}")
    return _native.TrainingOptions(int(steps), int(batch), float(rate), int(seed))


def _bit_reversal(size: int, place: Place) -> Array:
    axes = (2,) * (size.bit_length() - 1)
    return move(np.arange(size).reshape(axes).T.ravel(), place)


def _adopt(fitted: _native.LearnedButterfly, place: Place) -> LearnedButterfly:
    entries = np.frombuffer(fitted.twiddle_bytes(), np.complex64)
    twiddle = move(entries.reshape(1, 1, -1, fitted.size // 2, 2, 2), place)
    residual = Residual(fitted.peak, fitted.frobenius)
    return LearnedButterfly(twiddle, fitted.bit_reversal, residual, fitted.training_steps)
