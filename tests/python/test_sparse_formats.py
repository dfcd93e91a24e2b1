"""Making, converting and storing block-sparse matrices."""

import copy
import gzip
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from structjit import BlockSparse, spmv
from support import ROOT, assert_accurate, data_or_skip, exact, run_code, type_name

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ", "ignore:The default value for `spmatrix`")


def random_dense(shape=(72, 100), share=0.01):
    random = np.random.default_rng(0)
    return (random.normal(size=shape) * (random.random(shape) < share)).astype("float32")


@pytest.mark.parametrize("tile", [1, 16, 128, "auto"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_from_dense_keeps_the_kind_and_the_type(arrays, tile, dtype):
    dense = arrays.make(random_dense().astype(dtype)).T
    a = BlockSparse.from_dense(dense, tile, order="morton")
    assert (a.shape, a.dtype, a.tile) == ((100, 72), dense.dtype, 1 if tile == "auto" else tile)
    assert type(a.to_dense()) is type(a.values) is type(dense)
    assert exact(a.to_dense()).equal(exact(dense))


def test_other_types_become_float32_or_what_is_asked_for():
    dense = np.arange(6).reshape(2, 3)
    for source in (dense, dense > 2, dense.astype(">f8"), torch.tensor(dense)):
        assert type_name(BlockSparse.from_dense(source)) == "float32"
        assert exact(BlockSparse.from_dense(source).to_dense()).equal(exact(source))
    for dtype in ("bfloat16", torch.float16):
        a = BlockSparse.from_dense(dense, dtype=dtype)
        assert isinstance(a.values, torch.Tensor)
        assert a.astype(np.float32).to_dense().tolist() == dense.tolist()


def test_pruning():
    dense = np.kron([[1, -4], [3, 2]], np.ones((16, 16)))
    assert BlockSparse.from_dense(dense, 16, 2 * 256).block_columns.tolist() == [1, 0]
    assert BlockSparse.from_dense(dense, 16, keep=0.25).values.tolist() == [[[-4] * 16] * 16]


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_scipy_in_every_format(format):
    dense = random_dense()
    for kind in (scipy.sparse.coo_array, scipy.sparse.coo_matrix):
        a = BlockSparse.from_scipy(kind(dense).asformat(format), 16)
        assert np.array_equal(a.to_dense(), dense)
    back = a.to_scipy(format)
    assert back.format == format
    assert np.array_equal(back.toarray(), dense)


@pytest.mark.parametrize("layout", ["coo", "csr", "bsr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_in_every_layout(device, layout, dtype):
    dense = torch.tensor(random_dense(), device=device, dtype=dtype)
    layout = getattr(torch, f"sparse_{layout}")
    blocks = (3, 5) if layout == torch.sparse_bsr else None
    a = BlockSparse.from_torch(dense.to_sparse(layout=layout, blocksize=blocks))
    assert a.to_dense().equal(dense)
    assert a.to_torch(layout).layout == layout
    assert a.to_torch(layout).to_dense().equal(dense)
    assert BlockSparse.from_torch(dense.to_sparse_csc()).to_dense().equal(dense)


def test_duplicates_add_in_float64():
    values, zeros = np.array([1e8, 1, -1e8], "float32"), np.zeros(3, int)
    for source in (
        scipy.sparse.coo_array((values, (zeros, zeros))),
        scipy.sparse.csr_array((values, zeros, [0, 3])),
    ):
        assert BlockSparse.from_scipy(source).to_dense().tolist() == [[1]]
    tensor = torch.sparse_coo_tensor(np.stack([zeros, zeros]), values, check_invariants=True)
    assert BlockSparse.from_torch(tensor).to_dense().tolist() == [[1]]


def test_a_matrix_with_no_tiles_converts():
    for shape in ((0, 0), (5, 40)):
        a = BlockSparse.from_dense(np.zeros(shape), dtype="bfloat16")
        assert a.to_dense().shape == a.to_scipy("bsr").shape == a.to_torch().shape == shape
        assert pickle.loads(pickle.dumps(a)).values.shape == (0, 32, 32)


def test_saved_pickled_and_copied(device, tmp_path):
    # About 10 non-zeros in a tile are worth a GPU's tensor cores, but not the CPU's tile kernel.
    dense = random_dense(share=0.05)
    a = BlockSparse.from_dense(dense, 16, dtype="bfloat16", device=device, order="morton")
    a.save(tmp_path / "a")
    for other in (
        BlockSparse.load(tmp_path / "a", device=device),
        pickle.loads(pickle.dumps(a)),
        copy.deepcopy(a),
        a.to("cpu").to(device),
    ):
        assert other.values.equal(a.values)
        assert other.to_dense().equal(a.to_dense())
        assert str(other.report()) == str(a.report())
        assert other.report().route == ("rows" if device == "cpu" else "tiles")
    a.save_matrix_market(str(tmp_path / "a.mtx"))
    assert_accurate(scipy.io.mmread(tmp_path / "a.mtx").toarray(), a.to_dense(), "float32")
    assert BlockSparse.load(ROOT / "tests/fixtures/block-sparse-1").dtype == np.float16


@pytest.mark.gpu
def test_moves_between_frameworks(cupy):
    dense = random_dense()
    a = BlockSparse.from_dense(dense)
    for device, kind in (
        (cupy.cuda.Device(), cupy.ndarray),
        (torch.device("cuda"), torch.Tensor),
        (cupy.cuda.Device(), cupy.ndarray),
        ("cpu", np.ndarray),
        ("cuda", torch.Tensor),
    ):
        a = a.to(device)
        assert type(a.values) is kind
        assert exact(a.to_dense()).equal(exact(dense))


def test_real_files_agree_with_scipy(device):
    for name in ("bcsstk13", "rajat01"):
        path = data_or_skip(f"data/matrices/{name}.mtx")
        a = BlockSparse.from_matrix_market(path, "auto", device=torch.device(device))
        expected = scipy.io.mmread(path).astype("float32")
        assert (a.to_scipy() != expected).nnz == 0
        x = torch.randn(a.shape[1], device=device)
        assert_accurate(spmv(a, x), expected.astype("float64") @ exact(x).numpy())


def decreasing_pointers():
    a = scipy.sparse.csr_array(np.eye(3))
    a.indptr[1] = 3
    return a


ONES = np.ones((2, 2))
TILE = np.ones((1, 16, 16), "float32")


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: BlockSparse.from_dense(1e5 * ONES, dtype="float16"), ValueError, "overflows f16"),
        (lambda: BlockSparse.from_dense(1e5 * ONES).astype("float16"), ValueError, "overflows"),
        (lambda: BlockSparse.from_dense(ONES, 8), ValueError, "tile is 8"),
        (lambda: BlockSparse.from_dense(ONES, "best"), ValueError, "tile is 'best'"),
        (lambda: BlockSparse.from_dense(ONES, order="z"), ValueError, "order is 'z'"),
        (lambda: BlockSparse.from_dense(ONES, dtype=float), TypeError, "not float64"),
        (lambda: BlockSparse.from_dense(1j * ONES), TypeError, "complex128"),
        (lambda: BlockSparse.from_dense(ONES[0]), ValueError, r"shape \[2\]"),
        (lambda: BlockSparse.from_dense([[1]]), TypeError, "a has type list"),
        (lambda: BlockSparse.from_dense(torch.eye(2).to_sparse()), TypeError, "from_torch"),
        (lambda: BlockSparse.from_scipy(ONES), TypeError, "SciPy sparse"),
        (lambda: BlockSparse.from_scipy(decreasing_pointers()), ValueError, "decreases"),
        (lambda: BlockSparse.from_torch(torch.eye(2)), TypeError, "sparse PyTorch"),
        (lambda: BlockSparse.from_torch(torch.eye(2).to_sparse(1)), ValueError, "both sparse"),
        (lambda: BlockSparse.from_matrix_market(__file__), ValueError, "line 1: the banner"),
        (lambda: BlockSparse.from_tiles((9, 9), [2**32], [0], TILE), ValueError, "outside"),
        (lambda: BlockSparse.from_tiles((9, 9), [0.5], [0], TILE), TypeError, "integers"),
        (lambda: BlockSparse.from_tiles((9, 9), [], [], TILE), ValueError, r"needs \(0, 16, 16\)"),
    ],
)
def test_bad_input_is_named(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_numpy_alone_loads_no_other_framework(cpu):
    run_code("""
        import sys, numpy, structjit
        a = structjit.BlockSparse.from_dense(numpy.eye(3)).to("cpu")
        assert structjit.spmv(a, -numpy.ones(3, "float32"), activation="relu").tolist() == [0] * 3
        assert not {"torch", "scipy", "cupy"} & set(sys.modules)
    """)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_compressed_matrix_market_files_go_to_scipy_and_back(tmp_path, dtype):
    dense = np.triu(np.arange(12).reshape(3, 4)).astype(dtype)
    with gzip.open(tmp_path / "theirs.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(dense))
    BlockSparse.from_matrix_market(tmp_path / "theirs.mtx.gz").save_matrix_market(
        tmp_path / "ours.mtx.gz"
    )
    assert (scipy.io.mmread(tmp_path / "ours.mtx.gz").toarray() == dense).all()


def test_a_conversion_passes_the_gradient_on_or_refuses_it():
    a = BlockSparse.from_dense(torch.tensor(random_dense()), 16)
    a.values.requires_grad_()
    weights = torch.randn(a.shape)
    (grad,) = torch.autograd.grad(a.astype(torch.float32).to_dense(), a.values, weights)
    stored = a.with_values(torch.ones_like(grad)).to_dense()
    assert a.with_values(grad).to_dense().equal(weights * stored)
    with pytest.raises(NotImplementedError, match="to_torch has no gradient"):
        a.to_torch(torch.sparse_coo).sum().backward()
