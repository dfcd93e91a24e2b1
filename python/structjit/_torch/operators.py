"""Makes a PyTorch custom operator of an operation."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from structjit._arrays import Framework
from structjit._operation import Gradient, Operation
from structjit._torch.tensors import FAKE_TORCH, TORCH


class Operator:
    """Registers `torch.ops.structjit.NAME`, with its fake and its gradient."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        gradient = operation.gradient or Gradient(_save_nothing, self._refuse_gradient)
        self._custom_op = torch.library.custom_op(
            f"structjit::{operation.name}",
            lambda *arguments: self._run(TORCH, arguments),
            mutates_args=(),
            schema=operation.signature,
        )
        self._custom_op.register_fake(lambda *arguments: self._run(FAKE_TORCH, arguments))
        self._custom_op.register_autograd(gradient.backward, setup_context=gradient.setup_context)

        def forward_and_save(ctx: Any, *arguments: Any) -> Any:
            results = operation.compute(TORCH, *arguments)
            gradient.setup_context(ctx, arguments, results)
            return results

        #: For plain tensors. It goes round the dispatcher.
        self.eager = _function(operation.name, forward=forward_and_save, backward=gradient.backward)

        #: For `torch.func`, under which a custom operator's own gradient does not work, and for
        #: forward mode, whose tangents that would drop without a word.
        self.transformable = _function(
            operation.name,
            forward=self._check_and_dispatch,
            setup_context=gradient.setup_context,
            backward=gradient.backward,
            jvp=self._refuse_tangents,
        )

    def _run(self, framework: Framework, arguments: tuple[Any, ...]) -> Any:
        results = self._operation.run(framework, arguments)
        if not isinstance(results, tuple):
            return results
        # An operator cannot return None.
        return tuple(arguments[0].new_empty(0) if r is None else r for r in results)

    def _check_and_dispatch(self, *arguments: Any) -> Any:
        return self._custom_op(*self._operation.admit(TORCH, arguments))

    def _refuse_gradient(self, ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self._operation.name} has no gradient: structjit gives first derivatives only"
        )

    def _refuse_tangents(self, ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(f"{self._operation.name} has no forward-mode derivative")


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {method: staticmethod(body) for method, body in methods.items()}
    return type(name, (torch.autograd.Function,), members | {"generate_vmap_rule": True})


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass
