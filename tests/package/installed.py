"""Uses an installed package, and prints the files of the libraries that this took."""

import importlib.metadata
import sys
from pathlib import Path

import numpy as np

import structjit

assert structjit.__file__.startswith(sys.prefix)
assert structjit.__version__ == importlib.metadata.version("structjit")

assert structjit.linear_recurrence(np.ones(4), np.array(0.5)).tolist() == [1, 1.5, 1.75, 1.875]
# This one is large enough for the thread pool.
x = np.random.default_rng(0).normal(size=(256, 1024))
np.testing.assert_allclose(structjit.rfft(x), np.fft.rfft(x), rtol=0, atol=1e-11)
try:
    structjit.linear_recurrence(np.ones(3), np.ones(2))
except ValueError:
    pass
else:
    sys.exit("an error did not reach Python")

mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
print(*sorted(name for name in mapped if ".so" in name), sep="\n")
