"""`epilogue=` on every product, against the same lines on float64 tensors."""

import json
import platform

import numpy as np
import pytest
import torch

import structjit
from samples import sparse_matrix
from support import assert_accurate, exact, finish, plain_butterfly, start_python


def sparse(b, values, **options):
    matrix = structjit.BlockSparse.from_tiles((19, 21), [0, 1, 0], [1, 1, 0], values)
    return structjit.spmm(matrix, b, activation="tanh", **options)


def plain_sparse(b, values):
    top = torch.cat([values[2], values[0]], 1)
    bottom = torch.cat([torch.zeros_like(values[1]), values[1]], 1)
    return (torch.cat([top, bottom])[:19, :21] @ b).tanh()


def plain_blockdiag(x, weight):
    return x @ torch.block_diag(*weight).T


def plain_monarch(x, w1, w2):
    u = plain_blockdiag(x, w1).unflatten(-1, (-1, len(w2)))
    return torch.einsum("jci,...ij->...cj", w2, u).flatten(-2)


def plain_toeplitz(column, row, x):
    lag = torch.arange(len(column))[:, None] - torch.arange(len(row))
    return x @ torch.where(lag >= 0, column[lag.clamp(min=0)], row[(-lag).clamp(min=0)]).T


def plain_convolution(u, k):
    rows = [plain_toeplitz(taps, 0 * taps, u[:, channel]) for channel, taps in enumerate(k)]
    return torch.stack(rows, 1)


#: The call, its reference, the shapes of its tensors, and the rows and columns of its result.
PRODUCTS = {
    "spmm": (sparse, plain_sparse, [(21, 5), (3, 16, 16)], (19, 5)),
    "spmv": (sparse, plain_sparse, [(21,), (3, 16, 16)], (19, 1)),
    "butterfly": (
        structjit.butterfly_multiply,
        lambda twiddle, x: plain_butterfly(twiddle, x, True),
        [(2, 1, 3, 4, 2, 2), (5, 2, 8)],
        (10, 8),
    ),
    "blockdiag": (structjit.blockdiag_multiply, plain_blockdiag, [(6,), (2, 4, 3)], (1, 8)),
    "monarch": (
        structjit.blockdiag_butterfly_multiply,
        plain_monarch,
        [(2, 5, 6), (2, 4, 3), (4, 3, 2)],
        (10, 12),
    ),
    "fftconv": (structjit.fftconv, plain_convolution, [(2, 3, 7), (3, 7)], (6, 7)),
    "circulant": (
        structjit.circulant_multiply,
        lambda column, x: plain_toeplitz(column, column.flip(0).roll(1), x),
        [(7,), (4, 7)],
        (4, 7),
    ),
    "toeplitz": (structjit.toeplitz_multiply, plain_toeplitz, [(7,), (5,), (4, 5)], (4, 7)),
}


def gated(gate, skip):
    return lambda value, row, column: gate[column] * value * value + skip[row, column] + row / 8


class Gated(torch.nn.Module):
    """Takes a product's tensors, and then a gate and a residual."""

    def __init__(self, name):
        super().__init__()
        self.product, self.plain, shapes, self.matrix = PRODUCTS[name]
        self.shapes = [*shapes, self.matrix[1:], self.matrix]

    def forward(self, *tensors):
        return self.product(*tensors[:-2], epilogue=gated(*tensors[-2:]))

    def expected(self, *tensors):
        value = self.plain(*tensors[:-2])
        rows, columns = map(torch.arange, self.matrix)
        return gated(*tensors[-2:])(value.reshape(self.matrix), rows[:, None], columns).view(
            value.shape
        )

    def check_gradients(self, call, device, frozen=0):
        tensors = [torch.rand(shape, device=device) - 0.5 for shape in self.shapes]
        doubles = [exact(tensor) for tensor in tensors]
        leaves = [[t.requires_grad_() for t in own[frozen:]] for own in (tensors, doubles)]
        result, expected = call(*tensors), self.expected(*doubles)
        assert_accurate(result, expected)
        grad = torch.randn_like(result)
        references = torch.autograd.grad(expected, leaves[1], exact(grad))
        for own, reference in zip(
            torch.autograd.grad(result, leaves[0], grad), references, strict=True
        ):
            assert_accurate(own, reference)


@pytest.mark.parametrize("name", PRODUCTS)
def test_values(arrays, name):
    model = Gated(name)
    inputs = [arrays.random(shape, seed=seed) for seed, shape in enumerate(model.shapes)]
    assert_accurate(model(*inputs), model.expected(*map(exact, inputs)))


@pytest.mark.parametrize("name", PRODUCTS)
def test_gradients(device, name):
    model = Gated(name)
    model.check_gradients(model, device)
    model.check_gradients(model, device, frozen=-2)


