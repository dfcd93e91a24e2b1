"""Calls a Python function on stand-ins for its arguments, which write down what it does."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from structjit._arrays import Array, wrong_kind
from structjit._imports import imported
from structjit._user.function import Bound, UserFunction, bind_text
from structjit._user.operations import OPERATIONS, cast
from structjit._user.trace import POSITION_BITS, Term, Trace, is_array

#: The name and the kind of each argument.
Signature = Sequence[tuple[str, str]]

_REFLECTED = "add sub mul truediv div floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905


class Traced(Term):
    """A number that is known only inside the kernel. It acts as a tensor with no axes."""

    shape = ()
    ndim = 0

    def __init__(self, trace: Trace, term: Term, like: Array) -> None:
        super().__init__(term.text, term.kind, term.bits)
        self.trace, self.like = trace, like

    @property
    def dtype(self) -> Any:
        is_double = self.like is not None and self.like.dtype.itemsize == 8
        name = {"bool": "bool", "integer": "int32", "real": "float64" if is_double else "float32"}
        torch = imported("torch")
        if torch is not None and (self.like is None or isinstance(self.like, torch.Tensor)):
            return getattr(torch, name[self.kind])
        return np.dtype(name[self.kind])

    @property
    def device(self) -> Any:
        return None if self.like is None else self.like.device

    def apply(self, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if name == "getitem":
            return Indexed(arguments[0], [])[arguments[1]]
        if name[1:] in _REFLECTED and name[0] == "r":
            name, arguments = name[1:], (arguments[1], arguments[0])
        if name not in OPERATIONS:
            raise NotImplementedError(
                f"{self.trace.what} uses {name}, which structjit cannot trace; the manual's"
                " 'Extending' lists the operations that it can"
            )
        for operand in arguments:
            if isinstance(operand, Indexed):
                operand.refuse_use(self.trace.what)
        try:
            term = OPERATIONS[name](self.trace, *arguments, **options)
        except TypeError as error:
            if "emit()" not in str(error) and "<lambda>" not in str(error):
                raise
            raise TypeError(
                f"{self.trace.what} gives {name} {len(arguments)} operands and the keywords"
                f" {list(options)}, which structjit cannot trace"
            ) from None
        return Traced(self.trace, term, self.like)

    def where(self, condition: Any, other: Any) -> Any:
        return self.apply("where", (condition, self, other), {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments, **options: self.apply(name, (self, *arguments), options)

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, options = function.__name__.strip("_"), kwargs or {}
        own = _first_traced([*args, *options.values()])
        is_method = function is imported("torch").Tensor.where
        return own.apply(name, (args[1], args[0], *args[2:]) if is_method else args, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return self.apply(ufunc.__name__ if method == "__call__" else method, operands, options)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        return self.apply(function.__name__, args, kwargs)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self.trace.what} branches on a value that only the kernel knows, as if, while, and,"
            " or, not, min, max and a < b < c do; use where, &, |, ~, minimum and maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            f"{self.trace.what} needs a Python float, as the math module does, of a value that only"
            " the kernel knows; use PyTorch's or NumPy's function"
        )

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"{self.trace.what} needs a Python int, as range and a list's index do, of a value that"
            " only the kernel knows; index an array that is a variable or a tensor"
        )

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            f"{self.trace.what} indexes or builds a NumPy array in a way that cannot be traced;"
            " an array that it indexes must be a variable, and not an attribute or an item"
        )

    __hash__ = object.__hash__


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *others: self.apply(name, (self, *others), {})


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", *_REFLECTED):
    setattr(Traced, f"__{_name}__", _method(_name))
for _name in _REFLECTED:
    setattr(Traced, f"__r{_name}__", _method(f"r{_name}"))


def _first_traced(values: Sequence[Any]) -> Any:
    for value in values:
        if isinstance(value, Traced):
            return value
        found = _first_traced(value) if isinstance(value, (tuple, list)) else None
        if found is not None:
            return found
    return None


class Indexed:
    """An array, and indices for some of its axes."""

    def __init__(self, array: Array, indices: list[Any]) -> None:
        self.array, self.indices = array, indices

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[len(self.indices) :])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        indices = [*self.indices, *(index if isinstance(index, tuple) else (index,))]
        own = _first_traced(indices)
        if own is None:
            part = self.array[tuple(indices)]
            return Indexed(part, []) if part.ndim > 0 else part
        if len(indices) > self.array.ndim:
            raise IndexError(
                f"{own.trace.what} gives {len(indices)} indices to an array of shape"
                f" {list(self.array.shape)}"
            )
        if len(indices) < self.array.ndim:
            return Indexed(self.array, indices)
        return Traced(own.trace, own.trace.element(self.array, indices), own.like)

    def refuse_use(self, what: str) -> NoReturn:
        raise ValueError(
            f"{what} gives {len(self.indices)} indices to an array of shape"
            f" {list(self.array.shape)}, but needs one for each axis"
        )


def _with_indexable_arrays(value: Any, done: dict[int, Any]) -> Any:
    """NumPy and CuPy offer no hook for indexing, so a function gets Indexed in their place."""
    if id(value) in done:
        return done[id(value)]
    done[id(value)] = value
    if is_array(value):
        if value.ndim > 0 and not hasattr(value, "requires_grad"):
            done[id(value)] = Indexed(value, [])
    elif isinstance(value, functools.partial):
        own, *parts = [_with_indexable_arrays(part, done) for part in (value.func, *value.args)]
        keywords = {name: _with_indexable_arrays(v, done) for name, v in value.keywords.items()}
        done[id(value)] = functools.partial(own, *parts, **keywords)
    elif isinstance(value, types.FunctionType) and not _is_of_a_library(value):
        done[id(value)] = _rebound(value, lambda part: _with_indexable_arrays(part, done))
    return done[id(value)]


def _is_of_a_library(function: types.FunctionType) -> bool:
    """FlexAttention's `and_masks` and `or_masks` hold the user's own functions."""
    module = function.__module__ or ""
    return module.partition(".")[0] in ("torch", "numpy", "cupy") and "flex" not in module


def _rebound(function: types.FunctionType, change: Callable[[Any], Any]) -> Any:
    def changed_cell(cell: types.CellType) -> types.CellType:
        try:
            contents = cell.cell_contents
        except ValueError:  # A variable that has no value yet.
            return cell
        return cell if change(contents) is contents else types.CellType(change(contents))

    known = function.__globals__
    names = [name for name in function.__code__.co_names if name in known]
    changes = {
        name: change(known[name]) for name in names if change(known[name]) is not known[name]
    }
    copy = types.FunctionType(
        function.__code__,
        known | changes if changes else known,
        function.__name__,
        tuple(map(change, function.__defaults__ or ())),
        tuple(map(changed_cell, function.__closure__ or ())),
    )
    copy.__kwdefaults__ = {name: change(v) for name, v in (function.__kwdefaults__ or {}).items()}
    return copy


def run_traced(what: str, function: Any, signature: Signature, like: Array) -> tuple[Trace, Any]:
    """Returns what the function did and what it returned. `like` is the call's data, or None."""
    if not callable(function):
        raise wrong_kind(what, function, "a function or a structjit.UserFunction")
    torch = imported("torch")
    trace = Trace(what)
    arguments = [
        Traced(trace, Term(name, kind, POSITION_BITS if name in ("i", "j") else 31), like)
        for name, kind in signature
    ]
    if torch is not None and torch.compiler.is_compiling():
        from structjit._user.compiling import Overloads

        with Overloads(_first_traced):
            return trace, function(*arguments)
    if torch is None or not isinstance(like, torch.Tensor):
        function = _with_indexable_arrays(function, {})
    try:
        return trace, function(*arguments)
    except TypeError as error:
        # With no frame below this one, the call itself was refused.
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        names = ", ".join([name for name, _ in signature])
        raise TypeError(f"{what} must take ({names}), but {error}") from None


def result_term(trace: Trace, result: Any, kind: str) -> Term:
    if isinstance(result, Indexed):
        result.refuse_use(trace.what)
    if result is None:
        raise TypeError(f"{trace.what} returns None, but must return a value")
    term = trace.term_of(result)
    if kind == "bool" and term.kind == "real":
        raise TypeError(f"{trace.what} returns a real, but must return a boolean")
    if kind == "real" and term.kind == "bool":
        raise TypeError(f"{trace.what} returns a boolean, but must return a number")
    return cast(trace, term, "bool" if kind == "bool" else "float64")


def bind(what: str, function: Any, signature: Signature, kind: str, like: Array) -> Bound:
    """It traces on every call, so the function may read anything that changes between calls.

    Args:
        kind: That of the result: "real" or "bool".
    """
    if isinstance(function, UserFunction):
        return bind_text(what, function)
    trace, result = run_traced(what, function, signature, like)
    return trace.finish(result_term(trace, result, kind).text)
