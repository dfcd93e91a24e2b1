"""An operation is written once, for any framework."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from structjit._arrays import Array, Framework


class Gradient(NamedTuple):
    """The two halves of a `torch.autograd.Function`."""

    setup_context: Callable[..., None]
    backward: Callable[..., Any]


def autocast_down(tensor: Array, dtype: Any) -> Array:
    """What autocast does to an operand of a matrix product."""
    return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype.itemsize <= 4 else tensor


#: Every operation that has been made. Each becomes a PyTorch operator.
OPERATIONS: list["Schema"] = []

#: The call for a type of array, where looking for it would be a large part of the time.
SHORTCUTS: dict[type, Callable[["Schema", tuple[Any, ...]], Any]] = {}


class Schema:
    """What every framework needs to know of an operation.

    Args:
        schema: The name, the arguments and the results, in PyTorch's notation. Arrays come first.
        compute: Allocates the results and launches the call. It reads no array's values, since it
            also works out shapes for `torch.compile`. A result in a tuple may be None, which
            PyTorch's dispatcher carries as an empty tensor.
        gradient: Without one, differentiating the operation is an error.
        autocast: Takes autocast's type and then the arguments, and returns the arguments to use.
        own_arrays: The names of index arrays that the package has made or checked itself. They are
            passed on as they are.
    """

    def __init__(
        self,
        schema: str,
        compute: Callable[..., Any],
        gradient: Gradient | None = None,
        autocast: Callable[..., tuple[Any, ...]] | None = None,
        own_arrays: tuple[str, ...] = (),
    ) -> None:
        self.name, parenthesis, rest = schema.partition("(")
        self.signature = parenthesis + rest
        self.compute = compute
        self.gradient = gradient
        self.autocast = autocast
        #: Each array argument's position and name, and whether it may be None.
        self.arrays = tuple(
            (index, match[2], match[1] == "?")
            for index, match in enumerate(re.finditer(r"Tensor(\??) (\w+)", rest))
            if match[2] not in own_arrays
        )
        OPERATIONS.append(self)

    def admit(self, framework: Framework, arguments: tuple[Any, ...]) -> list[Any]:
        admitted = list(arguments)
        for index, name, optional in self.arrays:
            if not optional or arguments[index] is not None:
                admitted[index] = framework.admit(name, arguments[index], arguments[0])
        return admitted

    def run(self, framework: Framework, arguments: tuple[Any, ...]) -> Any:
        return self.compute(framework, *self.admit(framework, arguments))
