"""A user's function as the library takes it: C++ text and its captures."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from structjit._arrays import Array, wrong_kind
from structjit._numpy import NUMPY
from structjit._places import is_instance, place_of, type_name
from structjit._promotion import as_type
from structjit._schema import MOST_CAPTURES, Arrays, Options

_REALS = ("float16", "bfloat16", "float32", "float64")
_READ_IN_PLACE = ("bool", "int32", "int64", *_REALS)
_WIDENED = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32"}
_WIDENED["uint32"] = "int64"


class UserFunction:
    """The body of a C++ function, for any argument that takes a Python function.

    The code reads each keyword argument by its name: an array as `table(h, i - j)`, and a number as
    it is. New values, or new extents, cost no compile.
    """

    def __init__(self, code: str, /, **captures: Any) -> None:
        if not isinstance(code, str):
            raise wrong_kind("code", code, "a str of C++")
        self.code, self.captures = code, captures

    def __repr__(self) -> str:
        return f"<UserFunction {self.code!r} of {', '.join(self.captures) or 'no captures'}>"


#: In public signatures.
Function: TypeAlias = Callable[..., Any] | UserFunction


class Bound(NamedTuple):
    """The names are those of the tensors, the integers and the reals, in that order."""

    code: str
    names: str
    tensors: Arrays
    integers: tuple[int, ...]
    reals: tuple[float, ...]

    def inputs(self) -> Arrays:
        """For an operation's inputs NAME_0 and on."""
        return self.tensors + (None,) * (MOST_CAPTURES - len(self.tensors))

    def options(self, name: str) -> Options:
        return {
            # Inductor copies arguments into comments, which a line break would end.
            name: "\x1f".join(self.code.splitlines()),
            f"{name}_names": self.names,
            f"{name}_integers": self.integers,
            f"{name}_reals": self.reals,
        }

    def with_tensors(self, tensors: Arrays) -> "Bound":
        return Bound(self.code, self.names, tensors, self.integers, self.reals)


NO_INPUTS: Arrays = (None,) * MOST_CAPTURES


def bind_text(what: str, function: UserFunction) -> Bound:
    tensors, integers, reals = {}, {}, {}
    for name, value in function.captures.items():
        if isinstance(value, (numbers.Integral, np.bool_)):
            integers[name] = value if isinstance(value, int) else int(value)
        elif isinstance(value, numbers.Real):
            reals[name] = float(value)
        else:
            tensors[name] = readable(f"{what}'s capture {name}", value)
    return checked(
        what,
        Bound(
            function.code,
            " ".join([*tensors, *integers, *reals]),
            tuple(tensors.values()),
            tuple(integers.values()),
            tuple(reals.values()),
        ),
    )


def checked(what: str, bound: Bound) -> Bound:
    if len(bound.tensors) > MOST_CAPTURES:
        raise ValueError(
            f"{what} captures {len(bound.tensors)} tensors, but the most is {MOST_CAPTURES}"
        )
    return bound


def readable(name: str, array: Array) -> Array:
    """The array, or a copy in a type and a layout that kernels read."""
    place = place_of(array, name)
    held = type_name(array.dtype)
    if place.framework == "torch" and (array.is_sparse or array.is_nested):
        raise TypeError(f"{name} is sparse or nested, but must be a dense tensor")
    if held not in _READ_IN_PLACE and held not in _WIDENED:
        raise TypeError(f"{name} holds {held}, but must hold reals, integers or bool")
    if place.framework == "numpy" and held in _REALS:
        return NUMPY.admit(name, array, array)
    own = as_type(array, _WIDENED.get(held, held))
    if place.framework != "torch" and any(stride % own.itemsize for stride in own.strides):
        own = own.copy()
    if own is not array and is_instance(own, "cupy", "ndarray"):
        from structjit._cupy import CUPY

        CUPY.retain_in_graph(own)
    return own


def beside(what: str, bound: Bound, first: Array) -> Bound:
    """Checks that the captured tensors are where the call's `first` array is."""
    needed = place_of(first, "the first argument")
    for tensor in bound.tensors:
        place = place_of(tensor)
        if place.framework != needed.framework:
            raise wrong_kind(f"a capture of {what}", tensor, "of the first argument's kind")
        if place != needed:
            raise ValueError(
                f"{what} captures a tensor of shape {list(tensor.shape)} on {place}, but the first"
                f" argument is on {needed}"
            )
    return bound
