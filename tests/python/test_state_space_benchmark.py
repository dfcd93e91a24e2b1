"""The state-space rows, at small sizes. Nothing here asserts a speed."""

from dataclasses import replace

import pytest
import torch

from suite import state_space, state_space_references, timing
from suite.measure import measure_row
from suite.rows import Peer, Row, UnavailableError
from support import assert_accurate

SIZE = state_space.Size(2, 70, 3, 32, "f32")
STEP = replace(SIZE, length=1)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)


def measured(workload, device, halves, **changes):
    absent = {}
    row = Row("T0", device, (0,) * halves, [replace(workload, **changes)])
    return measure_row(row, "state_space", absent)["workloads"][0], absent


@pytest.mark.parametrize("delta", [False, True])
@pytest.mark.parametrize("gates", [1, 4])
def test_the_chunked_reference_is_the_plain_loop(gates, delta):
    q, k, v = torch.randn(3, 2, 150, 3, 4, dtype=torch.float64) / 3
    g, beta = (torch.rand(2, 150, 3, width, dtype=torch.float64) for width in (gates, 1))
    state, outputs = torch.zeros(2, 3, 4, 4, dtype=torch.float64), []
    for t in range(150):
        state = (-g[:, t, ..., None] / 9).exp() * state
        u = beta[:, t] * (v[:, t] - delta * (k[:, t, ..., None] * state).sum(2))
        state = state + k[:, t, ..., None] * u[:, :, None]
        outputs.append((q[:, t, ..., None] * state).sum(2))
    result = state_space_references.chunked(q, k, v, -g / 9, beta, delta)
    assert_accurate(result, torch.stack(outputs, 1))


@pytest.mark.parametrize("name", ["mamba2", "gated_delta_rule", "kda", "gla", "retention"])
def test_each_scan_agrees_with_its_reference(cpu, name):
    workload = getattr(state_space, name)(SIZE)
    result, _ = measured(workload, cpu, 2, yardstick=workload.ours, peers=[])
    assert 0 < result["error"] < 1e-5


@pytest.mark.parametrize("name", ["mamba2_on_the_cpu", "gated_delta_rule_on_the_cpu"])
def test_transformers_computes_the_same(cpu, name):
    pytest.importorskip("transformers")
    result, absent = measured(getattr(state_space, name)(SIZE), cpu, 1)
    assert list(result["peer_microseconds"]) == ["transformers"]
    assert not absent


@pytest.mark.parametrize(
    "workload",
    [state_space.mamba2_step(STEP), state_space.gated_delta_step(STEP, True)],
    ids=["mamba2", "gated_delta_rule"],
)
def test_a_peer_of_a_step_starts_from_the_same_state(cpu, workload):
    result, absent = measured(workload, cpu, 1, peers=[Peer("again", lambda: workload.ours)])
    assert list(result["peer_microseconds"]) == ["again"]
    assert not absent


def test_a_stored_time_is_used_only_without_the_peer_and_is_labelled(cpu):
    workload = state_space.mamba1(replace(SIZE, heads=130, width=16), True, (11, 22))
    result, _ = measured(workload, cpu, 2, peers=[])
    assert result["yardstick_microseconds"] == [11, 22]
    assert "backward against 22 µs, stored" in result["description"]
    result, _ = measured(workload, cpu, 2, peers=[Peer("mamba-ssm", lambda: workload.ours)])
    assert result["yardstick_microseconds"] == result["peer_microseconds"]["mamba-ssm"]
    assert result["description"] == workload.description


def test_other_work_stands_in_for_a_pass_that_the_peer_refuses(cpu):
    workload = state_space.mamba1(replace(SIZE, width=16), False, (0, 0))
    forward, backward = (replace(half, stand_in=None) for half in workload.passes)
    peers = [Peer("mamba-ssm", lambda: lambda *inputs: workload.ours(*inputs).detach())]
    with pytest.raises(UnavailableError):
        measured(workload, cpu, 2, peers=peers, passes=[forward, backward])
    stand_in = state_space.StandIn("a sine", load=lambda: lambda u, *unused: u.sin())
    passes = [forward, replace(backward, stand_in=stand_in)]
    result, _ = measured(workload, cpu, 2, peers=peers, passes=passes)
    assert result["description"].endswith("innermost; backward against a sine")
    assert min(result["yardstick_microseconds"]) > 0