@pytest.mark.parametrize("name", ["butterfly", "monarch", "fftconv"])
def test_a_program_that_was_exported_without_gradients_has_them(device, name):
    model = Gated(name)
    tensors = tuple(torch.rand(shape, device=device) for shape in model.shapes)
    model.check_gradients(torch.export.export(model, tensors, strict=False).module(), device)


@pytest.mark.parametrize("name", ["butterfly", "monarch", "fftconv"])
def test_the_fused_call_compiles_whole(device, name):
    torch.compiler.reset()
    model = Gated(name)
    tensors = [torch.rand(shape, device=device) for shape in model.shapes]
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_accurate(compiled(*tensors), model.expected(*map(exact, tensors)))


def test_a_fused_value_is_not_rounded(device):
    """The product is past the range of float16."""
    values = torch.full((3, 16, 16), 256, dtype=torch.float16, device=device)
    matrix = structjit.BlockSparse.from_tiles((19, 21), [0, 1, 0], [1, 1, 0], values)
    b = values.new_full((21, 2), 256)
    result = structjit.spmm(matrix, b, epilogue=structjit.UserFunction("return value / 65536;"))
    assert result.tolist() == [[21, 21]] * 16 + [[5, 5]] * 3


@pytest.mark.parametrize("layout", ["short", "strided"])
def test_a_capture_need_not_lie_like_the_result(device, layout):
    x, weight = torch.rand(3, 6, device=device), torch.rand(2, 20, 3, device=device)
    gate = torch.rand(5 if layout == "short" else 40, device=device)
    skip = torch.rand(40, 3, device=device).T
    result = structjit.blockdiag_multiply(x, weight, epilogue=gated(gate, skip))
    whole = exact(gate)[torch.arange(40).clamp(max=len(gate) - 1)]
    value = plain_blockdiag(exact(x), exact(weight))
    assert_accurate(
        result, gated(whole, exact(skip))(value, torch.arange(3)[:, None], torch.arange(40))
    )


def test_an_empty_batch_gives_zero_gradients(device):
    x, weight, gate, skip = (
        torch.rand(shape, device=device, requires_grad=True)
        for shape in [(0, 6), (2, 4, 3), (8,), (0, 8)]
    )
    structjit.blockdiag_multiply(x, weight, epilogue=gated(gate, skip)).sum().backward()
    assert (gate.grad.tolist(), skip.grad.shape) == ([0] * 8, (0, 8))
    with torch.no_grad():
        assert structjit.blockdiag_multiply(x, weight, epilogue=gated(gate, skip)).shape == (0, 8)


def test_bad_epilogues_are_refused(cpu):
    x, weight = np.ones((2, 6), np.complex64), np.ones((2, 4, 3), np.complex64)
    with pytest.raises(TypeError, match="an epilogue takes real values"):
        structjit.blockdiag_multiply(x, weight, epilogue=lambda value, row, column: value)
    with pytest.raises(TypeError, match="epilogue"):
        structjit.spmm(sparse_matrix(cpu), torch.ones(21), epilogue="relu")
    with pytest.raises(structjit.Error, match=r"epilogue.1.*(\n.*)*missing"):
        structjit.fftconv(x.real, x.real, epilogue=structjit.UserFunction("return missing;"))


def test_epilogues_are_recorded_tuned_and_preseeded(device, tmp_path):
    def program():
        for model in map(Gated, ["spmm", "butterfly", "monarch", "fftconv"]):
            tensors = [torch.rand(shape, device=device) for shape in model.shapes]
            assert_accurate(model(*tensors), model.expected(*map(exact, tensors)))
        Gated("monarch").check_gradients(Gated("monarch"), device, frozen=-2)

    def tool(*arguments):
        return finish(start_python("-m", "structjit", *arguments, "--allow-code"))

    workload, records, bundle = (tmp_path / name for name in ("workload", "records", "bundle"))
    structjit.configure(record_file=workload)
    program()
    problems = json.loads(workload.read_text())["problems"]
    assert len({own["op"] for own in problems if own.get("epilogue")}) == 5
    tuned = tool(
        "tune", workload, "--output", records, "--device", device.replace("cuda", "cuda:0")
    )
    assert f"[{len(problems)}/{len(problems)}] tuned" in tuned
    target = platform.machine().replace("x86_64", "x86-64-v2")
    if device == "cuda":
        target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    tool("preseed", workload, "--target", target, "--records", records, "--output", bundle)
    structjit.configure(bundles=[bundle], jit=False, cache_dir=tmp_path / "empty")
    before = structjit.stats()
    program()
    assert structjit.stats()["bundle_hits"] > before["bundle_hits"]
    assert structjit.stats()["fallbacks"] == before["fallbacks"]
