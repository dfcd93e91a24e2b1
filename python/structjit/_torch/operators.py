"""Makes a PyTorch custom operator of an operation."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import _C
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

from structjit._arrays import Framework
from structjit._schema import Gradient, Schema
from structjit._torch.tensors import FAKE_TORCH, TORCH

_LIBRARY = torch.library.Library("structjit", "DEF")
_AUTOCAST_KEYS = {"cpu": _C.DispatchKey.AutocastCPU, "cuda": _C.DispatchKey.AutocastCUDA}


class Operator:
    """Registers `torch.ops.structjit.NAME`, with its fake, its gradient and its autocast rule.

    A compiled or exported program calls the operator and none of our Python, so the operator itself
    must do all that an eager call does. `torch.library.custom_op` cannot: it drops the tangents of
    forward mode without a word, and its gradient fails under `torch.func`.
    """

    def __init__(self, operation: Schema) -> None:
        self._operation = operation
        name = operation.name
        gradient = operation.gradient or Gradient(_save_layouts, self._missing_gradients)
        _LIBRARY.define(name + operation.signature, tags=[torch.Tag.pt2_compliant_tag])
        self._overload = getattr(torch.ops.structjit, name).default
        kernel = _disable_dynamo(lambda *arguments: self._run(TORCH, arguments))
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(
            self._overload, lambda *arguments: self._run(FAKE_TORCH, arguments), lib=_LIBRARY
        )
        _LIBRARY.impl(name, _disable_dynamo(lambda *given: self._record(given)), "Autograd")
        if operation.autocast is not None:
            for device_type, key in _AUTOCAST_KEYS.items():
                _LIBRARY.impl(
                    name, self._autocast_kernel(device_type, operation.autocast), key.name
                )

        def forward_and_save(ctx: Any, *arguments: Any) -> Any:
            results = operation.compute(TORCH, *arguments)
            gradient.setup_context(ctx, arguments, results)
            return results

        def dispatch_and_save(ctx: Any, *arguments: Any) -> Any:
            # A Function turns both modes off, but the outer levels of torch.func still need them.
            nested = _C._are_functorch_transforms_active()
            with (
                torch.set_grad_enabled(nested),
                _set_fwd_grad_enabled(nested),
                _C._AutoDispatchBelowAutograd(),
            ):
                results = self._overload(*arguments)
            gradient.setup_context(ctx, arguments, results)
            return results

        #: For plain tensors. It goes round the dispatcher.
        self.eager = _function(
            name, torch.autograd.Function, forward=forward_and_save, backward=gradient.backward
        )
        # The dispatcher comes here once for each level of torch.func, as for a built-in operator.
        self._one_level = _function(
            name,
            _SingleLevelFunction,
            forward=dispatch_and_save,
            backward=gradient.backward,
            jvp=self._refuse_tangents,
        )

    def _run(self, framework: Framework, arguments: tuple[Any, ...]) -> Any:
        results = self._operation.run(framework, arguments)
        if not isinstance(results, tuple):
            return results
        # An operator cannot return None.
        return tuple(arguments[0].new_empty(0) if r is None else r for r in results)

    def _record(self, arguments: tuple[Any, ...]) -> Any:
        with enable_single_level_autograd_function():
            return self._one_level.apply(*arguments)

    def _autocast_kernel(self, device_type: str, rule: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*arguments: Any) -> Any:
            with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_AUTOCAST_KEYS[device_type])):
                if arguments[0].device.type == device_type:
                    arguments = rule(torch.get_autocast_dtype(device_type), *arguments)
                return self._overload(*arguments)

        return kernel

    def _missing_gradients(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        """They raise when they are computed. The compiler traces them even if nothing will ask."""
        causes = [grad for grad in grads if grad is not None]
        return tuple(
            torch.ops.structjit.missing_gradient(causes, *layout, self._operation.name)
            if is_needed
            else None
            for is_needed, layout in zip(ctx.needs_input_grad, ctx.layouts, strict=True)
        )

    def _refuse_tangents(self, ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(f"{self._operation.name} has no forward-mode derivative")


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


def _save_layouts(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.layouts = [(t.shape, t.dtype) if isinstance(t, torch.Tensor) else None for t in inputs]


def _refuse_gradient(causes: Any, shape: Any, dtype: torch.dtype, name: str) -> NoReturn:
    raise NotImplementedError(f"{name} has no gradient: structjit gives first derivatives only")


_LIBRARY.define(
    "missing_gradient(Tensor[] causes, SymInt[] shape, ScalarType dtype, str name) -> Tensor"
)
_LIBRARY.impl("missing_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "structjit::missing_gradient",
    lambda causes, shape, dtype, name: causes[0].new_empty(shape, dtype=dtype),
    lib=_LIBRARY,
)
