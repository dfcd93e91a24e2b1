"""What the tests that run every sample share."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support import assert_accurate


def loss(results):
    return sum(result.square().sum() for result in results)


def results_and_gradients(function, tensors):
    results = function(*tensors)
    return (*results, *torch.autograd.grad(loss(results), tensors))


def assert_same(results, expected):
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == reference.dtype
        assert_accurate(result, reference)


class Recorder(TorchDispatchMode):
    """Lists the (operator, arguments, options) of ours that are dispatched."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "structjit":
            self.calls.append((operator, args, kwargs))
        return operator(*args, **kwargs or {})


def operator_calls(sample, tensors):
    with Recorder() as recorder:
        results_and_gradients(sample, tensors)
    return recorder.calls


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def exported(function, tensors):
    return torch.export.export(Model(function), tuple(tensors), strict=False).module()
