"""Small versions of the block-sparse benchmark's workloads. Nothing here asserts a speed."""

from dataclasses import replace

import pytest
import torch

from publish import rows_table
from suite import block_sparse, timing
from suite.measure import measure_row
from suite.rows import Row, UnavailableError
from suite.sparse_matrices import RandomMatrix, real_csr, real_sparse
from suite.sparse_peers import BLOCKED_ELL, CSR, DENSE, OPENBLAS
from support import assert_accurate, data_or_skip, exact

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ")


@pytest.fixture(autouse=True)
def _one_round(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)


def test_every_kind_of_workload_is_right_and_timed(cpu):
    matrix = RandomMatrix(256, 0.3, power_law=True, dtype=torch.float32, device=cpu)
    workloads = [
        block_sparse.product(matrix, 24, OPENBLAS, DENSE, CSR),
        block_sparse.product(matrix, block_sparse.VECTOR, CSR),
        *block_sparse.gradients(matrix, 24),
        block_sparse.as_linear_layer(matrix, 24),
        block_sparse.in_morton_order(matrix, 24),
        block_sparse.on_two_cores(block_sparse.product(matrix, 24)),
    ]
    absent = {}
    first, *_ = measure_row(Row("P0", cpu, (1,), workloads), "sparse", absent)["workloads"]
    assert not absent
    assert first["yardstick_microseconds"] == first["peer_microseconds"][OPENBLAS]
    assert matrix.stored_values() == matrix.sparse().values.numel()


@pytest.mark.gpu
def test_cusparse_is_called_rightly(gpu):
    data_or_skip("data/matrices")
    workloads = [
        block_sparse.product(RandomMatrix(512, 0.25), 128, BLOCKED_ELL, CSR),
        block_sparse.real("fidapex6.mtx", "auto"),
    ]
    absent = {}
    measure_row(Row("P0", gpu, (1,), workloads), "sparse", absent)
    assert not absent


def test_a_row_without_its_yardstick_is_unavailable(cpu):
    workload = block_sparse.product(RandomMatrix(64, 1, device=cpu), 8, DENSE)
    row = Row("P0", cpu, (1,), [replace(workload, yardstick=[BLOCKED_ELL])])
    with pytest.raises(UnavailableError, match=BLOCKED_ELL):
        measure_row(row, "sparse", {})


@pytest.mark.parametrize("name", ["fidapex6.mtx", "dlmc_transformer_vardrop90_ffn.smtx"])
def test_a_real_matrix_has_the_entries_that_its_rate_counts(cpu, name):
    data_or_skip(f"data/matrices/{name}")
    assert len(real_csr(name, cpu).values()) == len(real_sparse(name, cpu, 1).values)
    assert len(real_csr(name, cpu).values()) == block_sparse.FILES[name]
    workload = block_sparse.real(name, "auto", cpu)
    (b,) = workload.make_inputs(cpu)
    assert_accurate(workload.ours(b), workload.reference(exact(b)))


def test_the_break_even_density(cpu):
    for ratios, expected in [((2, 0.5), 0.2), ((0.5, 0.1), 0.05), ((8, 2), 0.8), ((9, 8), 1)]:
        assert block_sparse.break_even((0.1, 0.4), ratios) == pytest.approx(expected)
    row = measure_row(block_sparse.break_even_row(1, (0.1, 0.4), 64, cpu), "sparse", {})
    assert rows_table([row]).startswith("| Row | Workload | Time, µs | Rate | Density |\n")
