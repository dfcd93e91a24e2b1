"""A warm CPU call allocates nothing. tests/support/allocation_counter.cpp does the counting."""

from collections import namedtuple
from pathlib import Path

import pytest

import structjit
from support import ROOT, finish, run_code, start_python

COUNTER = Path(structjit.__file__).parent / "lib" / "libstructjit_allocation_counter.so"

Count = namedtuple("Count", "operation threads allocations loops")


@pytest.fixture
def counting(cpu):
    if not COUNTER.exists():
        pytest.skip("only a developer's build has the allocation counter")
    return {"LD_PRELOAD": str(COUNTER.resolve()), "STRUCTJIT_TUNE": "off"}


def counts_in(output):
    lines = [line.split()[1:] for line in output.splitlines() if line.startswith("counted ")]
    return [Count(name, threads, int(made), int(loops)) for name, threads, made, loops in lines]


def test_no_operation_allocates_when_it_is_warm(counting, tmp_path):
    program = ROOT / "tests" / "python" / "every_sample.py"
    counts = counts_in(finish(start_python(program, "cpu", tmp_path / "output", **counting)))
    assert len({count.operation for count in counts}) > 40
    assert {count for count in counts if count.allocations} == set()


def test_nor_do_calls_that_are_shared_among_threads(counting):
    code = """
        import torch, structjit
        from structjit import nn

        x = torch.randn(256, 1024, requires_grad=True)
        heads = x.view(2, 512, 4, 64)
        for result in (
            structjit.linear_recurrence(x.flatten(), x.flatten().sigmoid()),
            structjit.fft(x).real,
            structjit.irfft2(structjit.rfft2(x.view(64, 64, 64), (96, 100))),
            structjit.fftconv(x, x[:, :99]),
            structjit.welch(x, nperseg=256)[1],
            structjit.hadamard_transform(x),
            structjit.attention(heads, heads, heads),
            structjit.linear_attention(heads, heads, heads),
            nn.SparseLinear(1024, 1024)(x),
            nn.MonarchLinear(1024, 1024)(x),
            nn.StructuredLinear("toeplitz", layer_size=1024, r=2)(x),
        ):
            result.backward(torch.ones_like(result))
    """
    counts = counts_in(run_code(code, **counting))
    assert len({count.operation for count in counts if count.loops}) >= 15
    assert {count for count in counts if count.allocations} == set()


def test_the_counter_sees_scratch_that_is_too_large_to_keep(counting):
    code = """
        import numpy, structjit

        structjit.fft(numpy.ones(1 << 23, "complex128"))
    """
    counts = counts_in(run_code(code, **counting))
    assert [count.allocations for count in counts if count.threads == "one"] == [1]
