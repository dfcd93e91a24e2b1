"""Makes the two halves of a `torch.autograd.Function` from an operation's schema."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from structjit._arrays import Framework
from structjit._schema import (
    Arrays,
    Options,
    Parameter,
    Schema,
    is_kept,
    number_of_capture,
    parameters_of,
)
from structjit._torch.tangents import Call, Recomputed, SecondOrder, Tangent


def _as_tuple(results: Any) -> Arrays:
    return results if isinstance(results, tuple) else (results,)


class Gradient:
    """The Function takes the options, and then the inputs. This one saves all of those."""

    #: The operation that gives the gradients, if it is one of its own, and its own derivatives.
    backward: Schema | None = None
    of_backward: "Gradient | None" = None

    def __init__(self, operation: Schema, call: Call) -> None:
        self._operation, self._call = operation, call
        #: Forward mode, which takes the options, the inputs and their tangents.
        self.tangent: Callable[[Options, Arrays, Arrays], Any] | None = (
            None if operation.linear is None else Tangent(operation, operation.linear, call)
        )

    @staticmethod
    def of(operation: Schema, call: Call) -> "Gradient | None":
        if operation.differentiate is not None:
            return Gradient(operation, call)
        if operation.recomputing is not None:
            return _WithKept(operation, operation.recomputing, call)
        has_backward = any(parameter.has_gradient for parameter in operation.inputs)
        return _LibraryGradient(operation, call) if has_backward else None

    def save(self, ctx: Any, options: Options, inputs: Arrays, results: Any) -> None:
        ctx.options = options
        ctx.save_for_backward(*inputs)

    def differentiate(self, ctx: Any, *grads: Any) -> Arrays:
        assert self._operation.differentiate is not None
        needed = ctx.needs_input_grad[1:]
        if grads[0] is None:
            return (None,) * (1 + len(needed))
        return None, *self._operation.differentiate(needed, ctx.options, *grads, *ctx.saved_tensors)


class _OfBackward(Gradient):
    def __init__(self, backward: Schema, call: Call, rules: SecondOrder | Recomputed) -> None:
        super().__init__(backward, call)
        self._rules = rules
        self.tangent = self._tangent

    def differentiate(self, ctx: Any, *grads: Any) -> Arrays:
        needed, cotangents = ctx.needs_input_grad[1:], self._operation.wanted(grads, ctx.options)
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (1 + len(needed))
        return None, *self._rules.differentiate(needed, ctx.options, cotangents, ctx.saved_tensors)

    def _tangent(self, options: Options, inputs: Arrays, tangents: Arrays) -> Arrays:
        def backward(own: Arrays) -> Arrays:
            return _as_tuple(self._call(self._operation, own, options))

        return self._rules.tangent(backward, options, inputs, tangents)


class _Plan(NamedTuple):
    """What follows from which inputs need a gradient."""

    #: The position of each tensor to save, or -1 to save None.
    saved: list[int]
    flags: Options
    described: list[tuple[int, str, str]]
    refused: list[str]


class _LibraryGradient(Gradient):
    """`NAME_backward` takes the results' gradients, and then the tensors that it reads."""

    backward: Schema

    def __init__(self, forward: Schema, call: Call) -> None:
        super().__init__(forward, call)
        name = f"{forward.library_name}_backward"
        theirs = {own.name: own for own in parameters_of(name, forward.functions)}
        tensors = [*forward.inputs, *forward.outputs]
        positions = {parameter.name: index for index, parameter in enumerate(tensors)}
        #: Each saved tensor's position, and those of the inputs that need it, unless all do.
        self._saved = [
            (index, None if p.needed_for == "*" else [positions[n] for n in p.needed_for.split()])
            for index, p in enumerate(tensors)
            if p.needed_for
        ]
        #: The position and the name of each input whose gradient the library gives.
        self._given = [(i, p.name) for i, p in enumerate(forward.inputs) if p.has_gradient]
        self._flags = [
            (index, f"with_grad_{name}")
            for index, name in self._given
            if not theirs[f"grad_{name}"].is_required and tensors[index].type != "capture"
        ]
        self._bits = [
            (index, 1 << number_of_capture(name))
            for index, name in self._given
            if tensors[index].type == "capture"
        ]
        self._refused = [i for i, p in enumerate(forward.inputs) if not p.has_gradient]
        #: Those of which only the shape and the type are kept.
        self._described = [
            (index, f"{name}_shape", f"{name}_dtype")
            for index, name in self._given
            if not tensors[index].needed_for and forward.gradients is None
        ]

        names = [f"grad_{p.name}" for p in forward.outputs if not is_kept(p)]
        names += [tensors[index].name for index, _ in self._saved]
        self._places = {name: place for place, name in enumerate(names)}
        names += [f"grad_{name}" for _, name in self._given]
        options = [p for p in theirs.values() if p.role == "option"]
        #: The options that the backward pass does not take. They name an activation.
        self._forward_only = (
            forward.options.keys() - theirs.keys() - {p.name for p in forward.extras}
        )
        #: For each gradient: its flag, and the place of a tensor like it or the options that say.
        self._layouts = [
            (f"with_grad_{name}", self._places.get(name), f"{name}_shape", f"{name}_dtype")
            for _, name in self._given
        ]
        self._optional_results = [f"with_{p.name}" for p in forward.outputs if not p.is_required]
        self._plans: dict[tuple[bool, ...], _Plan] = {}
        extras = [own for own in forward.extras if own.name not in theirs]
        for _, shape, dtype in self._described:
            extras += [Parameter(shape, "integers"), Parameter(dtype, "ScalarType")]
        self.backward = Schema(
            name,
            forward.gradients or self._allocate,
            extras=extras,
            prepare=forward.prepare,
            batch=forward.batch,
            forward=forward,
            functions=forward.functions,
            recomputing=forward.recomputing and forward.recomputing.backward,
            parameters=[*(theirs[name] for name in names if name in theirs), *options],
        )
        if forward.linear is not None and forward.linear.backward is not None:
            self.of_backward = _OfBackward(self.backward, call, Recomputed(forward.linear.backward))
        elif isinstance(self.tangent, Tangent):
            self.of_backward = self._second_order(self.tangent)

    def _second_order(self, tangent: Tangent) -> Gradient:
        saved, given = [place for place, _ in self._saved], [place for place, _ in self._given]
        rules = SecondOrder(self._operation, tangent, saved, given)
        return _OfBackward(self.backward, self._call, rules)

    def _plan(self, needs_input_grad: tuple[bool, ...]) -> _Plan:
        needed = needs_input_grad[1:]
        flags: Options = {flag: needed[index] for index, flag in self._flags}
        if self._bits:
            flags["with_captures"] = sum(bit for index, bit in self._bits if needed[index])
        plan = self._plans[needs_input_grad] = _Plan(
            [
                i if users is None or any(needed[u] for u in users) else -1
                for i, users in self._saved
            ],
            flags,
            [described for described in self._described if needed[described[0]]],
            [self._operation.inputs[index].name for index in self._refused if needed[index]],
        )
        return plan

    def save(self, ctx: Any, options: Options, inputs: Arrays, results: Any) -> None:
        needed = ctx.needs_input_grad
        ctx.plan = plan = self._plans.get(needed) or self._plan(needed)
        if isinstance(results, tuple):
            ctx.first_result = results[0].shape, results[0].dtype
            ctx.has_all = all(map(options.get, self._optional_results))
            wanted = results if ctx.has_all else self._operation.wanted(results, options)
            tensors = *inputs, *wanted, None
        else:
            tensors = *inputs, results, None
        ctx.save_for_backward(*map(tensors.__getitem__, plan.saved))
        ctx.options = options = options | plan.flags
        for index, shape, dtype in plan.described:
            options[shape], options[dtype] = inputs[index].shape, inputs[index].dtype

    def differentiate(self, ctx: Any, *grads: Any) -> Arrays:
        for name in ctx.plan.refused:
            raise NotImplementedError(
                f"{self._operation.name} has no gradient for {name}: detach it"
            )
        needed, options, saved = ctx.needs_input_grad, ctx.options, ctx.saved_tensors
        gradients: list[Any] = [None] * len(needed)
        if grads[0] is None and all(grad is None for grad in grads):
            return tuple(gradients)
        if len(grads) > 1 and (grads[0] is None or not ctx.has_all):
            grads, saved = self._complete(ctx, list(grads), list(saved))
        if self._forward_only:
            grads, options = self._before_activation(grads, saved, options)
        results = self._call(self.backward, grads + saved, options)
        for (index, _), result in zip(self._given, _as_tuple(results), strict=True):
            gradients[1 + index] = result
        return tuple(gradients)

    def _before_activation(
        self, grads: Arrays, inputs: Arrays, options: Options
    ) -> tuple[Arrays, Options]:
        """A call has one if it could not tell that a gradient would be needed, as when exported."""
        linear = self._operation.linear
        assert linear is not None
        assert linear.activation is not None
        if split := linear.activation(self._forward_options(options)):
            plain, activate = split
            grads = torch.func.vjp(activate, self._call(self._operation, inputs, plain))[1](*grads)
        return grads, {
            name: value for name, value in options.items() if name not in self._forward_only
        }

    def _complete(self, ctx: Any, grads: list[Any], saved: list[Any]) -> tuple[Arrays, Arrays]:
        """Supplies what the backward pass of several results must have."""
        operation, count = self._operation, len(self._operation.inputs)
        if grads[0] is None:
            shape, dtype = ctx.first_result
            grads[0] = next(g for g in grads if g is not None).new_zeros(shape, dtype=dtype)
        for index, output in enumerate(operation.outputs):
            if operation.is_wanted(output, ctx.options):
                continue
            grads[index] = None
            if output.needed_for:
                # The forward pass could not tell that a gradient would be needed, as in torch.vmap.
                options = self._forward_options(ctx.options) | {f"with_{output.name}": True}
                again = self._call(operation, tuple(saved[:count]), options)
                saved[self._places[output.name] - len(grads)] = again[index]
        return tuple(grads), tuple(saved)

    def _allocate(self, framework: Framework, options: Options, *inputs: Tensor) -> Any:
        gradients: list[Any] = []
        for flag, place, shape, dtype in self._layouts:
            if not options.get(flag, True):
                gradients.append(None)
            elif place is not None:
                gradients.append(framework.empty(inputs[place], inputs[place].shape))
            else:
                gradients.append(framework.empty_of(options[dtype], inputs[0], options[shape]))
        return tuple(gradients) if len(gradients) > 1 else gradients[0]

    def _forward_options(self, options: Options) -> Options:
        return {name: value for name, value in options.items() if name in self._operation.options}


class _WithKept(_LibraryGradient):
    """Nothing is differentiated through the kept output, which both passes have last."""

    def __init__(self, forward: Schema, recomputing: Schema, call: Call) -> None:
        super().__init__(forward, call)
        assert recomputing.linear is not None
        tangent = Tangent(recomputing, recomputing.linear, call)
        self.tangent = lambda *arguments: (tangent(*arguments), None)
        self.of_backward = self._second_order(tangent)

    def save(self, ctx: Any, options: Options, inputs: Arrays, results: Any) -> None:
        ctx.mark_non_differentiable(results[-1])
        super().save(ctx, options, inputs, results)

    def differentiate(self, ctx: Any, *grads: Any) -> Arrays:
        return super().differentiate(ctx, *grads[:-1])
