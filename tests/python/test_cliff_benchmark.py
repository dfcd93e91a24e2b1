"""The benchmark's search for cliffs. Nothing here asserts the library's speed."""

from dataclasses import replace

import pytest
import torch

import structjit
from publish import publish
from suite import FAMILIES, cliffs, results, timing
from suite.cliff_shapes import DRAWS
from support import ROOT, finish, start_python

RUN = ROOT / "benchmarks" / "run.py"


@pytest.fixture
def found(monkeypatch):
    """Where a quick sweep leaves its figures."""
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    monkeypatch.setitem(timing.ROUNDS, "cpu", 1)
    structjit.configure(tune="off")
    return {"rows": [], "absent_peers": {}}


@pytest.mark.parametrize("family", DRAWS)
def test_the_shapes_are_seeded_and_new(family):
    def draw():
        rows = [cliffs.row(family, number, "cuda", False) for number in range(1, 31)]
        return [row.workloads[0].description for row in rows]

    shapes = draw()
    tables = {w.description for rows in FAMILIES.values() for row in rows for w in row.workloads}
    assert shapes == draw()
    assert len(set(shapes) - tables) == 30
    assert any("offset by 1" in shape for shape in shapes)


@pytest.mark.parametrize("family", DRAWS)
def test_a_few_shapes_are_right_and_have_a_peer(family, device, found):
    # Each shape costs a compile, so the CPU takes only the one that has the least work.
    rows = [cliffs.row(family, number, device, True) for number in range(1, 11)]
    rows.sort(key=lambda row: row.workloads[0].passes[0].work)
    rows = rows[: 1 if device == "cpu" else 4]
    assert cliffs.sweep(rows, found) == []
    for row in found["rows"]:
        (workload,) = row["workloads"]
        fastest = min(times[0] for times in workload["peer_microseconds"].values())
        assert row["ratios"][0] == fastest / workload["microseconds"][0]


def test_a_wrong_shape_is_named_and_the_sweep_goes_on(cpu, found):
    right = cliffs.row("scan", 1, cpu, False)
    (workload,) = right.workloads
    wrong = replace(right, id="wrong", workloads=[replace(workload, ours=torch.add)])
    (fault,) = cliffs.sweep([wrong, right], found)
    assert fault.startswith(f"wrong: {workload.description}: WrongResultError")
    assert [row["id"] for row in found["rows"]] == ["scan 1"]
    assert [(shape["id"], shape["device"]) for shape in found["failed_shapes"]] == [("wrong", cpu)]


def test_losses_of_over_a_fifth_are_listed_with_the_worst_last(cpu, found):
    cliffs.sweep([cliffs.row("scan", 1, cpu, True)], found)
    ratios = {"worst": [2, 0.1], "close": [1 / 1.19, 1], "slow": [1 / 1.21, 1], "fast": [3, 3]}
    rows = [found["rows"][0] | {"id": name, "ratios": pair} for name, pair in ratios.items()]
    assert [line.partition(":")[0] for line in cliffs.losses(rows)] == ["slow", "worst"]


def save_sweep(folder, commit, ratios, **others):
    rows = [
        {"id": name, "family": "cliffs", "device": "cpu", "ratios": pair, "floors": [1 / 1.2]}
        | {"workloads": [{"description": f"shape of {name}"}]}
        for name, pair in ratios.items()
    ]
    run = {"format": results.FORMAT, "commit": commit, "date": commit, "hardware": {"cpu": "Z80"}}
    results.save(run | {"rows": rows, "latency": []} | others, folder / f"{commit}.json")


def test_the_table_has_each_family_s_last_sweep_and_no_other_table_has_any(tmp_path):
    save_sweep(tmp_path, "a", {"fft 1": [0.1], "fft 9": [0.2], "fftn 1": [3, 4]})
    failed = [{"id": name, "device": "cpu", "error": "wrong"} for name in ("fft 4", "ssd 1")]
    later = {"fft 1": [2, 0.7], "fft 2": [0.5], "fft 3": [0.9, 1.3]}
    save_sweep(tmp_path, "b", later, failed_shapes=failed)
    page = tmp_path / "page.md"
    kept = "<!-- cliffs cuda -->\nold\n<!-- end -->\n<!-- shortfalls -->\n<!-- end -->\n"
    page.write_text(f"{kept}<!-- cliffs cpu -->\nold\n<!-- end -->\n")
    publish(tmp_path, page)
    assert page.read_text().removeprefix(kept).splitlines()[3:] == [
        "| `fft` | 4 | 1 | 2 | 0.90 / 1.00 | 0.50 / 0.70 | shape of fft 2 |",
        "| `ssd` | 1 | 1 | 0 |  |  |  |",
        "| `fftn` | 1 |  | 0 | 3.00 / 4.00 | 3.00 / 4.00 |  |",
        "",
        "From commit b on Z80 (`fft`, `ssd`); commit a on Z80 (`fftn`).",
        "<!-- end -->",
    ]


def test_the_command_saves_its_shapes_and_ends_with_the_losses(cpu, tmp_path):
    path = tmp_path / "run.json"
    process = start_python(RUN, "scan", "--cliffs", cpu, "--shapes", 2, "--json", path)
    output, _ = process.communicate()
    assert "0 of 2 shapes failed" in output
    assert process.returncode == (0 if output.endswith("\n0 lost by more than 20%\n") else 2)
    assert [row["id"] for row in results.load(path)["rows"]] == ["scan 1", "scan 2"]


def test_a_row_of_the_tables_is_not_a_family(cpu):
    assert "choose from scan butterfly" in finish(start_python(RUN, "S1", "--cliffs", cpu), 2)
