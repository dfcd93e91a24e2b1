"""PyTorch. Importing this registers every operation as `torch.ops.structjit.NAME`."""

from typing import Any

import torch
from torch import strided
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from structjit import _native
from structjit._schema import OPERATIONS, SHORTCUTS, Arrays, Options, Schema
from structjit._torch.gradients import Gradient
from structjit._torch.operators import Operator, has_dtensor, mark_written, on_shards
from structjit._torch.tensors import DTYPES, TORCH, check_storage

_OPERATORS: dict[str, Operator] = {}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_admit = _native.Admission(_PLAIN_TYPES, check_storage).admit


def register(operation: Schema) -> None:
    gradient = Gradient.of(operation, call)
    _OPERATORS[operation.name] = Operator(operation, gradient)
    if gradient is not None and gradient.backward is not None:
        _OPERATORS[gradient.backward.name] = Operator(gradient.backward, gradient.of_backward)


def call(operation: Schema, inputs: Arrays, options: Options) -> Any:
    """Runs an operation on tensors, by the shortest way that loses nothing."""
    # Transforms, modes and tracers expect to see every operator.
    if is_traced() or forward_ad._current_level >= 0 or _is_torch_function_mode_enabled():
        return _dispatch(operation, inputs, options)
    if _is_any_autocast_enabled():
        inputs = _autocast(operation, inputs)

    requires_grad = _admit(inputs, operation.arrays)
    if requires_grad is None:
        return _dispatch(operation, inputs, options)
    try:
        if requires_grad and torch.is_grad_enabled():
            return _OPERATORS[operation.name].apply_eagerly(options, *inputs)
        results = TORCH.compute(operation, inputs, options)
    except Exception:
        # The other kinds of tensor cannot be misread, only refused, so they are looked for late.
        tensors = (inputs[index] for index, _, _ in operation.arrays)
        plain = all(tensor is None or _has_plain_memory(tensor) for tensor in tensors)
        if plain and not inputs[0].is_meta:
            raise
    else:
        if operation.written:
            mark_written(operation, inputs)
        return results
    return _dispatch(operation, inputs, options)


def is_traced() -> bool:
    """Whether operators are being compiled, transformed or recorded, and not only run."""
    return bool(
        is_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
    )


def _dispatch(operation: Schema, inputs: Arrays, options: Options) -> Any:
    """This takes many times as long as all the rest of a small call."""
    # The operator takes DTensors too, but not in inference mode.
    if not is_compiling() and has_dtensor(inputs):
        return on_shards(lambda own: call(operation, own, options), operation, inputs, options)
    # The operator spells an option's default, which None may stand for in a call.
    given = {name: value for name, value in options.items() if value is not None}
    results = getattr(torch.ops.structjit, operation.name)(*operation.admit(TORCH, inputs), **given)
    if len(operation.outputs) == 1:
        return results if operation.is_wanted(operation.outputs[0], options) else None
    return operation.wanted(results or (), options)


def _autocast(operation: Schema, inputs: Arrays) -> Arrays:
    device_type = "cuda" if inputs[0].is_cuda else "cpu"
    if operation.autocast is None or not torch.is_autocast_enabled(device_type):
        return inputs
    return operation.autocast(
        torch.get_autocast_dtype(device_type), *operation.admit(TORCH, inputs)
    )


def _has_plain_memory(tensor: torch.Tensor) -> bool:
    return (
        tensor.dtype in DTYPES
        and (tensor.is_cuda or tensor.is_cpu)
        and tensor.layout is strided
        and not (tensor.is_nested or tensor._is_zerotensor())
        and _has_storage(tensor)
    )


def carries_derivative(tensor: torch.Tensor) -> bool:
    """Whether autograd or torch.func follows it, so that taking its value would cut the chain."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if is_compiling():
        return _are_functorch_transforms_active() or forward_ad._current_level >= 0
    return (
        torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


for _operation in list(OPERATIONS):
    register(_operation)
SHORTCUTS.update(dict.fromkeys(_PLAIN_TYPES, call))
