"""The rows of the layers of low displacement rank. Nothing here asserts a speed."""

import pytest

from suite import ldr, timing
from suite.measure import measure_row
from suite.rows import Row


@pytest.mark.parametrize("kind", ldr.KINDS)
def test_each_layer_agrees_with_its_reference_and_has_a_yardstick(cpu, kind, monkeypatch):
    pytest.importorskip("torch_structured")
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    absent = {}
    row = measure_row(Row("L0", cpu, (0, 0), [ldr.workload(kind, 16, cpu)]), "ldr", absent)
    assert all(ratio > 0 for ratio in row["ratios"])
    assert kind in ldr.BROKEN_IN_PEER or not absent
