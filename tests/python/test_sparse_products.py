"""The sparse products and their gradients, against dense ones in float64."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from structjit import BlockSparse, sampled_product, spmm, spmv
from support import assert_accurate, exact

SHAPE = (75, 90)
ACTIVATIONS = {
    None: torch.clone,
    "relu": torch.relu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


def pruned(dense, tile=16):
    return BlockSparse.from_dense(dense, tile, keep=0.4)


def plain_dense(a, values):
    """What `to_dense` gives, in a way that autograd can differentiate."""
    grid = values.new_zeros(*(-(-extent // a.tile) for extent in a.shape), a.tile, a.tile)
    grid[a.block_rows.tolist(), a.block_columns.tolist()] = values
    return grid.transpose(1, 2).flatten(2).flatten(0, 1)[: a.shape[0], : a.shape[1]]


def assert_gradients(result, inputs, expected, wide_inputs, dtype=None):
    grad = torch.randn_like(result)
    found = torch.autograd.grad(result, inputs, grad)
    references = torch.autograd.grad(expected, wide_inputs, exact(grad))
    for pair in zip((result, *found), (expected, *references), strict=True):
        assert_accurate(*pair, dtype)


@pytest.mark.parametrize("tile", [1, 32])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_products(arrays, tile, dtype):
    a = pruned(arrays.random(SHAPE, dtype), tile)
    dense, b = exact(a.to_dense()), arrays.random((90, 24), dtype, seed=1)
    c = spmm(a, b)
    assert (type(c), c.dtype) == (type(b), b.dtype)
    assert_accurate(c, dense @ exact(b))
    assert_accurate(spmm(a, c, transpose=True, stream_k=True), dense.T @ exact(c))
    assert_accurate(spmv(a, b[:, 0]), dense @ exact(b)[:, 0])
    assert_accurate(spmv(a, b[:, :1], route="rows"), dense @ exact(b)[:, :1])
    assert spmm(a, b[:, :0]).shape == (75, 0)
    sampled = a.with_values(sampled_product(a, c, b)).to_dense()
    assert_accurate(sampled, (exact(c) @ exact(b).T) * (dense != 0))


def test_spmv_takes_a_column_as_its_bias(arrays):
    a, x, bias = pruned(arrays.random(SHAPE)), arrays.random(SHAPE[1:]), arrays.random((75, 1))
    assert_accurate(spmv(a, x, bias=bias), exact(a.to_dense()) @ exact(x) + exact(bias)[:, 0])


def test_a_column_major_operand_gives_a_column_major_result(arrays):
    a, b = pruned(arrays.random(SHAPE)), arrays.random((24, 90)).T
    c = spmm(a, b)
    assert_accurate(c, exact(a.to_dense()) @ exact(b))
    assert c.T.is_contiguous() if arrays.module is torch else c.flags.f_contiguous


def test_values_change_in_place_or_are_replaced(arrays):
    a, x = pruned(arrays.random(SHAPE)), arrays.random((90,))
    expected = exact(spmv(a, x))
    a.values *= 2
    assert_accurate(spmv(a, x), 2 * expected)
    a.values = arrays.random(a.values.shape).swapaxes(1, 2)
    assert_accurate(spmv(a, x), exact(a.to_dense()) @ exact(x))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_is_the_same_fused_and_differentiated(device, activation):
    a = pruned(torch.randn(SHAPE, device=device) / 4)
    inputs = [a.values, torch.randn(90, 8, device=device), torch.randn(8, device=device)]
    values, b, bias = wide = [exact(tensor).requires_grad_() for tensor in inputs]
    expected = ACTIVATIONS[activation](plain_dense(a, values) @ b + bias)
    product = partial(spmm, a, inputs[1], bias=inputs[2], activation=activation)
    assert_accurate(product(), expected)
    for tensor in inputs:
        tensor.requires_grad_()
    assert_gradients(product(), inputs, expected, wide)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("columns", [(), (24,)])
def test_gradients(device, dtype, transpose, columns):
    a = pruned(torch.randn(SHAPE, device=device, dtype=dtype))
    rows, inner = SHAPE[::-1] if transpose else SHAPE
    b = torch.randn(inner, *columns, device=device, dtype=dtype)
    bias = torch.randn(rows, *[1] * len(columns), device=device)
    inputs = [tensor.requires_grad_() for tensor in (a.values, b, bias)]
    wide = [exact(tensor).requires_grad_() for tensor in inputs]
    dense = plain_dense(a, wide[0])
    expected = (dense.T if transpose else dense) @ wide[1] + wide[2]
    assert_gradients(spmm(a, b, transpose=transpose, bias=bias), inputs, expected, wide)


def test_autocast(device):
    a = pruned(torch.randn(SHAPE, device=device).bfloat16().float())
    b = torch.randn(90, 24, device=device).bfloat16().float()
    inputs = [a.values.requires_grad_(), b.requires_grad_()]
    wide = [exact(tensor).requires_grad_() for tensor in inputs]
    with torch.autocast(device, torch.bfloat16):
        c = spmm(a, b)
    assert c.dtype == torch.bfloat16
    assert_gradients(c, inputs, plain_dense(a, wide[0]) @ wide[1], wide, "bfloat16")


def test_a_matrix_serves_every_kind_of_array(arrays, recwarn):
    a, b = pruned(np.random.default_rng(0).normal(size=SHAPE)), arrays.random((90, 24))
    for _ in range(2):
        a.values *= 2
        c = spmm(a, b)
        assert type(c) is type(b)
        assert_accurate(c, exact(a.to_dense()) @ exact(b))
    assert type(sampled_product(a, c, b)) is type(b)
    on_gpu = "cuda" in str(getattr(b, "device", "")).lower()
    assert any("every call copies it" in str(warning.message) for warning in recwarn) == on_gpu


def test_a_matrix_that_was_first_used_for_inference_trains(cpu):
    a, x = pruned(np.ones(SHAPE)), torch.ones(90, requires_grad=True)
    with torch.inference_mode():
        spmv(a, x)
    spmv(a, x).sum().backward()
    assert_accurate(x.grad, a.to_dense().sum(0))


def test_bad_arguments_are_named(arrays):
    a, b = pruned(arrays.random(SHAPE)), arrays.random((90, 4))
    for call, error, words in [
        (lambda: spmm(b, b), TypeError, "must be a structjit.BlockSparse"),
        (lambda: spmm(a, [1.0]), TypeError, "b has type list"),
        (lambda: spmm(a, b[1:]), ValueError, r"b has shape \[89, 4\]"),
        (lambda: spmm(a, b[None]), ValueError, r"b has shape \[1, 90, 4\]"),
        (
            lambda: spmm(a, arrays.random((90, 4), "float64")),
            TypeError,
            "b is f64, but must be f32",
        ),
        (lambda: spmm(a, b, bias=b[:75]), ValueError, "one value for each row"),
        (lambda: spmm(a, b, activation="swish"), ValueError, "activation is 'swish'"),
        (lambda: spmm(a, b, route="fast"), ValueError, "route is 'fast'"),
        (lambda: spmm(a, b, stream_k="on"), TypeError, "stream_k has type str"),
        (lambda: spmv(a, b), ValueError, "one column"),
        (lambda: sampled_product(a, b, b), ValueError, "left has shape"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_operator_and_short_type_names(arrays):
    dense, b = arrays.random(SHAPE, "float16"), arrays.random((SHAPE[1], 5), "float16", 1)
    assert_accurate(BlockSparse.from_dense(dense, dtype="f16") @ b, exact(dense) @ exact(b))
