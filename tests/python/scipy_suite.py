"""Runs the installed SciPy's tests of scipy.fft through structjit.scipy_backend.

    python scipy_suite.py COUNTS.json [pytest's options]

The file gets the number of tests with each outcome, and of the calls served and declined.
"""

import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import structjit

KERNELS = re.compile(r"scipy\.fft\._(pocket|ducc)fft(\.realtransforms)?")
TRANSFORM = re.compile(r"i?([rh]?fft|dct|dst)[2n]?")


class Counting:
    """Both a back end of scipy.fft and a plugin of pytest."""

    __ua_domain__ = structjit.scipy_backend.__ua_domain__

    def __init__(self):
        self.calls = Counter()
        self.outcomes = Counter()

    def __ua_function__(self, method, args, kwargs):
        result = structjit.scipy_backend.__ua_function__(method, args, kwargs)
        x = np.asarray(args[0] if args else kwargs["x"])
        if result is not NotImplemented:
            self.calls["served"] += 1
        elif x.dtype.type in (np.longdouble, np.clongdouble):
            self.calls["long double"] += 1
        else:
            self.calls[f"{method.__name__} of {x.dtype} {x.shape} with {args[1:]} {kwargs}"] += 1
        return result

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self):
        """The tests of SciPy's kernels import them directly, and get the public calls instead."""
        with pytest.MonkeyPatch.context() as patch:
            for name, module in list(sys.modules.items()):
                if KERNELS.fullmatch(name):
                    for transform in filter(TRANSFORM.fullmatch, list(vars(module))):
                        patch.setattr(module, transform, getattr(scipy.fft, transform))
            return (yield)


# A process that a test spawns imports this file, and so computes as its parent does.
COUNTING = Counting()
scipy.fft.register_backend(COUNTING)

if __name__ == "__main__":
    output, *options = sys.argv[1:]
    folder = Path(scipy.fft.__file__).parent
    alone = ["-c", os.devnull, "-pno:cacheprovider", f"--rootdir={folder.parent}"]
    status = pytest.main(["-q", *alone, str(folder), *options], [COUNTING])
    Path(output).write_text(json.dumps({"tests": COUNTING.outcomes, "calls": COUNTING.calls}))
    sys.exit(status)
