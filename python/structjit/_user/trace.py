"""Writes the C++ of a Python function, one line for each operation that it does."""

import math
import numbers
from typing import Any

import numpy as np

from structjit._arrays import Array
from structjit._imports import imported
from structjit._places import is_instance, type_name
from structjit._promotion import kind_of
from structjit._user.function import Bound, checked, readable

#: Of integers, and as many of reals. Any more are written into the text.
_MOST_NUMBERS = 16
_MOST_AXES = 4
#: Attention's lengths are at most 2^29.
POSITION_BITS = 29

#: In the order of promotion.
KINDS = ("bool", "integer", "real")


class Term:
    """A C++ expression with no side effect, and which of KINDS it is.

    An integer's magnitude is below 2^bits. Arithmetic is in 32 bits where that shows it to fit.
    """

    def __init__(self, text: str, kind: str, bits: int = 63) -> None:
        self.text, self.kind, self.bits = text, kind, 1 if kind == "bool" else bits


class Trace:
    """Numbers and arrays become captures, so that the text is the same for all their values."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.lines: list[str] = []
        #: The names that the text uses.
        self.read: list[str] = []
        self.tensors: list[tuple[Array, Array]] = []
        self.integers: list[int] = []
        self.reals: list[float] = []
        self.quotients: list[tuple[str, int, Term, Term]] = []

    def let(self, expression: str, kind: str, bits: int = 63) -> Term:
        name = f"v{len(self.lines)}"
        self.lines.append(f"[[maybe_unused]] const auto {name} = {expression};")
        return Term(name, kind, bits)

    def finish(self, result: str) -> Bound:
        names = [f"t{n}" for n in range(len(self.tensors))]
        names += [f"n{n}" for n in range(len(self.integers))]
        names += [f"x{n}" for n in range(len(self.reals))]
        code = "\n".join([*self.lines, f"return {result};"])
        tensors = tuple([own for _, own in self.tensors])
        bound = Bound(code, " ".join(names), tensors, tuple(self.integers), tuple(self.reals))
        return checked(self.what, bound)

    def term_of(self, value: Any) -> Term:
        """Takes a number or an array of one element too."""
        if isinstance(value, Term):
            self.read.append(value.text)
            return value
        if isinstance(value, (bool, np.bool_)):
            return Term("true" if value else "false", "bool")
        if isinstance(value, int) or type(value).__name__ == "SymInt":
            return self._integer(value)
        if isinstance(value, float) or type(value).__name__ == "SymFloat":
            return self._real(value)
        if is_array(value):
            return self._only_element(value)
        if isinstance(value, numbers.Real):
            if isinstance(value, numbers.Integral):
                return self._integer(int(value))
            return self._real(float(value))
        raise TypeError(
            f"{self.what} uses a {type(value).__name__} as a number, but can take only its own"
            " arguments, real numbers and elements of arrays"
        )

    def element(self, array: Array, indices: list[Any]) -> Term:
        if array.ndim > _MOST_AXES:
            raise ValueError(
                f"{self.what} reads an array of {array.ndim} axes, but the most is {_MOST_AXES}"
            )
        terms = [self.term_of(index) for index in indices]
        if any(term.kind != "integer" for term in terms):
            raise TypeError(f"{self.what} indexes an array with what is not an integer")
        for index, extent in zip(indices, array.shape, strict=True):
            if isinstance(index, int) and not -extent <= index < extent:
                raise IndexError(
                    f"{self.what} gives the index {index} to an array of shape {list(array.shape)}"
                )
        number = sum([n + 1 for n, (given, _) in enumerate(self.tensors) if given is array]) - 1
        if number < 0:
            number = len(self.tensors)
            self.tensors.append((array, readable(f"an array that {self.what} reads", array)))
        kind = "real" if kind_of(array.dtype) == "f" else "integer"
        kind = "bool" if type_name(array.dtype) == "bool" else kind
        read = f"t{number}({', '.join([term.text for term in terms])})"
        return self.let(read, kind, 8 * array.dtype.itemsize)

    def quotient(self, dividend: Term, divisor: int) -> tuple[Term, Term]:
        """The floor of it, and the divisor. `x // n` and `x % n` share them."""
        for text, known, quotient, term in self.quotients:
            if text == dividend.text and known == divisor:
                return quotient, term
        if divisor == 0:
            raise ZeroDivisionError(f"{self.what} divides an integer by 0")
        term = self.term_of(divisor)
        quotient = self.let(f"floor_div({dividend.text}, {term.text})", "integer", dividend.bits)
        self.quotients.append((dividend.text, divisor, quotient, term))
        return quotient, term

    def _integer(self, value: int) -> Term:
        if -(2**31) < value < 2**31 and len(self.integers) < _MOST_NUMBERS:
            self.integers.append(value)
            bits = POSITION_BITS if -(2**POSITION_BITS) < value < 2**POSITION_BITS else 31
            return Term(f"n{len(self.integers) - 1}", "integer", bits)
        if not -(2**63) < value < 2**63:
            raise OverflowError(f"{self.what} uses the integer {value}, which is past 64 bits")
        return Term(f"({int(value)})", "integer")

    def _real(self, value: float) -> Term:
        if len(self.reals) < _MOST_NUMBERS:
            self.reals.append(value)
            return Term(f"x{len(self.reals) - 1}", "real")
        if math.isfinite(value):
            return Term(f"Real({float(value)!r})", "real")
        name = "not_a_number()" if math.isnan(value) else "infinity()"
        return Term(f"Real({'-' if value < 0 else ''}{name})", "real")

    def _only_element(self, array: Array) -> Term:
        if math.prod(array.shape) != 1:
            raise ValueError(
                f"{self.what} uses a whole array of shape {list(array.shape)}, but works on one"
                " element at a time: give an index for each axis"
            )
        # PyTorch lets a tensor like torch.tensor(0.0) stand beside those of any device.
        if is_instance(array, "torch", "Tensor") and array.is_cpu and array.ndim == 0:
            import structjit._torch

            if not (array.requires_grad or structjit._torch.is_traced()):
                return self.term_of(array.item())
        return self.element(array, [Term("0", "integer")] * array.ndim)


def is_array(value: object) -> bool:
    torch = imported("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return True
    return isinstance(value, np.ndarray) or is_instance(value, "cupy", "ndarray")
