"""Small calls and layers. What is listed here gets every test that PyTorch users rely on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import structjit
from min_gru import MinGRU
from structjit import nn


@dataclass
class Sample:
    function: Callable
    #: The shapes of the function's tensors, given a size that must not be compiled in.
    shapes: Callable[[int], list[tuple[int, ...]]]
    has_second_derivative: bool = False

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


def butterfly_with_bias(twiddle, x, bias):
    return structjit.butterfly_multiply(twiddle, x, False, 5, bias=bias)


SAMPLES = {
    "scan": Sample(structjit.linear_recurrence, lambda size: [(3, size), (3, size)]),
    "scan with state": Sample(scan_with_state, lambda size: [(2, size, 4), (4,), (4,)]),
    "butterfly": Sample(
        butterfly_with_bias, lambda size: [(2, 1, 3, 4, 2, 2), (size, 1, 6), (2, 5)]
    ),
    "hadamard": Sample(
        partial(structjit.hadamard_transform, normalize=True),
        lambda size: [(size, 8)],
        has_second_derivative=True,
    ),
    "diag_mult": Sample(
        partial(structjit.diag_mult, shift_subdiag=2, shift_v=-1), lambda size: [(size,), (3, size)]
    ),
}

#: Each makes a layer that takes a tensor of LAYER_INPUT.
LAYERS = {
    "minGRU": partial(MinGRU, 16),
    "Butterfly": partial(nn.Butterfly, 16, 16),
    "ButterflyBmm": partial(nn.ButterflyBmm, 16, 16, 12),
    "ButterflyBase4": lambda: torch.nn.Sequential(nn.Butterfly(16, 32), nn.ButterflyBase4(32, 16)),
}
LAYER_INPUT = (4, 12, 16)
