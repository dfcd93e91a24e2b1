"""The benchmark's checks and its reports. Nothing here asserts a speed."""

import dataclasses
import importlib
import shutil

import pytest
import torch

import structjit
from publish import pages_of, publish
from suite import FAMILIES, butterfly, fft, results, scan, timing
from suite.charts import forward_speedups
from suite.headlines import HEADLINES
from suite.measure import WrongResultError, measure_row
from suite.rows import Peer, Row
from support import ROOT, assert_accurate, finish, plain_recurrence, start_python

RUN = ROOT / "benchmarks" / "run.py"


def small_row(device, **changes):
    row = scan.row("S0", "f32", (4, 64, 8), (0.5, 0.25), 1.0, axis=1, device=device)
    workload = dataclasses.replace(row.workloads[0], **{"peers": []} | changes)
    return dataclasses.replace(row, workloads=[workload])


@pytest.mark.parametrize("length", [1, 2, 7, 100])
def test_the_scans_reference_is_the_plain_loop(length):
    x, c = torch.rand(2, 3, length, dtype=torch.float64)
    assert_accurate(scan.reference(x, c), plain_recurrence(x, c)[0])


def test_a_wrong_result_or_gradient_is_not_timed(cpu):
    right = small_row(cpu).workloads[0].ours
    for wrong in (
        lambda x, c: 1.001 * right(x, c),
        lambda x, c: torch.nan * right(x, c),
        lambda x, c: right(x, c) + 0.1 * (c - c.detach()),
    ):
        with pytest.raises(WrongResultError):
            measure_row(small_row(cpu, ours=wrong), "scan", {})


def test_a_row_is_measured_beside_its_peers_and_published(cpu, tmp_path):
    peers = [
        Peer("working", lambda: scan.along(1, scan.reference)),
        Peer("missing", lambda: importlib.import_module("no_such_peer")),
        Peer("wrong", lambda: torch.add),
        Peer("forward only", lambda: lambda x, c: scan.along(1, scan.reference)(x, c).detach()),
    ]
    absent = {}
    row = measure_row(small_row(cpu, peers=peers), "scan", absent)
    (workload,) = row["workloads"]
    assert list(absent) == ["missing", "wrong on S0, forward", "forward only on S0, backward"]
    passes = {name: len(times) for name, times in workload["peer_microseconds"].items()}
    assert passes == {"working": 2, "forward only": 1}
    assert row["ratios"][1] == workload["yardstick_microseconds"][1] / workload["microseconds"][1]

    run = {"format": 1, "commit": "abc", "date": "", "hardware": {"cpu": "Z80"}, "software": {}}
    results.save(run | {"rows": [row], "latency": []}, tmp_path / "run.json")
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- scan cpu -->\nold\n<!-- end -->\n<!-- scan cuda -->\nkept\n<!-- end -->\n"
    )
    publish(tmp_path, page)
    text = page.read_text()
    assert f"| {results.ratios_text(row['ratios'])} | 0.50 / 0.25 | 1.00 / 1.00 | working " in text
    assert "commit abc on Z80" in text
    assert ("old" in text, "kept" in text) == (False, True)
    assert "fastest peer" in (tmp_path / "scan-cpu.svg").read_text()


