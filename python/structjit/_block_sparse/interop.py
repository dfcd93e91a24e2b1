"""SciPy's and PyTorch's sparse matrices, to and from the library's matrix in host memory."""

import math
from typing import Any

from structjit._arrays import wrong_kind
from structjit._block_sparse.pattern import Pattern
from structjit._block_sparse.values import flat, from_bytes, indices
from structjit._imports import imported
from structjit._native import HostMatrix, SparseGoal
from structjit._places import HOST, Place, is_instance, move


def check_scipy(a: Any) -> None:
    sparse = imported("scipy.sparse")
    if sparse is None or not sparse.issparse(a):
        raise wrong_kind("a", a, "a SciPy sparse array or matrix")
    if a.ndim != 2:
        raise ValueError(f"a has shape {a.shape}, but must be a matrix")


def check_torch(a: Any) -> None:
    if not is_instance(a, "torch", "Tensor") or "sparse" not in str(a.layout):
        raise wrong_kind("a", a, "a sparse PyTorch tensor")
    if a.ndim != 2 or a.dense_dim():
        raise ValueError(f"a has shape {tuple(a.shape)}, but must have just two axes, both sparse")


def read_scipy(a: Any, goal: SparseGoal) -> HostMatrix:
    if a.format in ("csr", "bsr"):
        return _read_compressed(a.shape, a.indptr, a.indices, a.data, goal)
    coo = a.tocoo()
    return _read_coordinates(a.shape, coo.row, coo.col, coo.data, goal)


def read_torch(a: Any, goal: SparseGoal) -> HostMatrix:
    import torch

    a = a.detach()
    if a.layout in (torch.sparse_csr, torch.sparse_bsr):
        return _read_compressed(a.shape, a.crow_indices(), a.col_indices(), a.values(), goal)
    # Coalescing would add the duplicates in the tensor's own type.
    coo = a.to_sparse_coo()
    rows, columns = coo._indices()
    return _read_coordinates(a.shape, rows, columns, coo._values(), goal)


def _read_compressed(
    shape: Any, pointers: Any, columns: Any, values: Any, goal: SparseGoal
) -> HostMatrix:
    return HostMatrix.from_bsr(
        tuple(shape),
        tuple(values.shape[1:]) or (1, 1),
        indices(pointers, "row_pointers"),
        indices(columns, "columns"),
        flat(values, "a"),
        goal,
    )


def _read_coordinates(
    shape: Any, rows: Any, columns: Any, values: Any, goal: SparseGoal
) -> HostMatrix:
    coordinates = indices(rows, "rows"), indices(columns, "columns")
    return HostMatrix.from_coo(tuple(shape), *coordinates, flat(values, "a"), goal)


def write_scipy(matrix: HostMatrix, pattern: Pattern, format: str) -> Any:
    import scipy.sparse

    block = _largest_block(pattern) if format == "bsr" else (1, 1)
    pointers, columns, data = matrix.astype("float32").to_bsr(block)
    if format == "bsr":
        blocks = from_bytes(data, "float32", (len(columns), *block), HOST)
        return scipy.sparse.bsr_array((blocks, columns, pointers), shape=pattern.shape)
    values = from_bytes(data, "float32", (len(columns),), HOST)
    csr: Any = scipy.sparse.csr_array((values, columns, pointers), shape=pattern.shape)
    return csr.asformat(format)


def write_torch(matrix: HostMatrix, pattern: Pattern, layout: Any, place: Place) -> Any:
    import torch

    if layout == torch.sparse_coo:
        *coordinates, data = matrix.to_coo()
        where = torch.stack([move(array, place) for array in coordinates])
        values = from_bytes(data, matrix.dtype(), (where.shape[1],), place)
        return torch.sparse_coo_tensor(
            where, values, pattern.shape, is_coalesced=True, check_invariants=False
        )
    if layout not in (torch.sparse_csr, torch.sparse_bsr):
        raise ValueError(f"layout is {layout}, but must be sparse_coo, sparse_csr or sparse_bsr")
    block = _largest_block(pattern) if layout == torch.sparse_bsr else ()
    pointers, columns, data = matrix.to_bsr(block or (1, 1))
    return torch.sparse_compressed_tensor(
        move(pointers, place),
        move(columns, place),
        from_bytes(data, matrix.dtype(), (len(columns), *block), place),
        pattern.shape,
        layout=layout,
        device=place.device,
        check_invariants=False,
    )


def _largest_block(pattern: Pattern) -> tuple[int, ...]:
    """BSR has no padding, so its blocks must divide the matrix."""
    return tuple(math.gcd(pattern.tile, extent) for extent in pattern.shape)
