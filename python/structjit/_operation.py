"""Sends each call of an operation to its arrays' framework."""

from typing import Any

import numpy as np

from structjit._arrays import wrong_kind
from structjit._imports import imported
from structjit._numpy import NUMPY
from structjit._schema import SHORTCUTS, Schema

_NUMPY_TYPES = (np.ndarray, np.generic)


class Operation(Schema):
    def call(self, *inputs: Any, **options: Any) -> Any:
        """Runs in the first input's framework. Optional inputs at the end may be left out."""
        if missing := len(self.inputs) - len(inputs):
            inputs += (None,) * missing
        first = inputs[0]
        torch = imported("torch")
        if torch is not None and isinstance(first, torch.Tensor):
            import structjit._torch

            return structjit._torch.call(self, inputs, options)
        if call := SHORTCUTS.get(type(first)):
            return call(self, inputs, options)
        if isinstance(first, _NUMPY_TYPES):
            return self.run(NUMPY, inputs, options)
        cupy = imported("cupy")
        if cupy is not None and isinstance(first, cupy.ndarray):
            import structjit._cupy

            return structjit._cupy.call(self, inputs, options)
        raise wrong_kind(self.inputs[0].name, first, "a NumPy, PyTorch or CuPy array")
