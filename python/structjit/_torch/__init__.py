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
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

from structjit import _native
from structjit._arrays import borrow_stream
from structjit._places import type_name
from structjit._schema import OPERATIONS, SHORTCUTS, Arrays, Options, Schema
from structjit._torch.gradients import Gradient
from structjit._torch.operators import Operator, has_dtensor, mark_written, on_shards
from structjit._torch.tensors import DTYPES, TORCH, check_storage

_OPERATORS: dict[str, Operator] = {}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def register(operation: Schema) -> None:
    gradient = Gradient.of(operation, call)
    _OPERATORS[operation.name] = Operator(operation, gradient, _EAGER.compute)
    if gradient is not None and gradient.backward is not None:
        backward = gradient.backward
        _OPERATORS[backward.name] = Operator(backward, gradient.of_backward, _EAGER.compute)


def call(operation: Schema, inputs: Arrays, options: Options) -> Any:
    """Runs an operation on tensors, by the shortest way that loses nothing."""
    if is_compiling():
        return _dispatch(operation, inputs, options)
    return _EAGER.call(operation, inputs, options)


def is_traced() -> bool:
    """Whether operators are being compiled, transformed or recorded, and not only run."""
    return bool(
        is_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
    )


def is_training(weight: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether plain autograd will want this weight's gradient. An exported program may never."""
    return (
        weight.requires_grad
        and torch.is_grad_enabled()
        and not (_are_functorch_transforms_active() or is_exporting())
        and not has_dtensor((weight, *others))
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


def _compute_in_python(operation: Schema, inputs: Arrays, options: Options) -> Any:
    with _RecordFunctionFast(f"structjit::{operation.name}", inputs):
        return operation.compute(TORCH, inputs, options)


def _needs_dispatcher(operation: Schema, inputs: Arrays) -> bool:
    """The other kinds of tensor cannot be misread, only refused, so they are looked for late."""
    given = [(index, name) for index, name, _ in operation.arrays if inputs[index] is not None]
    return inputs[0].is_meta or not all(
        _has_plain_memory(inputs[index]) and _has_its_type(operation, index, name, inputs[index])
        for index, name in given
    )


def _has_its_type(operation: Schema, index: int, name: str, tensor: torch.Tensor) -> bool:
    """A call on these must not run twice: checkpointing stops one early by raising."""
    return (
        tensor.dtype in DTYPES
        or operation.inputs[index].type == "capture"
        or type_name(tensor.dtype) == operation.also_holds.get(name)
    )


def _has_plain_memory(tensor: torch.Tensor) -> bool:
    return (
        (tensor.is_cuda or tensor.is_cpu)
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


_EAGER = _native.Eager(
    framework=TORCH,
    plain_types=_PLAIN_TYPES,
    # Transforms, modes and tracers expect to see every operator.
    watchers=(
        _are_functorch_transforms_active,
        _len_torch_dispatch_stack,
        _is_tracing,
        _is_torch_function_mode_enabled,
    ),
    forward_ad=forward_ad,
    profiler=torch.autograd.profiler,
    is_autocast_enabled=_is_any_autocast_enabled,
    is_grad_enabled=torch.is_grad_enabled,
    is_deterministic=torch._C._get_deterministic_algorithms,
    num_threads=torch.get_num_threads,
    # A build for the CPU alone has neither.
    current_gpu=getattr(torch._C, "_cuda_getDevice", None),
    current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", None),
    borrow_stream=borrow_stream,
    check_storage=check_storage,
    autocast=_autocast,
    dispatch=_dispatch,
    needs_dispatcher=_needs_dispatcher,
    # Under the profiler, and for a GPU that is not the current one.
    compute_in_python=_compute_in_python,
    mark_written=mark_written,
)
for _operation in list(OPERATIONS):
    register(_operation)
SHORTCUTS.update(dict.fromkeys(_PLAIN_TYPES, _EAGER.call))