def test_an_untuned_row_turns_tuning_off_for_itself_alone(cpu, monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    real, modes = structjit.linear_recurrence, set()

    def watched(x, c, **options):
        modes.add((type(x).__name__, structjit.settings()["tune"]))
        return real(x, c, **options)

    monkeypatch.setattr(structjit, "linear_recurrence", watched)
    usual = structjit.settings()["tune"]
    structjit.configure(tune="quick")
    try:
        measure_row(scan.untuned_in_numpy("C0", (4, 64), 0.9, 1.3), "scan", {})
        assert structjit.settings()["tune"] == "quick"
    finally:
        structjit.configure(tune=usual)
    assert modes == {("ndarray", "off")}


@pytest.mark.parametrize("type_name", ["f32", "c64"])
def test_small_butterflies_race_the_installed_peer(cpu, type_name, monkeypatch):
    pytest.importorskip("torch_structured")
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    row = Row("B0", cpu, (0, 0), [butterfly.small_batch(type_name, 16, cpu)])
    (workload,) = measure_row(row, "butterfly", {})["workloads"]
    assert workload["yardstick_microseconds"] == workload["peer_microseconds"][butterfly.PEER]


@pytest.mark.parametrize("make", [fft.kept_convolution, fft.bf16_convolution])
def test_a_convolution_with_its_spectrum_given_is_measured(cpu, make, monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    row = measure_row(Row("F0", cpu, (0,), [make(3, 16)]), "fft", {})
    (workload,) = row["workloads"]
    assert row["ratios"] == [workload["yardstick_microseconds"][0] / workload["microseconds"][0]]


def test_the_command_saves_its_results(cpu, tmp_path):
    process = start_python(RUN, "latency", "S1", "--json", tmp_path / "run.json", "--commit", "abc")
    output, _ = process.communicate()
    assert process.returncode == (2 if "MISSED" in output else 0), output
    saved = results.load(tmp_path / "run.json")
    assert saved["commit"] == "abc"
    assert {"PyTorch", "NumPy"} <= {entry["arrays"] for entry in saved["latency"]}
    assert ("S1: skipped" in output) == (saved["rows"] == [])


def test_an_unknown_row_is_named():
    assert "there is no row S99" in finish(start_python(RUN, "S99"), status=2)


def test_the_manual_shows_the_saved_results(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    publish(ROOT / "benchmarks" / "results", *pages_of(tmp_path))
    for fresh, page in zip(pages_of(tmp_path), pages_of(ROOT), strict=True):
        assert fresh.read_text() == page.read_text(), "run benchmarks/publish.py"


def saved_row(row_id, ours, **peers):
    workload = {
        "description": "f32 6",
        "microseconds": ours,
        "yardstick_microseconds": [1, 1],
        "peer_microseconds": peers,
        "rates": [1, 1],
        "unit": "GB/s",
    }
    row = {"id": row_id, "family": "scan", "device": "cuda", "workloads": [workload]}
    return row | {"ratios": [1 / time for time in ours], "floors": [0.01, 0.01]}


def test_the_summary_has_the_fastest_peers_todays_floors_and_each_rows_commit(
    tmp_path, monkeypatch
):
    floors = {"S2": (0.5, 0.3125), "S3": (0.9,), "S4": (0,)}
    rows = [scan.row(row_id, "f32", (6,), pair, 1.0) for row_id, pair in floors.items()]
    # The saved S1 timed another shape, so this floor is not its own.
    rows.insert(0, scan.row("S1", "f32", (7,), (9, 9), 9))
    monkeypatch.setattr("publish.FAMILIES", {"scan": rows})
    runs = {
        "old": [
            saved_row("S1", [9, 9], replaced=[1, 1]),
            saved_row("S2", [2, 4], slow=[8, 12], fast=[1]),
        ],
        "new": [saved_row("S1", [1, 1], slow=[2, 5], slower=[70, 70])],
    }
    for date, (commit, rows) in enumerate(runs.items()):
        run = {"format": 1, "commit": commit, "date": str(date), "hardware": {"cuda": "Z80"}}
        results.save(run | {"software": {}, "rows": rows}, tmp_path / f"{commit}.json")
    summary, page = tmp_path / "summary.md", tmp_path / "pages" / "scan.md"
    sections = ("headlines", "shortfalls", "unmeasured")
    summary.write_text("".join(f"<!-- {name} -->\n<!-- end -->\n" for name in sections))
    page.parent.mkdir()
    page.write_text("<!-- scan cuda -->\n<!-- end -->\n")
    publish(tmp_path, summary, page)
    assert [line for line in summary.read_text().splitlines() if "](" in line] == [
        "| GPU | [Linear recurrence](pages/scan.md) | slow, fast | 0.50 to 2.00 | 3.00 to 5.00 |",
        "| [S2](pages/scan.md) | scan | f32 6 | met / 20% |",
        "| [S3](pages/scan.md) | f32 6 | 0.90 |",
    ]
    assert "From commit new on Z80 (S1); commit old on Z80 (S2)." in page.read_text()
    assert (page.parent / "scan-cuda.svg").exists()


@pytest.mark.parametrize("headline", HEADLINES, ids=lambda headline: headline.title)
def test_a_headline_has_rows(headline):
    assert any(headline.covers({"id": row.id}) for rows in FAMILIES.values() for row in rows)


def test_no_two_rows_have_one_id():
    ids = [row.id for rows in FAMILIES.values() for row in rows]
    assert len(set(ids)) == len(ids)


def test_the_overview_compares_with_the_fastest_peer_and_leaves_out_workloads_with_none():
    def workload(**peers):
        return {"microseconds": [2, 50], "peer_microseconds": peers}

    rows = [
        {"family": "scan", "workloads": [workload(slow=[8, 1], fast=[1, 99]), workload()]},
        {"family": "fft", "workloads": [workload(failed=[])]},
        {"family": "scan", "workloads": [workload(only=[6])]},
    ]
    assert forward_speedups(rows) == {"scan": [0.5, 3]}
