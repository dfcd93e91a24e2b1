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

from structjit._schema import OPERATIONS, Schema
from structjit._torch.operators import Operator
from structjit._torch.tensors import DTYPES, TORCH, check_storage

_OPERATORS = {operation.name: Operator(operation) for operation in OPERATIONS}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def call(operation: Schema, arguments: tuple[Any, ...]) -> Any:
    """Runs an operation on tensors, by the shortest way that loses nothing."""
    # Transforms, modes and tracers expect to see every operator.
    if is_traced() or forward_ad._current_level >= 0 or _is_torch_function_mode_enabled():
        return _dispatch(operation, arguments)
    if _is_any_autocast_enabled():
        arguments = _autocast(operation, arguments)

    requires_grad = False
    for index, name, optional in operation.arrays:
        tensor = arguments[index]
        if tensor is None and optional:
            continue
        if type(tensor) not in _PLAIN_TYPES or tensor.is_neg() or tensor.is_conj():
            return _dispatch(operation, arguments)
        requires_grad |= tensor.requires_grad
        # The library refuses a freed tensor's null pointer, but cannot tell one with an offset.
        if tensor.storage_offset():
            check_storage(name, tensor)
    try:
        if requires_grad and torch.is_grad_enabled():
            return _OPERATORS[operation.name].eager.apply(*arguments)
        return operation.compute(TORCH, *arguments)
    except Exception:
        # The other kinds of tensor cannot be misread, only refused, so they are looked for late.
        tensors = (arguments[index] for index, _, _ in operation.arrays)
        plain = all(tensor is None or _has_plain_memory(tensor) for tensor in tensors)
        if plain and not arguments[0].is_meta:
            raise
    return _dispatch(operation, arguments)


def is_traced() -> bool:
    """Whether operators are being compiled, transformed or recorded, and not only run."""
    return bool(
        is_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
    )


def _dispatch(operation: Schema, arguments: tuple[Any, ...]) -> Any:
    """This takes many times as long as all the rest of a small call."""
    return getattr(torch.ops.structjit, operation.name)(*operation.admit(TORCH, arguments))


def _autocast(operation: Schema, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    device_type = "cuda" if arguments[0].is_cuda else "cpu"
    if operation.autocast is None or not torch.is_autocast_enabled(device_type):
        return arguments
    dtype = torch.get_autocast_dtype(device_type)
    return operation.autocast(dtype, *operation.admit(TORCH, arguments))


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
