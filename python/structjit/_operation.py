"""Sends each call of an operation to its arrays' framework."""

from typing import Any

import numpy as np

from structjit._arrays import wrong_kind
from structjit._imports import imported
from structjit._numpy import NUMPY
from structjit._schema import SHORTCUTS, Schema

_NUMPY_TYPES = (np.ndarray, np.generic)


def _look_up(operation: Schema, /, *inputs: Any, **options: Any) -> Any:
    inputs += (None,) * (len(operation.inputs) - len(inputs))
    first = inputs[0]
    torch = imported("torch")
    if torch is not None and isinstance(first, torch.Tensor):
        import structjit._torch

        return structjit._torch.call(operation, inputs, options)
    if isinstance(first, _NUMPY_TYPES):
        return operation.run(NUMPY, inputs, options)
    cupy = imported("cupy")
    if cupy is not None and isinstance(first, cupy.ndarray):
        import structjit._cupy

        return structjit._cupy.call(operation, inputs, options)
    raise wrong_kind(operation.inputs[0].name, first, "a NumPy, PyTorch or CuPy array")


class Operation(Schema):
    def call(self, /, *inputs: Any, **options: Any) -> Any:
        """Runs in the first input's framework. Optional inputs at the end may be left out."""
        shortcut = SHORTCUTS.get(type(inputs[0]))
        if shortcut is None:
            return _look_up(self, *inputs, **options)
        if missing := len(self.inputs) - len(inputs):
            inputs += (None,) * missing
        return shortcut(self, inputs, options)


# PyTorch's compiler traces this instead, or it would compile again whenever SHORTCUTS grew.
vars(Operation.call)["_torchdynamo_inline"] = _look_up
SHORTCUTS[np.ndarray] = lambda operation, inputs, options: operation.run(NUMPY, inputs, options)
