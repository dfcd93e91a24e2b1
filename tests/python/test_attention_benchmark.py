"""Small versions of the attention benchmark's workloads. Nothing here asserts a speed."""

from dataclasses import replace

import pytest
import torch

from publish import family_section
from structjit import BlockMask
from structjit._schema import OPERATIONS
from suite import attention, attention_shapes, llama, paged_attention, timing
from suite.attention_peers import FLASH, PYTORCH, flex_mask
from suite.attention_shapes import Shape
from suite.measure import WrongResultError, measure_row
from suite.rows import Row, on_two_cores, without_peers_on_request

DENSE = Shape(2, 4, 256, 16, device="cpu")
WINDOW = replace(DENSE, causal=True, window=40)
BLOCKS = replace(DENSE, block=32, density=0.25)


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", {"cpu": 1})
    monkeypatch.setattr(attention_shapes, "REFERENCE_ROWS", 100)


def measure(floors, *workloads):
    absent = {}
    row = measure_row(Row("A0", "cpu", floors, workloads), "attention", absent)
    assert not absent
    return row


def test_every_kind_of_workload_is_right_and_timed(cpu):
    both = measure(
        (1, 1),
        attention.workload(DENSE, PYTORCH),
        attention.workload(replace(DENSE, causal=True), FLASH, PYTORCH),
        attention.workload(WINDOW, PYTORCH),
    )
    assert [len(each["rates"]) for each in both["workloads"]] == [2, 2, 2]
    decoding = attention.workload(replace(DENSE, key_heads=2, decodes=True), FLASH)
    forward = measure((1,), decoding, on_two_cores(attention.workload(DENSE)))
    assert [each["unit"] for each in forward["workloads"]] == ["GB/s", "GFLOP/s"]


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 1, "documents": (100, 156)},
        {"value_d": 8, "key_heads": 2},
        {"dropout": 0.25},
        {"has_bias": True},
    ],
    ids=str,
)
def test_the_reference_follows_each_option(cpu, options):
    own = attention.workload(replace(DENSE, causal=True, **options))
    (result,) = measure((1, 1), replace(own, yardstick=own.ours))["workloads"]
    assert result["error"] < 1e-5


def test_every_paged_workload_is_right(cpu):
    step = paged_attention.Step((40, 64), heads=4, key_heads=2, d=16, device="cpu")
    row = measure(
        (1,),
        paged_attention.against_unpaged(replace(step, keys=(64, 64))),
        paged_attention.in_fp8(step),
        paged_attention.against_two_calls(replace(step, prompts=1)),
        paged_attention.latent(replace(step, key_heads=1, d=32, latent_d=16)),
        paged_attention.invariant(step),
    )
    assert all(each["error"] < 1e-5 for each in row["workloads"])


def test_llamas_layers_are_right_on_both_sides(cpu, monkeypatch):
    monkeypatch.setattr(timing, "CLOCK_ROUNDS", 1)
    size = llama.Size(heads=4, key_heads=2, d=16, hidden=32, device="cpu")
    for floors, own in ((0, 0), llama.training(size, 2, 40)), ((0,), llama.decoding(size, (5, 32))):
        sides = [own, replace(own, ours=own.yardstick)]
        row = measure_row(Row("L0", "cpu", floors, sides, by_the_clock=True), "llama", {})
        assert all(each["error"] < 1e-5 for each in row["workloads"])


def test_the_sampled_check_sees_a_wrong_last_head(cpu):
    right = attention.workload(DENSE, PYTORCH)
    factors = torch.ones(2, 4, 1, 1)
    factors[-1, -1] = 1.001
    with pytest.raises(WrongResultError):
        measure((1,), replace(right, ours=lambda *inputs: factors * right.ours(*inputs)))


@pytest.mark.parametrize("shape", [replace(DENSE, causal=True), WINDOW, BLOCKS], ids=str)
def test_the_work_and_flexattentions_mask_follow_the_pattern(cpu, shape):
    positions = torch.arange(shape.length)
    seen = shape.sees(positions[:, None], positions)
    assert seen.sum() == shape.pairs()
    mask = BlockMask.from_flex(flex_mask(shape))
    blocks = seen.view(-1, mask.block, shape.length // mask.block, mask.block).any((1, 3))
    assert (mask.to_blocks() == blocks.numpy()).all()


def test_deterministic_mode_covers_our_backward_and_not_the_yardsticks(cpu, monkeypatch):
    modes = []
    backward = next(operation for operation in OPERATIONS if operation.name == "attention_backward")

    def noting_the_mode(framework, options, *inputs):
        modes.append(torch.are_deterministic_algorithms_enabled())
        return inputs, options

    monkeypatch.setattr(backward, "prepare", noting_the_mode)
    measure((1, 1), attention.in_deterministic_mode(DENSE))
    # One check of ours, and then as many timed calls of each.
    timed = len(modes) // 2
    assert modes == [True] * (1 + timed) + [False] * timed


def test_time_is_charted_against_density(cpu, tmp_path):
    row = measure_row(attention.density_row(DENSE, 32, (0.25, 1)), "density", {})
    run = {"commit": "abc", "hardware": {"cpu": "Z80"}, "software": {}, "rows": [row]}
    assert "| Efficiency |" in family_section([run], "density", "cpu", tmp_path)
    assert "share of the blocks kept" in (tmp_path / "density-cpu.svg").read_text()


def test_only_the_yardstick_runs_by_default():
    for row in attention.ROWS:
        (workload,) = without_peers_on_request(row).workloads
        named = [] if callable(workload.yardstick) else list(workload.yardstick)
        assert [peer.name for peer in workload.peers] == named
