"""Small calls and layers. What is listed here gets every test that PyTorch users rely on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import structjit
from min_gru import MinGRU


@dataclass
class Sample:
    function: Callable
    #: The shapes of the function's tensors, given a size that must not be compiled in.
    shapes: Callable[[int], list[tuple[int, ...]]]

    def tensors(self, device, dtype=torch.float32, size=5):
        return [
            (0.7 * torch.rand(shape, dtype=dtype, device=device)).requires_grad_()
            for shape in self.shapes(size)
        ]

    def __call__(self, *tensors):
        results = self.function(*tensors)
        return results if isinstance(results, tuple) else (results,)


def scan_with_state(x, c, initial):
    return structjit.linear_recurrence(
        x, -c, axis=1, reverse=True, initial=initial, log_coefficients=True, return_final=True
    )


SAMPLES = {
    "scan": Sample(structjit.linear_recurrence, lambda size: [(3, size), (3, size)]),
    "scan with state": Sample(scan_with_state, lambda size: [(2, size, 4), (4,), (4,)]),
}

#: Each makes a layer that takes a tensor of LAYER_INPUT.
LAYERS = {"minGRU": partial(MinGRU, 16)}
LAYER_INPUT = (4, 12, 16)
