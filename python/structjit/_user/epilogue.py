"""`epilogue(value, row, column)`, for any product."""

from collections.abc import Sequence
from typing import Any

from structjit._arrays import Array, Framework
from structjit._operation import Operation
from structjit._schema import MOST_CAPTURES, Arrays, Batch, Options, wants_capture
from structjit._user.function import Function, beside
from structjit._user.tracing import bind

_SIGNATURE = ("value", "real"), ("row", "integer"), ("column", "integer")


#: Examples would change the rows' numbers, so each has a call of its own.
_ONE_BY_ONE = Batch("")


def _gradients(framework: Framework, options: Options, grad: Array, *inputs: Array) -> Arrays:
    value, *captures = inputs
    return framework.empty_like(value) if options["with_grad_value"] else None, *[
        framework.empty_like(like) if wants_capture(options, number) else None
        for number, like in enumerate(captures)
    ]


APPLY_EPILOGUE = Operation(
    "apply_epilogue",
    lambda framework, options, value, *captures: framework.empty_like(value),
    gradients=_gradients,
    batch=_ONE_BY_ONE,
    flops=lambda options, tensors: float(tensors["value"].numel()),
    functions=True,
)


def _needs_gradient(first: Array, *others: Array | None) -> bool:
    if not hasattr(first, "requires_grad"):
        return False
    import torch

    needed = [getattr(tensor, "requires_grad", False) for tensor in (first, *others)]
    return torch.is_grad_enabled() and any(needed)


class WithEpilogue:
    """A product that also takes an epilogue.

    Args:
        plain: The product's operation.
        vector_is_column: Whether a result of one axis is a column, and not a row.
    """

    def __init__(self, plain: Operation, vector_is_column: bool = False) -> None:
        self._plain, self._vector_is_column = plain, vector_is_column
        extras = [own for own in plain.extras if not own.name.startswith("with_")]
        #: The captures follow the library's own inputs.
        self._first = len(plain.inputs) - sum(own.role == "input" for own in extras)
        self._fused = Operation(
            plain.name,
            lambda framework, options, *own: plain.results(
                framework, options, *self._split(own)[0]
            ),
            extras=extras,
            prepare=None if plain.prepare is None else self._prepare,
            autocast=self._autocast,
            batch=_ONE_BY_ONE,
            flops=plain.flops,
            differentiate=self._differentiate,
            functions=True,
        )

    def call(self, /, *inputs: Array, epilogue: Function, **options: Any) -> Any:
        """As the product's own, with all its inputs."""
        first = inputs[0]
        bound = beside("epilogue", bind("epilogue", epilogue, _SIGNATURE, "real", first), first)
        options = {**options, **bound.options("epilogue")}
        if _needs_gradient(*inputs, *bound.tensors):
            return self._in_two_steps(inputs, bound.inputs(), options)
        return self._fused.call(*self._join(inputs, bound.inputs()), **options)

    def _in_two_steps(self, inputs: Arrays, captures: Arrays, options: Options) -> Any:
        """Autograd saves the value between them, which costs less than another product."""
        own = {name: options[name] for name in APPLY_EPILOGUE.options}
        plain = {name: option for name, option in options.items() if name not in own}
        value = self._plain.call(*inputs, **plain)
        if self._vector_is_column and value.ndim == 1:
            return APPLY_EPILOGUE.call(value[:, None], *captures, **own)[:, 0]
        return APPLY_EPILOGUE.call(value, *captures, **own)

    def _split(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        end = self._first + MOST_CAPTURES
        return inputs[: self._first] + inputs[end:], inputs[self._first : end]

    def _join(self, inputs: Arrays, captures: Arrays) -> Arrays:
        return *inputs[: self._first], *captures, *inputs[self._first :]

    def _prepare(
        self, framework: Framework, options: Options, *inputs: Array
    ) -> tuple[Arrays, Options]:
        assert self._plain.prepare is not None
        own, captures = self._split(inputs)
        own, options = self._plain.prepare(framework, options, *own)
        return self._join(own, captures), options

    def _autocast(self, dtype: Any, *inputs: Array) -> Arrays:
        assert self._plain.autocast is not None
        own, captures = self._split(inputs)
        return self._join(self._plain.autocast(dtype, *own), captures)

    def _differentiate(
        self, needed: Sequence[bool], options: Options, grad: Array, *inputs: Array
    ) -> Arrays:
        """The call could not tell that a gradient would be needed, as in an exported program."""
        import torch

        places = [place for place, is_needed in enumerate(needed) if is_needed]

        def product(*tensors: Array) -> Any:
            given = dict(enumerate(inputs)) | dict(zip(places, tensors, strict=True))
            return self._in_two_steps(*self._split(tuple(given.values())), options)

        grads = torch.func.vjp(product, *[inputs[place] for place in places])[1](grad)
        found = dict(zip(places, grads, strict=True))
        return tuple(found.get(place) for place in range(len(inputs)))
