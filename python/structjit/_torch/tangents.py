"""Forward mode and higher derivatives, which both follow from an operation's tangent.

With T(a, t) the tangent of an operation at inputs a, its backward pass is B(g, a) = T(a, .)^H g. So
the derivatives of B are made of T, of B itself, and of the first derivatives of T.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import _C
from torch._functorch.eager_transforms import enable_inplace_requires_grad
from torch.utils._pytree import tree_leaves

from structjit._arrays import Array
from structjit._schema import Arrays, Linear, Options, Schema

Call = Callable[[Schema, Arrays, Options], Any]


class NoTangentError(NotImplementedError):
    """An input has a tangent that the operation cannot carry on."""


def total(terms: Iterable[Array]) -> Array:
    """None counts as 0, and is the sum of nothing."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _vjp(function: Callable[..., Any], *primals: Array) -> Any:
    """`torch.func.vjp`, which cannot start while a transform is carrying out an operator."""
    if not _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.FuncTorchDynamicLayerFrontMode):
        return torch.func.vjp(function, *primals)
    # There, autograd itself works on that transform's level, and the outer levels look on.
    with torch.enable_grad(), enable_inplace_requires_grad(True):
        leaves = [primal.view_as(primal).requires_grad_() for primal in primals]
        results = function(*leaves)

    def pull(cotangents: Any) -> Arrays:
        pairs = zip(tree_leaves(results), tree_leaves(cotangents), strict=True)
        moved = [(result, cotangent) for result, cotangent in pairs if result.requires_grad]
        if not moved:
            return tuple(torch.zeros_like(leaf) for leaf in leaves)
        outputs, grads = zip(*moved, strict=True)
        return torch.autograd.grad(
            outputs, leaves, grads, create_graph=True, materialize_grads=True
        )

    return results, pull


def pulled_back(function: Callable[..., Any], inputs: Arrays, places: Sequence[int]) -> Any:
    """As `torch.func.vjp`, for the inputs at `places` alone. The others get None."""
    if not places:
        return function(*inputs), lambda cotangents: [None] * len(inputs)

    def spread(others: Sequence[Array], own: Sequence[Array]) -> list[Array]:
        by_place = dict(zip(places, own, strict=True))
        return [by_place.get(place, other) for place, other in enumerate(others)]

    result, pull = _vjp(lambda *own: function(*spread(inputs, own)), *(inputs[p] for p in places))
    return result, lambda cotangents: spread([None] * len(inputs), pull(cotangents))


class Tangent:
    """Takes the options, the inputs and their tangents, of which at least one is not None."""

    def __init__(self, operation: Schema, linear: Linear, call: Call) -> None:
        self._operation, self._linear, self._call = operation, linear, call
        places = {parameter.name: place for place, parameter in enumerate(operation.inputs)}
        self._factors = [[places[name] for name in names.split()] for names in linear.factors]
        self._rules = [
            ([places[name] for name in names.split()], rule) for names, rule in linear.rules.items()
        ]
        self._bias = places.get(linear.bias or "")
        groups = *self._factors, *(group for group, _ in self._rules)
        self._known = {self._bias, *(place for group in groups for place in group)}

    def __call__(self, options: Options, inputs: Arrays, tangents: Arrays) -> Any:
        operation = self._operation
        for place, tangent in enumerate(tangents):
            if tangent is not None and place not in self._known:
                name = operation.inputs[place].name
                raise NoTangentError(f"{operation.name} has no forward-mode derivative in {name}")
        if self._linear.activation and (split := self._linear.activation(options)):
            plain, activate = split
            # Its Jacobian is diagonal, and so its own transpose.
            pull = _vjp(activate, self._call(operation, inputs, plain))[1]
            return pull(self(plain, inputs, tangents))[0]

        def moves(group: Sequence[int]) -> bool:
            return any(tangents[place] is not None for place in group)

        def replaced(place: int) -> Array:
            is_needed = tangents[place] is None and operation.inputs[place].is_required
            return torch.zeros_like(inputs[place]) if is_needed else tangents[place]

        unbiased = tuple(None if place == self._bias else own for place, own in enumerate(inputs))
        terms = [rule(options, unbiased, tangents) for group, rule in self._rules if moves(group)]
        # The bias's tangent rides on one product, which broadcasts it as the bias was.
        bias = None if self._bias is None else tangents[self._bias]
        groups = [group for group in self._factors if moves(group)]
        for group in groups or (self._factors[:1] if bias is not None else ()):
            own = [
                replaced(p) if p in group else bias if p == self._bias else given
                for p, given in enumerate(unbiased)
            ]
            terms.append(self._call(operation, tuple(own), options))
            bias = None
        return total(terms)


