"""Copies of a class's methods that find other functions under some of their module's names.

transformers' layers call their kernels by global name, from helpers and through decorators.
Changing those globals would change every model, so the copies get a module of their own.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

#: Takes the copy of the stock function, and returns what to call in its place.
Replacement = Callable[[Any], Any]

_NUMBERS = itertools.count()


def _content(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def _function_of(value: Any) -> FunctionType | None:
    """The package `kernels` makes a function into a module, whose `forward` holds it."""
    held = [value]
    if isinstance(value, nn.Module):
        held = [_content(cell) for cell in type(value).forward.__closure__ or ()]
    return next((own for own in held if isinstance(own, FunctionType)), None)


def _wrapped(function: FunctionType, seen: set[FunctionType]) -> Iterator[FunctionType]:
    """It, and those that its decorators hold."""
    if function not in seen:
        seen.add(function)
        yield function
        for content in map(_content, function.__closure__ or ()):
            if isinstance(content, FunctionType):
                yield from _wrapped(content, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def globals_reached(cls: type) -> set[str]:
    """The names in its module that the class's own methods use, directly or through helpers."""
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return _reached([own for name, own in vars(cls).items() if name != "__init__"], namespace)


def _reached(pending: list[Any], namespace: dict[str, Any]) -> set[str]:
    names: set[str] = set()
    seen: set[FunctionType] = set()
    while pending:
        if (outer := _function_of(pending.pop())) is None:
            continue
        for function in _wrapped(outer, seen):
            if function.__globals__ is namespace:
                found = set(_names_in(function.__code__)) & namespace.keys()
                names |= found
                pending += [namespace[name] for name in found]
    return names


def rebound_methods(cls: type, replacements: Mapping[str, Replacement]) -> dict[str, Any]:
    stock = vars(sys.modules[cls.__module__])
    # PyTorch's compiler finds a function's globals by importing their `__name__`.
    module = ModuleType(f"{__name__}_{next(_NUMBERS)}")
    namespace = vars(module)
    namespace |= {name: own for name, own in stock.items() if name not in namespace}
    sys.modules[module.__name__] = module

    def is_stock(function: Any) -> bool:
        return isinstance(function, FunctionType) and any(
            own.__globals__ is stock for own in _wrapped(function, set())
        )

    def copied(function: FunctionType) -> FunctionType:
        cells = [
            CellType(copied(cell.cell_contents)) if is_stock(_content(cell)) else cell
            for cell in function.__closure__ or ()
        ]
        copy = FunctionType(
            function.__code__.replace(),  # The compiler caches by code object.
            namespace if function.__globals__ is stock else function.__globals__,
            function.__name__,
            function.__defaults__,
            tuple(cells),
        )
        copy.__kwdefaults__, copy.__doc__ = function.__kwdefaults__, function.__doc__
        vars(copy).update(vars(function))
        return copy

    for name in globals_reached(cls):
        function = _function_of(stock[name])
        if function is not None and _reached([function], stock) & replacements.keys():
            namespace[name] = copied(function)
        if name in replacements:
            namespace[name] = replacements[name](namespace[name])
    methods = vars(cls).items()
    return {name: copied(own) for name, own in methods if name != "__init__" and is_stock(own)}
