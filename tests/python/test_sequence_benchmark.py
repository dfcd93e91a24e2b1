"""The rows of HyenaFilter and LRU. Nothing here asserts a speed."""

import pytest

from suite import sequence_layers, timing
from suite.measure import measure_row
from suite.rows import Row


@pytest.mark.parametrize("workload", [sequence_layers.hyena, sequence_layers.lru])
def test_each_layer_agrees_with_its_reference_and_its_peer(cpu, workload, monkeypatch):
    pytest.importorskip("torch_structured")
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    absent = {}
    row = measure_row(Row("Y0", cpu, (0, 0), [workload(16, cpu)]), "sequence_layers", absent)
    assert all(ratio > 0 for ratio in row["ratios"])
    assert not absent