class SecondOrder:
    """The derivatives of a backward pass of one result, which reads no result but a kept one.

    Args:
        saved: The place among the operation's tensors of each that the backward pass takes.
        given: Likewise for each whose gradient it gives.
    """

    def __init__(
        self, forward: Schema, tangent: Tangent, saved: Sequence[int], given: Sequence[int]
    ) -> None:
        self._forward, self._tangent, self._saved, self._given = forward, tangent, saved, given

    def differentiate(
        self, needed: Sequence[bool], options: Options, cotangents: Arrays, inputs: Arrays
    ) -> Arrays:
        grad, *saved = inputs
        places = [place for place, is_needed in enumerate(needed[1:]) if is_needed]
        of_grad, pull = pulled_back(
            self._along(options, self._given, cotangents), tuple(saved), places
        )
        return of_grad, *pull(grad)

    def tangent(
        self,
        backward: Callable[[Arrays], Arrays],
        options: Options,
        inputs: Arrays,
        tangents: Arrays,
    ) -> Arrays:
        (grad, *saved), (of_grad, *of_saved) = inputs, tangents
        first = (None,) * len(self._given) if of_grad is None else backward((of_grad, *saved))
        if all(tangent is None for tangent in of_saved):
            return first
        # A Hessian is symmetric.
        tensors = *self._forward.inputs, *self._forward.outputs
        names = [tensors[own].name for own in self._saved]
        places = [place for place, name in enumerate(names) if options.get(f"with_grad_{name}")]
        pull = pulled_back(
            self._along(options, self._saved, tuple(of_saved)), tuple(saved), places
        )[1]
        second = dict(zip(self._saved, pull(grad), strict=True))
        return tuple(
            total((term, second.get(own))) for own, term in zip(self._given, first, strict=True)
        )

    def _along(
        self, options: Options, places: Sequence[int], tangents: Arrays
    ) -> Callable[..., Array]:
        """The tangent as a function of the saved inputs."""

        def spread(own_places: Sequence[int], tensors: Arrays) -> Arrays:
            by_place = dict(zip(own_places, tensors, strict=True))
            return tuple(by_place.get(place) for place in range(len(self._forward.inputs)))

        own = {name: value for name, value in options.items() if name in self._forward.options}
        return lambda *saved: self._tangent(
            own, spread(self._saved, saved), spread(places, tangents)
        )


class Recomputed:
    """The same for a backward pass that has a form in differentiable calls."""

    def __init__(self, composite: Callable[..., Arrays]) -> None:
        self._composite = composite

    def differentiate(
        self, needed: Sequence[bool], options: Options, cotangents: Arrays, inputs: Arrays
    ) -> Arrays:
        def used(*tensors: Array) -> Arrays:
            results = self._composite(options, *tensors)
            return tuple(r for r, own in zip(results, cotangents, strict=True) if own is not None)

        places = [place for place, is_needed in enumerate(needed) if is_needed]
        pull = pulled_back(used, inputs, places)[1]
        return tuple(pull(tuple(own for own in cotangents if own is not None)))

    def tangent(
        self,
        backward: Callable[[Arrays], Arrays],
        options: Options,
        inputs: Arrays,
        tangents: Arrays,
    ) -> Arrays:
        # Forward mode cannot nest here, but a gradient is linear in its cotangents.
        results = backward(inputs)
        moving = [tangent is not None for tangent in tangents]

        def gradients(*cotangents: Array) -> Arrays:
            return tuple(
                g for g in self.differentiate(moving, options, cotangents, inputs) if g is not None
            )

        places = [place for place, result in enumerate(results) if result is not None]
        zeros = tuple(None if result is None else torch.zeros_like(result) for result in results)
        pull = pulled_back(gradients, zeros, places)[1]
        return tuple(pull(tuple(tangent for tangent in tangents if tangent is not None)))
