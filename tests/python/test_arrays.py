"""How arrays reach the library, whatever the operation."""

import tracemalloc

import numpy as np
import pytest
import torch

import structjit
from structjit import linear_recurrence
from support import assert_accurate, exact, expected_recurrence


def assert_read_correctly(view):
    before = exact(view)
    assert_accurate(linear_recurrence(view, view), expected_recurrence(view, view)[0])
    assert exact(view).equal(before)


VIEWS = {
    "columns": lambda module, a: a[..., 3:20],
    "steps": lambda module, a: a[::2, :, ::3],
    "transposed": lambda module, a: module.swapaxes(a, 0, 2),
    "expanded": lambda module, a: module.broadcast_to(a[:1, :, :1], a.shape),
    "flipped": lambda module, a: module.flip(a, (0, 2)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views(arrays, view):
    assert_read_correctly(VIEWS[view](arrays.module, arrays.random((4, 6, 24))))


def test_strides_that_no_kernel_takes_are_copied(arrays):
    scattered = arrays.random((3,) * 7)[::2, ::2, ::2, ::2, ::2, ::2]
    assert_read_correctly(scattered)
    assert_read_correctly(scattered.swapaxes(1, 4))


def test_the_result_is_laid_out_like_the_input(arrays):
    x = arrays.random((5, 7)).T
    y = linear_recurrence(x, x).T
    assert y.is_contiguous() if arrays.module is torch else y.flags.c_contiguous


def read_only(values):
    values.flags.writeable = False
    return values


def misaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def field_of_records(values):
    records = np.zeros(values.shape, [("tag", np.int32), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


def subclass(values):
    return values.view(type("Tagged", (np.ndarray,), {}))


@pytest.mark.parametrize("make", [read_only, misaligned, field_of_records, byte_swapped, subclass])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_numpy_oddities(cpu, make, dtype):
    assert_read_correctly(make(np.random.default_rng(0).random((3, 16)).astype(dtype)))


def test_lazy_conjugates_and_negations(device):
    values = 0.7 * torch.rand(3, 16, dtype=torch.complex64, device=device)
    assert values.conj().is_conj()
    assert_read_correctly(values.conj())
    assert values.conj().imag.is_neg()
    assert_read_correctly(values.conj().imag)


def test_gradients_that_are_lazy_conjugates_or_lazy_zeros(device):
    x = torch.ones(3, dtype=torch.complex64, device=device, requires_grad=True)
    y = linear_recurrence(x, torch.ones_like(x))
    (grad,) = torch.autograd.grad(y, x, torch.full_like(x, 1j).conj())
    assert grad.tolist() == [-3j, -2j, -1j]

    x = torch.ones(3, device=device, requires_grad=True)
    linear_recurrence(x, torch.ones_like(x)).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_a_view_is_not_copied(cpu):
    x = np.ones((256, 1024), np.float32)[::-1, 4:]
    linear_recurrence(x, x)
    tracemalloc.start()
    y = linear_recurrence(x, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.nbytes <= peak < 1.1 * y.nbytes


@pytest.mark.parametrize("dtype", ["int32", "bool"])
def test_an_unsupported_element_type_is_named(arrays, dtype):
    with pytest.raises(TypeError, match=f"c holds (torch.)?{dtype}, but must hold one of float16"):
        linear_recurrence(arrays.random((4,)), arrays.random((4,), dtype))


def test_mismatched_element_types_are_named(arrays):
    with pytest.raises(TypeError, match="c is f64, but must be f32 like x"):
        linear_recurrence(arrays.random((4,)), arrays.random((4,), "float64"))


@pytest.mark.parametrize("other", ["0.5", None, [0.5]])
def test_what_is_not_an_array_is_named(arrays, other):
    kind = type(other).__name__
    with pytest.raises(TypeError, match=f"c has type {kind}, but must be a .* like the first"):
        linear_recurrence(arrays.random((4,)), other)
    with pytest.raises(TypeError, match=f"x has type {kind}, but must be a NumPy, PyTorch or CuPy"):
        linear_recurrence(other, arrays.random((4,)))


def test_arrays_that_hold_more_than_their_memory_are_refused():
    values, tensor = np.ones(4), torch.ones(4, dtype=torch.float64)
    for x, c, error, message in [
        (values, tensor, TypeError, "c has type torch.Tensor, but must be a NumPy array"),
        (tensor, values, TypeError, "c has type numpy.ndarray, but must be a PyTorch tensor"),
        (np.ma.masked_equal(values, 1), values, TypeError, "x .* without a mask"),
        (tensor, tensor.to_sparse(), TypeError, "c is sparse or nested"),
        (tensor, tensor.to("meta"), ValueError, "c is on meta, but the first argument is on cpu"),
    ]:
        with pytest.raises(error, match=message):
            linear_recurrence(x, c)


def test_no_conversion_reads_a_freed_storage(device):
    def freed(*shape, dtype=torch.float32):
        tensor = torch.ones(shape, dtype=dtype, device=device)
        tensor.untyped_storage().resize_(0)
        return tensor

    q, layer = torch.ones(1, 1, 4, 8, device=device), structjit.nn.SparseLinear(8, 8).to(device)
    layer.block_rows.untyped_storage().resize_(0)
    for call in (
        lambda: structjit.BlockSparse.from_dense(freed(32, 32)),
        lambda: structjit.project_to_monarch(freed(32, 32), 4),
        lambda: structjit.factorize_butterfly(freed(32, 32)),
        lambda: structjit.attention(q, q, q, key_lengths=freed(1, dtype=torch.int64)),
        lambda: structjit.BlockMask.from_blocks(freed(2, 2, dtype=torch.bool)),
        lambda: layer(q),
    ):
        with pytest.raises(ValueError, match="storage was freed"):
            call()
