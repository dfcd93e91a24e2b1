"""Makes a PyTorch custom operator of an operation."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import _C
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.autograd.function import _SingleLevelFunction

from structjit._arrays import Framework
from structjit._schema import OPERATIONS, Arrays, Options, Parameter, Schema, is_kept
from structjit._torch.batching import BatchingRule
from structjit._torch.flop_counter import register_flops
from structjit._torch.gradients import Gradient
from structjit._torch.tangents import Call, NoTangentError
from structjit._torch.tensors import FAKE_TORCH, TORCH

_LIBRARY = torch.library.Library("structjit", "DEF")
_AUTOCAST_KEYS = {"cpu": _C.DispatchKey.AutocastCPU, "cuda": _C.DispatchKey.AutocastCUDA}
_TYPES = {
    "flag": "bool",
    "integer": "SymInt",
    "real": "float",
    "choice": "str",
    "integers": "SymInt[]",
}


def _signature(operation: Schema) -> str:
    """In PyTorch's notation. The defaults let an exported program outlive a new option."""

    def tensor(index: int, parameter: Parameter) -> str:
        alias = f"(a{index}!)" if parameter.role == "in_place" else ""
        # `prepare` may supply indices.
        is_required = parameter.is_required and (parameter.type == "tensor" or index == 0)
        return f"Tensor{alias}{'' if is_required else '?'} {parameter.name}"

    def option(parameter: Parameter) -> str:
        kind = _TYPES.get(parameter.type, parameter.type)
        optional = "?" if parameter.default is None else ""
        return f"{kind}{optional} {parameter.name}={parameter.default!r}"

    arguments = [tensor(index, parameter) for index, parameter in enumerate(operation.inputs)]
    if operation.options:
        arguments += ["*", *map(option, operation.options.values())]
    results = ", ".join(["Tensor"] * len(operation.outputs))
    return (
        f"({', '.join(arguments)}) -> {results if len(operation.outputs) == 1 else f'({results})'}"
    )


def mark_written(operation: Schema, inputs: Arrays) -> None:
    """So that autograd notices if it had saved one of them."""
    for index in operation.written:
        if inputs[index] is not None:
            torch.autograd.graph.increment_version(inputs[index])


def has_dtensor(inputs: Arrays) -> bool:
    """Naming the class would import torch.distributed."""
    return any(hasattr(tensor, "device_mesh") for tensor in inputs)


def on_shards(*arguments: Any) -> Any:
    from structjit._torch.sharding import call_on_shards

    return call_on_shards(*arguments)


def _without_none(results: Any, like: torch.Tensor) -> Any:
    """An operator cannot return None."""
    if not isinstance(results, tuple):
        return like.new_empty(0) if results is None else results
    return tuple(like.new_empty(0) if r is None else r for r in results) or None


