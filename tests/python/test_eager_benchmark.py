"""The rows that are timed by the clock. Nothing here asserts a speed."""

import argparse
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import run
import structjit
from publish import publish
from suite import eager, results, timing
from suite.measure import WrongResultError, measure_row
from suite.rows import Pass, Row, Stack, Timing, Workload
from support import ROOT

ROUNDS, CALLS = 3, 2


@pytest.fixture(autouse=True)
def _few_calls(monkeypatch):
    monkeypatch.setattr(timing, "CLOCK_ROUNDS", ROUNDS)
    monkeypatch.setattr(timing, "CLOCK_CALLS_PER_ROUND", CALLS)
    monkeypatch.setattr("suite.measure.MAX_INPUT_SETS", 2)


@pytest.fixture
def clock(monkeypatch):
    """It moves only when a test moves it, in microseconds."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now / 1e6))
    return clock


def ticking_row(clock):
    """Our layer takes 2 µs forward and 3 backward, and the yardstick's 8 and 7."""

    def stack(forward, backward, depth):
        def tick(microseconds):
            clock.now += microseconds

        def make_layer():
            layer = torch.nn.Linear(4, 4)
            layer.register_forward_hook(lambda *_: tick(forward))
            layer.weight.register_post_accumulate_grad_hook(lambda _: tick(backward))
            return layer

        return Stack(make_layer, depth)

    ours = stack(2, 3, depth=4)
    workload = Workload(
        description="ticking",
        make_inputs=lambda device: (torch.randn(3, 4), *ours.weights().values()),
        ours=ours,
        reference=torch.nn.functional.linear,
        yardstick=stack(8, 7, depth=2),
        passes=[Pass(2000), Pass(13000, None)],
    )
    return eager.row("E0", "cpu", workload, (1.0, 0.9), (1.6, 1.3))


@pytest.mark.parametrize("row", eager.HOST_TIME, ids=lambda row: row.id)
def test_each_small_call_agrees_with_its_reference_and_is_timed_beside_pytorch(cpu, row):
    (workload,) = measure_row(row, "host_time", {})["workloads"]
    assert workload["error"] < 1e-5
    times = workload["microseconds"] + workload["yardstick_microseconds"]
    assert [time > 0 for time in times] == [True] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda device: eager.butterfly(8, 64, "bf16", device),
        lambda device: eager.monarch(8, 64, 8, "bf16", device),
        lambda device: eager.sparse(8, 128, 0.1, 64, "bf16", device),
    ],
    ids=["butterfly", "monarch", "sparse"],
)
def test_the_stacks_run_in_bf16(device, make):
    row = measure_row(eager.row("E0", device, make(device)), "eager", {})
    assert [ratio > 0 for ratio in row["ratios"]] == [True, True]


def test_a_layer_that_drops_its_bias_is_not_timed(cpu):
    right = eager.sparse(2, 32, 0.5, 16, "f32", cpu)
    wrong = replace(right, ours=lambda x, values, bias: right.ours(x, values, bias - bias.detach()))
    with pytest.raises(WrongResultError):
        measure_row(eager.row("E0", cpu, wrong), "eager", {})


def test_a_time_is_one_layers_share_of_inference_and_of_a_whole_step(clock):
    row = measure_row(ticking_row(clock), "eager", {})
    (workload,) = row["workloads"]
    assert workload["microseconds"] == pytest.approx([2, 5])
    assert workload["yardstick_microseconds"] == pytest.approx([8, 15])
    assert workload["rates"] == pytest.approx([1, 3])
    assert row["ratios"] == pytest.approx([4, 3])


def test_inference_records_no_graph_and_a_step_starts_with_no_gradients(clock):
    row = ticking_row(clock)
    layer, seen = row.workloads[0].yardstick.model[0], []
    layer.register_forward_hook(lambda *_: seen.append((torch.is_grad_enabled(), layer.bias.grad)))
    measure_row(row, "eager", {})
    # Each round warms up on both sets of inputs, and a round of one call sizes the others.
    inference = (2 + 1) + ROUNDS * (2 + CALLS)
    assert seen[:inference] == [(False, None)] * inference
    assert set(seen[inference:]) == {(True, None)}
    assert layer.bias.grad is not None


