"""Makes the two halves of a `torch.autograd.Function` from an operation's schema."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from structjit._arrays import Array, Framework
from structjit._schema import Arrays, Options, Parameter, Schema, parameters_of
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
        needed, cotangents = ctx.needs_input_grad[1:], self._wanted(ctx.options, grads)
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (1 + len(needed))
        return None, *self._rules.differentiate(needed, ctx.options, cotangents, ctx.saved_tensors)

    def _tangent(self, options: Options, inputs: Arrays, tangents: Arrays) -> Arrays:
        def backward(own: Arrays) -> Arrays:
            return _as_tuple(self._call(self._operation, own, options))

        return self._rules.tangent(backward, options, inputs, tangents)

    def _wanted(self, options: Options, tensors: Arrays) -> Arrays:
        pairs = zip(self._operation.outputs, tensors, strict=True)
        return tuple(own if self._operation.is_wanted(p, options) else None for p, own in pairs)


class _LibraryGradient(Gradient):
    """`NAME_backward` takes the results' gradients, and then the tensors that it reads."""

    backward: Schema

    def __init__(self, forward: Schema, call: Call) -> None:
        super().__init__(forward, call)
        name = f"{forward.name}_backward"
        theirs = {parameter.name: parameter for parameter in parameters_of(name)}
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
            if not theirs[f"grad_{name}"].is_required
        ]
        bias = None if forward.linear is None else forward.linear.bias
        self._refused = [
            i for i, p in enumerate(forward.inputs) if not p.has_gradient and p.name != bias
        ]
        self._summed = None if f"grad_{bias}" in theirs else positions.get(bias or "")
        #: Those of which only the shape and the type are kept.
        self._described = [
            (index, f"{name}_shape", f"{name}_dtype")
            for index, name in self._given
            if not tensors[index].needed_for and forward.gradients is None
        ]

        names = [f"grad_{p.name}" for p in forward.outputs]
        names += [tensors[index].name for index, _ in self._saved]
        self._places = {name: place for place, name in enumerate(names)}
        names += [f"grad_{name}" for _, name in self._given]
        options = [p for p in theirs.values() if p.role == "option"]
        extras = list(forward.extras)
        for _, shape, dtype in self._described:
            extras += [Parameter(shape, "integers"), Parameter(dtype, "ScalarType")]
        self.backward = Schema(
            name,
            forward.gradients or self._allocate,
            extras=extras,
            batch=forward.batch,
            parameters=[*(theirs[name] for name in names), *options],
        )
        if forward.linear is not None and forward.linear.backward is not None:
            self.of_backward = _OfBackward(self.backward, call, Recomputed(forward.linear.backward))
        elif isinstance(self.tangent, Tangent):
            saved, given = [place for place, _ in self._saved], [place for place, _ in self._given]
            self.of_backward = _OfBackward(
                self.backward, call, SecondOrder(forward, self.tangent, saved, given)
            )

    def save(self, ctx: Any, options: Options, inputs: Arrays, results: Any) -> None:
        needed = ctx.needs_input_grad[1:]
        if isinstance(results, tuple):
            ctx.first_result = results[0].shape, results[0].dtype
            pairs = zip(self._operation.outputs, results, strict=True)
            tensors = (
                *inputs,
                *(r if self._operation.is_wanted(p, options) else None for p, r in pairs),
            )
        else:
            tensors = *inputs, results
        ctx.save_for_backward(
            *[
                tensors[index] if users is None or any(needed[user] for user in users) else None
                for index, users in self._saved
            ]
        )
        ctx.options = options = options.copy()
        for index, flag in self._flags:
            options[flag] = needed[index]
        for index, shape, dtype in self._described:
            if needed[index]:
                options[shape], options[dtype] = inputs[index].shape, inputs[index].dtype

    def differentiate(self, ctx: Any, *grads: Any) -> Arrays:
        operation, needed = self._operation, ctx.needs_input_grad[1:]
        for index in self._refused:
            if needed[index]:
                name = operation.inputs[index].name
                raise NotImplementedError(f"{operation.name} has no gradient for {name}: detach it")
        gradients: list[Any] = [None] * len(needed)
        saved = ctx.saved_tensors
        if grads[0] is None and all(grad is None for grad in grads):
            return None, *gradients
        if len(grads) > 1:
            grads, saved = self._complete(ctx, list(grads), list(saved))
        results = _as_tuple(self._call(self.backward, (*grads, *saved), ctx.options))
        for (index, _), result in zip(self._given, results, strict=True):
            gradients[index] = result
        if self._summed is not None and needed[self._summed]:
            gradients[self._summed] = grads[0].reshape(-1, grads[0].shape[-1]).sum(0)
        return None, *gradients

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
        def allocate(name: str) -> Array:
            if not options.get(f"with_grad_{name}", True):
                return None
            if name in self._places:
                like = inputs[self._places[name]]
                return framework.empty(like, like.shape)
            dtype = str(options[f"{name}_dtype"]).removeprefix("torch.")
            return framework.empty_of(dtype, inputs[0], options[f"{name}_shape"])

        gradients = tuple([allocate(name) for _, name in self._given])
        return gradients if len(gradients) > 1 else gradients[0]

    def _forward_options(self, options: Options) -> Options:
        return {name: value for name, value in options.items() if name in self._operation.options}