class Operator:
    """Registers `torch.ops.structjit.NAME`, with its fake, its gradient and its autocast rule.

    A compiled or exported program calls the operator and none of our Python, so the operator itself
    must do all that an eager call does. `torch.library.custom_op` cannot: it drops the tangents of
    forward mode without a word, and its gradient fails under `torch.func`.
    """

    def __init__(self, operation: Schema, gradient: Gradient | None, compute: Call) -> None:
        self._operation = operation
        self._defaults = {name: option.default for name, option in operation.options.items()}
        name = operation.name
        self._gradient = gradient
        save = _save_layouts if gradient is None else gradient.save

        def backward(ctx: Any, *grads: Any) -> Arrays:
            if gradient is None:
                return self._missing_gradients(ctx.needs_input_grad, ctx.layouts, grads)
            try:
                return gradient.differentiate(ctx, *grads)
            except NoTangentError:
                return self._missing_gradients(
                    ctx.needs_input_grad, _layouts(ctx.saved_tensors), grads
                )

        _LIBRARY.define(name + _signature(operation), tags=[torch.Tag.pt2_compliant_tag])
        self._overload = getattr(torch.ops.structjit, name).default
        _LIBRARY.impl(name, _disable_dynamo(self._kernel(TORCH)), "CompositeExplicitAutograd")
        torch.library.register_fake(self._overload, self._kernel(FAKE_TORCH), lib=_LIBRARY)
        record = _disable_dynamo(lambda *inputs, **options: self._record(inputs, options))
        _LIBRARY.impl(name, record, "Autograd")
        register_flops(operation, _LIBRARY)
        if operation.batch is not None:
            rule = BatchingRule(operation, operation.batch, self._overload)
            torch.library.register_vmap(self._overload, rule, lib=_LIBRARY)
        if operation.autocast is not None:
            for device_type, key in _AUTOCAST_KEYS.items():
                _LIBRARY.impl(
                    name, self._autocast_kernel(device_type, operation.autocast), key.name
                )

        def forward_and_save(ctx: Any, options: Options, *inputs: Any) -> Any:
            if operation.written:
                self._refuse_history()
            results = compute(operation, inputs, options)
            # Most losses use only one result, and zeros for the others would cost kernels.
            ctx.set_materialize_grads(False)
            save(ctx, options, inputs, results)
            return results

        def dispatch_and_save(ctx: Any, options: Options, *inputs: Any) -> Any:
            # A Function turns both modes off, but the outer levels of torch.func still need them.
            nested = _C._are_functorch_transforms_active()
            with (
                torch.set_grad_enabled(nested),
                _set_fwd_grad_enabled(nested),
                _C._AutoDispatchBelowAutograd(),
            ):
                results = self._overload(*inputs, **options)
            ctx.set_materialize_grads(False)
            save(ctx, self._defaults | options, inputs, results)
            ctx.given_options = self._defaults | options
            ctx.save_for_forward(*inputs, *(results if isinstance(results, tuple) else (results,)))
            return results

        eager = _function(
            name, torch.autograd.Function, forward=forward_and_save, backward=backward
        )
        operation.apply_eagerly = super(torch.autograd.Function, eager).apply  # type: ignore[misc]
        # The dispatcher comes here once for each level of torch.func, as for a built-in operator.
        self._one_level = _function(
            name,
            _SingleLevelFunction,
            forward=dispatch_and_save,
            backward=backward,
            jvp=self._push_forward,
        )

    def _kernel(self, framework: Framework) -> Callable[..., Any]:
        def kernel(*inputs: Any, **options: Any) -> Any:
            # The dispatcher leaves out the options that have their default.
            results = self._operation.run(framework, inputs, self._defaults | options)
            return _without_none(results, inputs[0])

        return kernel

    def _record(self, inputs: Arrays, options: Options) -> Any:
        if has_dtensor(inputs):
            return self._on_shards(inputs, options)
        if self._operation.written:
            if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs):
                self._refuse_history()
            mark_written(self._operation, inputs)
        with enable_single_level_autograd_function():
            return self._one_level.apply(options, *inputs)

    def _on_shards(self, inputs: Arrays, given: Options) -> Any:
        operation, options = self._operation, self._defaults | given

        def call(local: Arrays) -> Any:
            results = self._overload(*local, **given)
            return operation.wanted(results, options) if isinstance(results, tuple) else results

        return _without_none(on_shards(call, operation, inputs, options), inputs[0])

    def _autocast_kernel(self, device_type: str, rule: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*inputs: Any, **options: Any) -> Any:
            with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_AUTOCAST_KEYS[device_type])):
                if inputs[0].device.type == device_type:
                    inputs = rule(torch.get_autocast_dtype(device_type), *inputs)
                return self._overload(*inputs, **options)

        return kernel

    def _push_forward(self, ctx: Any, _: None, *tangents: Any) -> Any:
        if self._gradient is None or self._gradient.tangent is None:
            raise NotImplementedError(f"{self._operation.name} has no forward-mode derivative")
        # A Function turns forward mode off here, but the outer levels of torch.func still need it.
        with _set_fwd_grad_enabled(True):
            saved: list[Any] = [
                t if t is None else unpack_dual(t, level=0).primal for t in ctx.saved_tensors
            ]
            inputs, results = tuple(saved[: len(tangents)]), saved[len(tangents) :]
            found = self._gradient.tangent(ctx.given_options, inputs, tangents)
            found = found if isinstance(found, tuple) else (found,)
            filled = tuple(
                torch.zeros_like(result) if own is None and not is_kept(output) else own
                for output, result, own in zip(self._operation.outputs, results, found, strict=True)
            )
        return filled if len(filled) > 1 else filled[0]

    def _missing_gradients(
        self, needed: Sequence[bool], layouts: Sequence[Any], grads: Arrays
    ) -> Arrays:
        """They raise when they are computed. The compiler traces them even if nothing will ask."""
        causes = [grad for grad in grads if grad is not None]
        return tuple(
            torch.ops.structjit.missing_gradient(causes, *layout, self._operation.name)
            if is_needed and causes
            else None
            for is_needed, layout in zip(needed, layouts, strict=True)
        )

    def _refuse_history(self) -> NoReturn:
        raise NotImplementedError(
            f"{self._operation.name} writes in place and has no gradient: detach its inputs"
        )


class _RefusesGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, result: torch.Tensor, name: str) -> torch.Tensor:
        ctx.call_name = name
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError(f"{ctx.call_name} has no gradient: detach its input")


def without_gradient(name: str, source: torch.Tensor, result: torch.Tensor) -> Any:
    """`result`, made from `source` outside autograd. A backward pass through it raises."""
    if not source.requires_grad:
        return result
    return _RefusesGradient.apply(source, result, name)  # type: ignore[no-untyped-call]


def _function(name: str, base: type, **methods: Callable[..., Any]) -> Any:
    return type(name, (base,), {method: staticmethod(body) for method, body in methods.items()})


def _layouts(inputs: Arrays) -> list[Any]:
    return [None, *(None if t is None else (t.shape, t.dtype) for t in inputs)]


def _save_layouts(ctx: Any, options: Options, inputs: Arrays, results: Any) -> None:
    ctx.layouts = _layouts(inputs)


def _refuse_gradient(causes: Any, shape: Any, dtype: torch.dtype, name: str) -> NoReturn:
    operation = next(own for own in OPERATIONS if own.name == name)
    if operation.forward.backward is None and operation.differentiate is None:
        raise NotImplementedError(f"{name} has no gradient: detach its inputs")
    raise NotImplementedError(f"{name} has no gradient here: there are first derivatives only")


_LIBRARY.define(
    "missing_gradient(Tensor[] causes, SymInt[] shape, ScalarType dtype, str name) -> Tensor"
)
_LIBRARY.impl("missing_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "structjit::missing_gradient",
    lambda causes, shape, dtype, name: causes[0].new_empty(shape, dtype=dtype),
    lib=_LIBRARY,
)