def test_a_rows_thread_count_holds_for_both_sides_and_only_while_it_is_measured(clock):
    def counts():
        return torch.get_num_threads(), structjit.settings()["num_threads"]

    structjit.configure(num_threads=2)
    row, before, seen = replace(ticking_row(clock), threads=1), counts(), set()
    row.workloads[0].ours.model.register_forward_hook(lambda *_: seen.add(counts()))
    measure_row(row, "host_time", {})
    assert (seen, counts()) == ({(1, 0)}, before)


def test_the_sides_alternate_and_a_gpu_is_waited_for_only_at_the_ends(clock, monkeypatch):
    events = []

    def wait():
        events.append("|")
        clock.now += 10

    monkeypatch.setattr(torch.cuda, "synchronize", wait)
    calls = {name: [lambda name=name: events.append(name)] for name in "ab"}
    times = timing.time_side_by_side("cuda", calls, by_the_clock=True)
    assert "".join(events) == "a|a|b|b|" + "a|aa|b|bb|" * ROUNDS
    assert times == pytest.approx({"a": 10 / CALLS, "b": 10 / CALLS})


def test_a_row_refuses_what_it_cannot_honour():
    workload = eager.rfft(2, 16)
    with pytest.raises(ValueError, match="timed in rounds"):
        eager.row("E0", "cpu", replace(workload, timing=Timing.ONCE))
    with pytest.raises(ValueError, match="yardstick must train"):
        eager.row("E0", "cpu", replace(workload, passes=[Pass(1), Pass(1, yardsticks=2)]))
    with pytest.raises(ValueError, match="as many goals"):
        eager.row("E0", "cpu", workload, (1, 1), (2,))


def test_rows_by_the_clock_run_before_the_profiled_ones(cpu, monkeypatch, capsys):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    workload = eager.rfft(2, 16)
    rows = [Row("F0", cpu, (0,), [workload]), eager.row("E0", cpu, workload, (1e9, 0), (2e9, 1))]
    monkeypatch.setattr(run, "FAMILIES", {"both": rows})
    saved = {"rows": [], "absent_peers": {}}
    assert run.run_rows(argparse.Namespace(ids=["both"], all_peers=False), saved) == (True, False)
    assert [row["id"] for row in saved["rows"]] == ["E0", "F0"]
    assert "MISSED, goal 2000000000.00 / 1.00" in capsys.readouterr().out


@pytest.mark.parametrize(("family", "device"), [("eager", "cuda"), ("host_time", "cpu")])
def test_the_manual_gets_the_times_and_the_readme_only_a_gpus_ratios(
    clock, tmp_path, family, device
):
    row = measure_row(ticking_row(clock), family, {}) | {"device": device}
    saved = {"format": 1, "commit": "abc", "date": "", "hardware": {device: "Z80"}, "software": {}}
    results.save(saved | {"rows": [row], "latency": []}, tmp_path / "run.json")
    page, readme = tmp_path / "eager.md", tmp_path / "README.md"
    shutil.copy(ROOT / "docs" / "performance" / page.name, page)
    shutil.copy(ROOT / readme.name, readme)
    publish(tmp_path, page, readme)
    line = "| E0 | ticking | 2.0 / 5.0 | 8.0 / 15.0 | 4.00 / 3.00 | 1.00 / 0.90 | 1.60 / 1.30 |"
    assert line in page.read_text()
    assert ("| ticking | 4.00 | 3.00 |" in readme.read_text()) == (device == "cuda")
    assert not (tmp_path / "overview-cuda.svg").exists()


def test_slow_calls_are_made_fewer_times(clock):
    made = []

    def slow():
        made.append(True)
        clock.now += 1e6

    assert timing.time_side_by_side("cpu", {"a": [slow]}, by_the_clock=True) == pytest.approx(
        {"a": 1e6}
    )
    assert len(made) == 2 * (1 + ROUNDS)
