"""Hadamard matrices of every order, built here as the manual describes them."""

import hashlib
import math

import numpy as np
import pytest
import scipy.linalg
import torch

import structjit
from support import assert_accurate, exact

ORDERS = [order for order in range(12, 257, 8) if order not in (92, 116, 156, 172, 188, 236)]


def is_prime(number):
    return all(number % divisor for divisor in range(2, number))


def jacobsthal(q):
    """Element a + p b of a field of p^2 is a + b sqrt(r), for the least r that is no square."""
    p = q if is_prime(q) else math.isqrt(q)
    r = min(set(range(p)) - {a * a % p for a in range(p)})
    b, a = np.divmod(np.arange(q), p)
    character = np.full(q, -1)
    character[(a * a + r * b * b) % p + p * (2 * a * b % p)] = 1
    character[0] = 0
    return character[(a[:, None] - a) % p + p * ((b[:, None] - b) % p)]


def paley(order):
    is_first = is_prime(order - 1)
    q = order - 1 if is_first else order // 2 - 1
    ones, identity = np.ones((1, q), int), np.eye(q + 1, dtype=int)
    core = np.block([[0, ones], [-ones.T if is_first else ones.T, jacobsthal(q)]])
    if is_first:
        return core + identity
    return np.kron(core, [[1, 1], [1, -1]]) + np.kron(identity, [[1, -1], [-1, -1]])


def test_the_matrices_never_change(cpu):
    digest = hashlib.sha256()
    for order in ORDERS:
        matrix = structjit.hadamard_transform(np.eye(order)).T
        np.testing.assert_array_equal(matrix, paley(order))
        np.testing.assert_array_equal(matrix @ matrix.T, order * np.eye(order))
        digest.update(np.packbits(matrix < 0).tobytes())
    assert digest.hexdigest()[:16] == "aeb5acd95acc5181"


@pytest.mark.parametrize(("order", "size"), [(12, 8), (52, 2), (100, 4)])
def test_the_product_along_any_axis_and_its_inverse(arrays, order, size):
    matrix = np.kron(paley(order), scipy.linalg.hadamard(size)) / math.sqrt(order * size)
    x = arrays.random((2, order * size, 3))
    y = structjit.hadamard_transform(x, True, axis=1)
    assert_accurate(y, matrix @ exact(x).numpy())
    assert_accurate(structjit.hadamard_transform(y, True, axis=-2, transposed=True), x)


@pytest.mark.parametrize("gain", [1, 7])
def test_a_normalized_factor_is_orthogonal_at_any_scale(arrays, gain):
    factor = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    matrix, x = np.kron(factor, scipy.linalg.hadamard(4)), arrays.random((3, 20), "float64")
    given = arrays.make(gain * factor)
    assert_accurate(
        structjit.hadamard_transform(x, factor=given), gain * exact(x).numpy() @ matrix.T
    )
    y = structjit.hadamard_transform(x, True, factor=given, transposed=True)
    assert_accurate(y, exact(x).numpy() @ matrix / 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_factor_may_be_a_list_or_numpys_of_any_real_type(arrays, dtype):
    values = np.random.default_rng(0).normal(size=(3, 16)).astype(dtype)
    x, factor = arrays.make(values), scipy.linalg.hadamard(4)[::-1]
    expected = values.astype(float) @ np.kron(factor, scipy.linalg.hadamard(4)).T
    for given in (factor, factor.tolist(), factor.astype(float), arrays.make(factor.copy())):
        assert_accurate(structjit.hadamard_transform(x, factor=given), expected)
    with pytest.raises(TypeError, match="factor holds complex128, but must be real"):
        structjit.hadamard_transform(x, factor=1j * factor)


def test_a_factor_that_needs_a_gradient_is_refused(cpu):
    y = structjit.hadamard_transform(torch.ones(20), factor=torch.eye(5, requires_grad=True))
    with pytest.raises(NotImplementedError, match="no gradient for factor"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("size", "options", "words"),
    [
        (0, {}, "The smallest is 1"),
        (6, {}, "size 6. The nearest are 4 and 8"),
        (11008, {}, "nearest are 10752 and 11264; or give a factor"),
        (3 << 19, {}, "The largest is 1048576"),
        (8, {"axis": 1}, "axis is 1"),
        (8, {"factor": np.ones((2, 4))}, "must be square"),
        (257, {"factor": np.eye(257)}, "1 to 256 rows"),
        (9, {"factor": np.eye(3)}, "3 times a power of two"),
        (2, {"factor": np.eye(4)}, "4 times a power of two"),
    ],
)
def test_bad_sizes_are_named(size, options, words):
    with pytest.raises(ValueError, match=words):
        structjit.hadamard_transform(np.ones(size), **options)
