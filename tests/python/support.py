"""What the tests share: the accuracy bounds, the references, and child processes."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("STRUCTJIT_TEST_DATA", ROOT.parent / "shared"))
PAGES = [ROOT / "README.md", *ROOT.glob("C*.md"), *sorted((ROOT / "docs").rglob("*.md"))]

BOUNDS = {
    "float16": 2e-3,
    "bfloat16": 1.5e-2,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
}


@dataclass
class Arrays:
    module: ModuleType
    make: Callable

    def random(self, shape, dtype="float32", seed=0):
        """Values inside the unit circle, so they serve as coefficients too."""
        real, imaginary = np.random.default_rng(seed).uniform(-0.7, 0.7, (2, *shape))
        values = real + 1j * imaginary if dtype.startswith("complex") else real
        return self.make(np.asarray(values, dtype))


def data_or_skip(relative):
    path = DATA / relative
    if not path.exists():
        pytest.skip(f"{path} is missing; set STRUCTJIT_TEST_DATA")
    return path


def type_name(array):
    return str(array.dtype).removeprefix("torch.")


def exact(array):
    """The same values as a 64-bit tensor on the CPU, outside any graph."""
    if not isinstance(array, torch.Tensor):
        values = np.asarray(array.get() if hasattr(array, "get") else array)
        array = torch.from_numpy(values.astype(np.result_type(values, np.float64)))
    return array.detach().to("cpu", torch.promote_types(array.dtype, torch.float64), copy=True)


def assert_accurate(result, expected, dtype=None):
    bound = BOUNDS[dtype or type_name(result)]
    result, expected = exact(result), exact(expected)
    assert result.shape == expected.shape
    if expected.numel() > 0:
        error = (result - expected).abs()
        assert error.norm() <= bound * expected.abs().norm()
        assert error.max() <= 4 * bound * expected.abs().max()


def plain_recurrence(x, c, *, reverse=False, axis=-1, initial=None, log_coefficients=False):
    """The definition, one step at a time. Returns (y, final), which autograd can differentiate."""
    c = (c.exp() if log_coefficients else c).expand_as(x)
    steps = list(zip(x.unbind(axis), c.unbind(axis), strict=True))
    state, states = initial, []
    for x_step, c_step in steps[::-1] if reverse else steps:
        state = x_step if state is None else c_step * state + x_step
        states.append(state)
    return torch.stack(states[::-1] if reverse else states, axis), state


def expected_recurrence(x, c, initial=None, **options):
    initial = None if initial is None else exact(initial)
    return plain_recurrence(exact(x), exact(c), initial=initial, **options)


def plain_butterfly(twiddle, x, increasing_stride):
    """The definition, one pair at a time."""
    stacks, blocks, steps = twiddle.shape[:3]
    n = 1 << steps
    v = torch.nn.functional.pad(x, (0, n - x.shape[-1])).expand(-1, stacks, -1).clone()
    for block in range(blocks):
        for step in range(steps):
            stride = 1 << (step if increasing_stride != block % 2 else steps - 1 - step)
            for pair in range(n // 2):
                lower = 2 * stride * (pair // stride) + pair % stride
                both = [lower, lower + stride]
                v[..., both] = (twiddle[:, block, step, pair] @ v[..., both, None])[..., 0]
    return v


def start_python(*arguments, **environment):
    """A new interpreter that can import whatever this one can."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def run_code(code, **environment):
    return finish(start_python("-c", textwrap.dedent(code), **environment))
