"""The rows of the layers of low displacement rank. Nothing here asserts a speed."""

import pytest

from suite import FAMILIES, ldr, timing
from suite.measure import measure_row
from suite.rows import Row, Timing


@pytest.mark.parametrize("kind", ldr.KINDS)
def test_each_layer_agrees_with_its_reference_and_has_a_yardstick(cpu, kind, monkeypatch):
    pytest.importorskip("torch_structured")
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    absent = {}
    row = measure_row(Row("L0", cpu, (0, 0), [ldr.workload(kind, 16, cpu)]), "ldr", absent)
    assert all(ratio > 0 for ratio in row["ratios"])
    assert kind in ldr.BROKEN_IN_PEER or not absent


def test_one_slow_call_does_not_decide_a_row(monkeypatch):
    times = iter([900, 10, 20, 30, 40])
    monkeypatch.setattr(timing, "_time_one_round", lambda *_: next(times))
    (workload, _) = ldr.row(1, "c").workloads
    assert timing.time_side_by_side("cuda", {"ours": []}, workload.timing) == {"ours": 30}


def test_no_published_row_rests_on_one_call():
    workloads = [each for rows in FAMILIES.values() for row in rows for each in row.workloads]
    assert Timing.ONCE not in {each.timing for each in workloads}
