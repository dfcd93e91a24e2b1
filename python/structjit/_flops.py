"""Nominal counts of floating-point operations: those of the textbook algorithm."""

import math

from structjit._arrays import Array


def rows_of(array: Array) -> int:
    """Along its last axis."""
    return math.prod(array.shape[:-1])


def multiply_adds(count: float, result: Array) -> float:
    return (8 if result.dtype.is_complex else 2) * count


def real_fft(points: int) -> float:
    """A complex one is twice this."""
    return 2.5 * points * math.log2(max(points, 1))


def convolution(points: int, signals: int, filters: int) -> float:
    """Each real signal is transformed, multiplied and transformed back."""
    return (2 * signals + filters) * real_fft(points) + 3 * signals * points
