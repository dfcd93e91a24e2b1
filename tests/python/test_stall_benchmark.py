"""The stalls of a process that meets new sizes. Nothing here asserts a speed."""

import os
import shutil
import statistics
from dataclasses import replace

import pytest
import torch

import run
import structjit
from publish import publish
from suite import results, stalls
from suite.measure import WrongResultError
from suite.stalls import Call, Mix, Size
from support import ROOT

SMALL = Mix("cpu", "f32", largest_batch=1, longest=40, heads=2, kv_heads=1, d=16, draws=4)


def figures(entries):
    return {entry["figure"]: entry["value"] for entry in entries}


@pytest.mark.parametrize("mix", stalls.MIXES, ids=lambda mix: mix.device)
def test_the_sizes_are_seeded_log_uniform_prefills_and_decodes(mix):
    sizes = list(mix.sizes())
    assert (len(sizes), sizes) == (300, list(mix.sizes()))
    assert [(batch, 1, queries) for batch, queries, _ in sizes[::2]] == sizes[1::2]
    batches, _, lengths = zip(*sizes, strict=True)
    assert (min(batches), max(batches)) == (1, pytest.approx(mix.largest_batch, rel=0.1))
    assert 32 <= min(lengths) < max(lengths) <= mix.longest
    assert statistics.geometric_mean(lengths) == pytest.approx((32 * mix.longest) ** 0.5, rel=0.25)


def test_a_new_size_counts_with_its_tuning_unless_it_needs_a_kernel_of_its_own(monkeypatch):
    def in_new_process(mix, sizes, **variables):
        """The first call compiles for 1 s. The first prefill tunes for 0.5 s, and compiles too."""
        calls = [Call(0.04, 0.03, 0, 0)] * len(sizes)
        if not variables:
            calls[sizes.index(Size(1, 32, 32))] = Call(0.53, 0.03, 3, 1)
        calls[0] = Call(calls[0].seconds + 1, 0.03, 1, calls[0].tunings)
        return calls

    monkeypatch.setattr(stalls, "in_new_process", in_new_process)
    # Both draws are the same. As drawn the prefill is first, and from the smallest up the decode.
    assert figures(stalls.measure_stalls(replace(SMALL, longest=32, draws=2))) == pytest.approx(
        {
            "Total, s": 1.65,
            "Tunings": 1,
            "Calls over 50 ms": 1,
            "New sizes whose kernel is loaded": 1,
            "Their worst time above warm, ms": 500,
            "Their median time above warm, ms": 500,
            "Those of them that were tuned": 1,
            "The worst of the others, ms": 0,
        }
    )


def test_the_calls_start_from_nothing_whatever_this_process_has_set(device, monkeypatch):
    mix = replace(SMALL, device=device)
    sizes = list(mix.sizes())
    stalls.time_calls(mix, sizes, torch.get_num_threads())
    monkeypatch.setenv("STRUCTJIT_JIT", "off")
    environment = dict(os.environ)
    calls = stalls.in_new_process(mix, sizes)
    assert (len(calls), dict(os.environ)) == (8, environment)
    assert (calls[0].compiles > 0, calls[-1].compiles) == (True, 0)


def test_a_wrong_result_is_not_reported_as_a_time(cpu, monkeypatch):
    right = structjit.attention
    monkeypatch.setattr(structjit, "attention", lambda *x, **options: 1.001 * right(*x, **options))
    with pytest.raises(WrongResultError):
        stalls.time_calls(SMALL, list(SMALL.sizes()), torch.get_num_threads())


def test_a_missed_limit_is_reported_and_published_with_its_sizes(
    cpu, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(stalls, "MIXES", [replace(SMALL, seconds_limit=2.5, seconds_goal=1)])
    monkeypatch.setattr(stalls, "in_new_process", lambda *_, **__: [Call(0.5, 0.5, 0, 0)] * 8)
    saved = {"format": 1, "commit": "abc", "date": "", "hardware": {"cpu": "Z80"}, "software": {}}
    assert run.run_stalls(saved) == (True, False)
    assert "Total, s: 4, at most 2.5: MISSED, goal 1" in capsys.readouterr().out

    results.save(saved | {"rows": [], "latency": []}, tmp_path / "run.json")
    page = tmp_path / "latency.md"
    shutil.copy(ROOT / "docs" / "performance" / page.name, page)
    publish(tmp_path, page)
    assert "length 32 to 40, 2 heads on 1, d = 16 | Total, s | 4 | 2.5 | 1 |" in page.read_text()
    assert "| Their worst time above warm, ms | 0 | 20 | 0.1 |" in page.read_text()
