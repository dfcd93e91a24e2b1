"""The matrices of the block-sparse rows. Each is made when it is first used."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from structjit import BlockSparse
from suite.rows import UnavailableError

#: Real matrices, and their stored entries. All are from the SuiteSparse Matrix Collection (Davis
#: and Hu) but the last three, which are from the Deep Learning Matrix Collection (Gale and others).
FILES = {
    "bcsstk28.mtx": 219024,
    "bcsstk33.mtx": 591904,
    "bcsstk13.mtx": 83883,
    "fidapex6.mtx": 49533,
    "bayer10.mtx": 94926,
    "rajat01.mtx": 43250,
    "ca-GrQc.mtx": 28980,
    "Groebner_id2003_aug.mtx": 173670,
    "dlmc_transformer_magnitude90_ffn.smtx": 104857,
    "dlmc_transformer_vardrop90_ffn.smtx": 55804,
    "dlmc_rn50_magnitude90_conv.smtx": 235929,
}


@dataclass(frozen=True)
class RandomMatrix:
    """A square matrix whose block rows keep tiles at random."""

    size: int
    density: float
    tile: int = 32
    #: The kth longest block row has a share in proportion to 1/k. Otherwise all are equal.
    power_law: bool = False
    dtype: torch.dtype = torch.float16
    device: str = "cuda"
    order: Literal["row_major", "morton"] = "row_major"

    def __str__(self) -> str:
        rows = ", power-law rows" if self.power_law else ""
        return f"{self.size}, {100 * self.density:g}%{rows}, tile {self.tile}"

    def tiles_in_rows(self) -> list[int]:
        count = self.size // self.tile
        weights = 1 / np.arange(1, count + 1) if self.power_law else np.ones(count)
        shares = weights / weights.sum() * count * count * self.density
        return [int(share) for share in shares.round().clip(1, count)]

    def stored_values(self) -> int:
        return sum(self.tiles_in_rows()) * self.tile**2

    @lru_cache(maxsize=2)  # noqa: B019
    def sparse(self) -> BlockSparse:
        random = np.random.default_rng(0)
        counts = random.permutation(self.tiles_in_rows())
        kept = np.stack([random.permutation(len(counts)) < count for count in counts])
        grid = BlockSparse.from_dense(kept, tile=1, order=self.order)
        # A generator of its own gives the same values if the matrix has to be made again.
        values = torch.randn(
            (len(grid.values), self.tile, self.tile),
            dtype=self.dtype,
            device=self.device,
            generator=torch.Generator(self.device).manual_seed(1),
        )
        shape = self.size, self.size
        return BlockSparse.from_tiles(shape, grid.block_rows, grid.block_columns, values)

    @lru_cache(maxsize=1)  # noqa: B019
    def dense(self) -> Tensor:
        values: Tensor = self.sparse().values
        dense = values.new_zeros(self.size, self.size)
        self._grid_of(dense)[self.coordinates()] = values
        return dense

    def tiles_of(self, dense: Tensor) -> Tensor:
        return self._grid_of(dense)[self.coordinates()]

    def coordinates(self) -> tuple[Tensor, Tensor]:
        a = self.sparse()
        rows, columns = torch.tensor(np.stack([a.block_rows, a.block_columns]), device=self.device)
        return rows.long(), columns.long()

    def _grid_of(self, dense: Tensor) -> Tensor:
        count = self.size // self.tile
        return dense.view(count, self.tile, count, self.tile).transpose(1, 2)


@lru_cache(maxsize=1)
def real_csr(name: str, device: str) -> Tensor:
    """In float32, with the zeros that the file stores."""
    shared = os.environ.get("STRUCTJIT_TEST_DATA", Path(__file__).parents[3] / "shared")
    path = Path(shared) / "data" / "matrices" / name
    if not path.exists():
        raise UnavailableError(f"{path} is missing; set STRUCTJIT_TEST_DATA")
    if path.suffix == ".mtx":
        matrix: Tensor = BlockSparse.from_matrix_market(path, tile=1).to_torch()
        return matrix.to(device)
    # The lines hold "rows, columns, entries" and CSR's two arrays. There are no values.
    (*shape, entries), pointers, columns = (
        [int(word) for word in line.replace(",", " ").split()]
        for line in path.read_text().splitlines()[:3]
    )
    arrays = torch.tensor(pointers), torch.tensor(columns), torch.ones(entries)
    return torch.sparse_csr_tensor(*arrays, shape, check_invariants=True).to(device)


@lru_cache(maxsize=1)
def real_sparse(name: str, device: str, tile: int | Literal["auto"]) -> BlockSparse:
    return BlockSparse.from_torch(real_csr(name, device), tile)
