"""What a profiler sees through NVTX. tests/support/nvtx_printer.cpp plays the profiler."""

import json
from pathlib import Path

import pytest

import structjit
from support import run_code

PRINTER = Path(structjit.__file__).parent / "lib" / "libstructjit_nvtx_printer.so"


@pytest.fixture
def ranges_of(cpu, tmp_path):
    if not PRINTER.exists():
        pytest.skip("only a developer's build with NVTX's header has the printer")

    def run(code, **environment):
        profiled = {"NVTX_INJECTION64_PATH": str(PRINTER), "STRUCTJIT_CACHE_DIR": str(tmp_path)}
        lines = run_code(code, **profiled, **environment).splitlines()
        return [line.removeprefix("range ").split("/") for line in lines]

    return run


def test_each_call_is_a_range_and_the_first_holds_its_compile(ranges_of):
    code = """
        import numpy, structjit

        x = numpy.ones(8, "float32")
        structjit.linear_recurrence(x, x)
        structjit.linear_recurrence(x, x)
    """
    *compiles, choice, first, second = ranges_of(code)
    assert first == second == ["structjit", "linear_recurrence"]
    assert choice[:2] == first
    assert json.loads(choice[2].removeprefix("choose "))["op"] == "linear_recurrence"
    assert compiles
    assert all(own[:3] == choice and own[3].startswith("compile ") for own in compiles)


def test_a_search_is_a_range_and_a_failed_call_closes_its_own(ranges_of):
    code = """
        import contextlib, numpy, structjit

        with contextlib.suppress(ValueError):
            structjit.linear_recurrence(numpy.ones(3), numpy.ones(2))
        x = numpy.ones((64, 1 << 14), "float32")
        structjit.linear_recurrence(x, x)
    """
    failed, *others = ranges_of(code, STRUCTJIT_TUNE="quick")
    assert failed == others[-1] == ["structjit", "linear_recurrence"]
    assert [own[:2] for own in others if own[-1] == "tune"] == [failed]
