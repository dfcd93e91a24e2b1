"""Sends each call of an operation to its arrays' framework."""

from typing import Any

import numpy as np

from structjit._arrays import wrong_kind
from structjit._imports import imported
from structjit._numpy import NUMPY
from structjit._schema import SHORTCUTS, Schema

_NUMPY_TYPES = (np.ndarray, np.generic)


class Operation(Schema):
    """`call(*arguments)` runs `compute(framework, *arguments)`, for the first one's framework."""

    def call(self, *arguments: Any) -> Any:
        first = arguments[0]
        torch = imported("torch")
        if torch is not None and isinstance(first, torch.Tensor):
            import structjit._torch

            return structjit._torch.call(self, arguments)
        if call := SHORTCUTS.get(type(first)):
            return call(self, arguments)
        if isinstance(first, _NUMPY_TYPES):
            return self.run(NUMPY, arguments)
        cupy = imported("cupy")
        if cupy is not None and isinstance(first, cupy.ndarray):
            import structjit._cupy

            return structjit._cupy.call(self, arguments)
        raise wrong_kind(self.arrays[0][1], first, "a NumPy, PyTorch or CuPy array")
