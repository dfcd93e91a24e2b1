"""VOID's sparse matrix."""

import builtins
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from structjit import BlockSparse


@dataclass(frozen=True, eq=False)
class VOIDTensor:
    """Make one with `csr_to_void` or `dense_to_void`. Its tiles are in Morton order."""

    #: What the rest of structjit takes.
    matrix: BlockSparse
    #: The count of entries in its source.
    nnz_original: int

    @property
    def values(self) -> Tensor:
        values: Tensor = self.matrix.values
        return values

    @property
    def block_rows(self) -> Tensor:
        return torch.as_tensor(self.matrix.block_rows, device=self.values.device)

    @property
    def block_cols(self) -> Tensor:
        return torch.as_tensor(self.matrix.block_columns, device=self.values.device)

    @property
    def morton_codes(self) -> Tensor:
        """Bit i of a tile's row is bit 2i of its code, and bit i of its column is bit 2i + 1."""
        bits = torch.arange(31, device=self.values.device)
        rows, columns = (index[:, None] >> bits & 1 for index in (self.block_rows, self.block_cols))
        return ((rows + 2 * columns) << 2 * bits).sum(1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def tile_size(self) -> tuple[int, int]:
        return self.matrix.tile, self.matrix.tile

    @property
    def n_blocks(self) -> int:
        return len(self.values)

    @property
    def block_grid(self) -> tuple[int, int]:
        rows, columns = (math.ceil(extent / self.matrix.tile) for extent in self.shape)
        return rows, columns

    @property
    def density(self) -> builtins.float:
        return self.n_blocks / max(math.prod(self.block_grid), 1)

    @property
    def block_sparsity(self) -> builtins.float:
        return 1 - self.density

    @property
    def sparsity(self) -> builtins.float:
        return 1 - self.nnz_original / max(math.prod(self.shape), 1)

    @property
    def overhead_ratio(self) -> builtins.float:
        return self.values.numel() / max(self.nnz_original, 1)

    def to(self, device: str | torch.device) -> "VOIDTensor":
        return replace(self, matrix=self.matrix.to(torch.device(device)))

    def cuda(self) -> "VOIDTensor":
        return self.to("cuda")

    def cpu(self) -> "VOIDTensor":
        return self.to("cpu")

    def to_dtype(self, dtype: torch.dtype) -> "VOIDTensor":
        return replace(self, matrix=self.matrix.with_values(self.values.to(dtype)))

    def half(self) -> "VOIDTensor":
        return self.to_dtype(torch.float16)

    def bfloat16(self) -> "VOIDTensor":
        return self.to_dtype(torch.bfloat16)

    def float(self) -> "VOIDTensor":
        return self.to_dtype(torch.float32)

    def to_dense(self) -> Tensor:
        dense: Tensor = self.matrix.to_dense()
        return dense


def csr_to_void(
    matrix: Any,
    tile_size: int = 32,
    dtype: torch.dtype = torch.float32,
    device: str | torch.device = "cpu",
    warn_small_tiles: bool = True,
) -> VOIDTensor:
    """`BlockSparse.from_scipy`. A size that no kernel takes is an error, never a warning."""
    tiles = BlockSparse.from_scipy(
        matrix, tile_size, dtype=dtype, device=torch.device(device), order="morton"
    )
    return VOIDTensor(tiles, int(matrix.nnz))


def dense_to_void(matrix: Tensor, tile_size: int = 32, threshold: float = 0.0) -> VOIDTensor:
    """`BlockSparse.from_dense`."""
    tiles = BlockSparse.from_dense(matrix, tile_size, threshold, order="morton")
    return VOIDTensor(tiles, int(matrix.count_nonzero()))
