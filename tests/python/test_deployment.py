"""Recording a whole program, preseeding it, and running it with no compiler."""

import json
import platform
import re

import pytest
import torch

import structjit
from support import ROOT, assert_accurate, finish, start_python

PROGRAM = ROOT / "tests" / "python" / "every_sample.py"
#: Python has no call of bit_reverse. This makes one, and fails unless its result is right.
BIT_REVERSAL = "sweep --variants butterfly --directions forward --sizes 8 --batches 1"


def tool(*arguments, status=0, **environment):
    return finish(start_python("-m", "structjit", *arguments, **environment), status)


def target_of(device):
    if device == "cuda":
        return "sm_{}{}".format(*torch.cuda.get_device_capability())
    return platform.machine().replace("x86_64", "x86-64-v2")


def operations_of_the_library():
    """The tool lists them all when it is asked for one that it does not know."""
    refusal = tool("cache", "explain", '{"op": ""}', status=2)
    return set(re.search(r"must be one of ([\w, ]+)", refusal)[1].split(", "))


def test_a_program_with_every_operation_runs_from_its_bundle(device, tmp_path):
    workload, bundle = tmp_path / "workload.json", tmp_path / "bundle"

    def run(**environment):
        finish(start_python(PROGRAM, device, tmp_path / "output", **environment))
        tool(*BIT_REVERSAL.split(), "--device", device.replace("cuda", "cuda:0"), **environment)
        return torch.load(tmp_path / "output")

    recorded = run(STRUCTJIT_RECORD=str(workload), STRUCTJIT_TUNE="off")
    reached = {problem["op"] for problem in json.loads(workload.read_text())["problems"]}
    # Every bundle holds the copy.
    assert reached | {"strided_copy"} == operations_of_the_library(), "add a call to samples.py"

    tool("preseed", workload, "--allow-code", "--target", target_of(device), "--output", bundle)
    deployed = run(
        STRUCTJIT_BUNDLES=str(bundle),
        STRUCTJIT_JIT="off",
        STRUCTJIT_CACHE_DIR=str(tmp_path / "empty"),
    )
    assert deployed["stats"]["bundle_hits"] > 0
    assert [deployed["stats"][name] for name in ("compiles", "disk_hits", "fallbacks")] == [0, 0, 0]
    # A bundle's target is not quite the host's, so the last bits may differ.
    for name, expected in recorded["results"].items():
        for result, value in zip(deployed["results"][name], expected, strict=True):
            assert_accurate(result, value)


def test_warm_up_loads_what_the_calls_take_and_lists_what_is_missing(device, tmp_path):
    workload, bundle = tmp_path / "workload.json", tmp_path / "bundle"
    layer = structjit.nn.MonarchLinear(64, 64, device=device)
    x = torch.randn(5, 64, device=device)
    structjit.configure(record_file=workload)
    layer(x).sum().backward()
    # The bias's gradient runs as part of a product, and needs no entry.
    problems = [
        own for own in json.loads(workload.read_text())["problems"] if own["op"] != "row_sum"
    ]
    added = [word for own in problems for word in ("--add", json.dumps(own))]
    tool("preseed", *added, "--target", target_of(device), "--output", bundle)

    structjit.configure(record_file="", bundles=[bundle], jit=False, cache_dir=tmp_path / "empty")
    assert structjit.warm_up(device) == len(problems)
    loaded = structjit.stats()["bundle_hits"]
    layer(x).sum().backward()
    assert structjit.stats()["bundle_hits"] == loaded

    workload.write_text('{"problems": [{"op": "linear_recurrence"}]}')
    with pytest.raises(structjit.Error, match="no kernel is bundled"):
        structjit.warm_up(device, workload)
    with pytest.raises(ValueError, match="workload is empty"):
        structjit.warm_up(device, "")


@pytest.mark.parametrize("parent_imports", ["", "import structjit"])
def test_the_calls_of_forked_workers_are_counted(cpu, tmp_path, parent_imports):
    program = f"""
import multiprocessing, numpy
{parent_imports}
def work():
    import structjit
    for _ in range(7):
        structjit.linear_recurrence(numpy.ones(5), numpy.ones(5))
for _ in range(2):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
"""
    workload = tmp_path / "workload.json"
    finish(start_python("-c", program, STRUCTJIT_RECORD=str(workload)))
    assert [own["calls"] for own in json.loads(workload.read_text())["problems"]] == [14]


def test_a_workload_of_the_first_release_still_serves_its_nested_calls(cpu, tmp_path):
    workload = ROOT / "tests" / "fixtures" / "nested-workload-1.json"
    tool("preseed", workload, "--target", target_of(cpu), "--output", tmp_path / "bundle")
    structjit.configure(bundles=[tmp_path / "bundle"], jit=False, cache_dir=tmp_path / "empty")
    before = structjit.stats()
    x = torch.randn(3, 256, requires_grad=True)
    for kind in ("subdiagonal", "toeplitz_corner", "fastfood", "vandermonde"):
        structjit.nn.StructuredLinear(kind, layer_size=256, r=2)(x).sum().backward()
    structjit.welch(x, nperseg=48, average="median")[1].sum().backward()
    structjit.fftconv(x, x[:, :9], gelu=True).sum().backward()
    assert x.grad.isfinite().all()
    assert structjit.stats()["bundle_hits"] > before["bundle_hits"]
    assert structjit.stats()["fallbacks"] == before["fallbacks"]


@pytest.mark.parametrize("name", ["MonarchLinear", "BlockdiagLinear", "SparseLinear"])
@pytest.mark.parametrize("weights_train", [False, True])
def test_a_workload_without_the_sums_of_rows_serves_a_bias(cpu, tmp_path, name, weights_train):
    """The first release left a bias's gradient to PyTorch, and so recorded nothing for it."""
    layer, x = getattr(structjit.nn, name)(64, 64), torch.randn(5, 64)
    layer.requires_grad_(weights_train).bias.requires_grad_()
    workload, bundle = tmp_path / "workload.json", tmp_path / "bundle"
    structjit.configure(record_file=workload)
    layer(x).sum().backward()
    recorded = json.loads(workload.read_text())
    recorded["problems"] = [own for own in recorded["problems"] if own["op"] != "row_sum"]
    (tmp_path / "first.json").write_text(json.dumps(recorded))

    tool("preseed", tmp_path / "first.json", "--target", target_of(cpu), "--output", bundle)
    structjit.configure(bundles=[bundle], jit=False, cache_dir=tmp_path / "empty")
    layer.zero_grad()
    layer(x).sum().backward()
    assert (layer.bias.grad == 5).all()
