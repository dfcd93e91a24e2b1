"""A user's own kernel."""

import numbers as abstract_numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from structjit._arrays import Array, wrong_kind
from structjit._operation import Operation
from structjit._places import namespace_of, place_of, type_name
from structjit._promotion import integer, number
from structjit._schema import MOST_CAPTURES, Arrays, Options, Parameter
from structjit._user.function import Bound, readable

_DECLARATION = re.compile(r"(\w+)\s+(\w+)\s*\[([\w\s,]*)\]")
_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class _Tensor(NamedTuple):
    """What it takes to pass a tensor, or to allocate it. The library checks its declaration."""

    type: str
    name: str
    axes: tuple[str, ...]


def _declared(declarations: str) -> list[_Tensor]:
    return [
        _Tensor(kind, name, tuple(axes.replace(",", " ").split()))
        for kind, name, axes in _DECLARATION.findall(declarations)
    ]


class Kernel:
    """C++ of your own that is specialised, tuned, cached, recorded and bundled as ours is.

    A call takes the inputs and then the tensors in place, by position or by name. Numbers, and
    extents that no such tensor has, are given by name. It returns the output, or a tuple of them.
    There is no gradient: call it from a `torch.autograd.Function` for that.

    Args:
        name: An identifier, which profilers and the compiler's messages show.
        code: What each `thread` of each `block` runs. On the CPU a block has one thread.
        inputs: Dense tensors, with named extents: "T x[rows, n], int32 order[n] < n". T is any
            real type. Tuning draws integers below their bound.
        outputs: Those that a call allocates, and does not clear.
        in_place: Those that are read and written, or written in part.
        numbers: Given at run time: "real gain = 1, integer seed = 0, size k".
        candidates: Values for the compile-time parameters. The first serves untuned calls.
        grid: A formula for the number of blocks: "rows * ceil_div(n, TILE)".
        threads: A formula of the parameters alone, for the threads in a GPU's block.
        helpers: Functions and types for the code to use.
        reference: Plain code for each `item`. Tuning checks the candidates against it, or else
            against the first of them.
        reference_items: A formula. By default there is one for each element of the first output.
    """

    def __init__(
        self,
        name: str,
        code: str,
        *,
        inputs: str = "",
        outputs: str = "",
        in_place: str = "",
        numbers: str = "",
        candidates: Sequence[Mapping[str, int]] = (),
        grid: str | int,
        threads: str | int = 128,
        helpers: str = "",
        reference: str = "",
        reference_items: str | int = "",
    ) -> None:
        lines: list[tuple[str, Any]] = [("name", name), ("inputs", inputs), ("outputs", outputs)]
        lines += [("in_place", in_place), ("numbers", numbers)]
        sections = [("helpers", helpers), ("code", code), ("reference", reference)]
        for key, text in lines + sections:
            if not isinstance(text, str):
                raise wrong_kind(key, text, "a str")
        for candidate in candidates:
            if not isinstance(candidate, Mapping):
                raise wrong_kind("a candidate", candidate, "a dict of integers")
            values = [f"{key}={int(integer(key, value))}" for key, value in candidate.items()]
            lines.append(("candidate", " ".join(values)))
        lines += [("grid", grid), ("threads", threads), ("reference_items", reference_items)]
        parts = [f"{key}: {value}".replace("\n", " ") for key, value in lines if value != ""]

        self.name = name
        #: The definition as the C API takes it, and as a workload stores it.
        self.text = "\n".join(parts + [f"--- {key}\n{text}" for key, text in sections if text])
        self._inputs, self._in_place = _declared(inputs), _declared(in_place)
        self._outputs = _declared(outputs)
        written = len(self._outputs) + len(self._in_place)
        if len(self._inputs) > MOST_CAPTURES or not 1 <= written <= MOST_CAPTURES:
            raise ValueError(
                f"{name} must read at most {MOST_CAPTURES} tensors and write 1 to {MOST_CAPTURES},"
                " each declared like 'T x[rows, 4]'"
            )
        if not self._inputs and not self._in_place:
            raise ValueError(f"{name} needs an input or a tensor in place, to tell the device")

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        taken = self._inputs + self._in_place
        if len(arrays) > len(taken):
            raise TypeError(f"{self.name} takes {len(taken)} arrays, but is given {len(arrays)}")
        for tensor in taken[len(arrays) :]:
            if tensor.name not in named:
                raise TypeError(f"{self.name} needs {tensor.name}")
            arrays += (named.pop(tensor.name),)
        arrays = self._admitted(arrays)
        integers, reals = _sorted_numbers(named)
        results = self._allocate(arrays, integers)

        count = len(self._inputs)
        own = (" ".join([*integers, *reals]), (), (*integers.values(),), (*reals.values(),))
        inputs = _as_list(self._inputs, arrays[:count])
        outputs = _as_list(self._outputs + self._in_place, results + arrays[count:])
        _KERNEL.call(
            *outputs.inputs(),
            *inputs.inputs(),
            **Bound(self.text, *own).options("definition"),
            **inputs.options("inputs"),
            **outputs.options("outputs"),
        )
        return results[0] if len(results) == 1 else results or None

    def _admitted(self, arrays: Arrays) -> Arrays:
        admitted = []
        for index, tensor in enumerate(self._inputs + self._in_place):
            array = arrays[index]
            place, needed = place_of(array, tensor.name), place_of(arrays[0])
            if place != needed:
                raise ValueError(
                    f"{tensor.name} is {place.framework}'s on {place}, but the first array is"
                    f" {needed.framework}'s on {needed}"
                )
            if getattr(array, "requires_grad", False) and namespace_of(array).is_grad_enabled():
                raise NotImplementedError(f"{self.name} has no gradient: detach {tensor.name}")
            admitted.append(readable(tensor.name, array))
            if index >= len(self._inputs) and not _is_writable(array, admitted[-1]):
                raise ValueError(f"{tensor.name} cannot be written where it lies; pass a copy")
        return tuple(admitted)

    def _allocate(self, arrays: Arrays, integers: Options) -> Arrays:
        extents, types = dict(integers), dict(_TYPES)
        for tensor, array in zip(self._inputs + self._in_place, arrays, strict=True):
            if array.ndim != len(tensor.axes):
                raise ValueError(
                    f"{tensor.name} has shape {list(array.shape)}, but is declared"
                    f" [{', '.join(tensor.axes)}]"
                )
            extents = dict(zip(tensor.axes, array.shape, strict=True)) | extents
            if tensor.type == "T" and "T" not in types:
                types["T"] = type_name(array.dtype)
        results = []
        for tensor in self._outputs:
            for axis in tensor.axes:
                if not axis.isdigit() and axis not in extents:
                    raise TypeError(f"{self.name} needs the integer {axis}, to make {tensor.name}")
            kind = types.get(tensor.type, tensor.type)
            if kind not in (*_TYPES.values(), "int32", "int64"):
                raise TypeError(f"{self.name} cannot make {tensor.name}, whose type is {kind}")
            shape = [int(axis) if axis.isdigit() else extents[axis] for axis in tensor.axes]
            results.append(_empty(arrays[0], shape, kind))
        return tuple(results)


def _is_writable(array: Array, admitted: Array) -> bool:
    namespace = namespace_of(array)
    if namespace.__name__ != "numpy":
        return admitted is array
    is_shared = array.size == 0 or namespace.may_share_memory(array, admitted)
    return bool(array.flags.writeable and is_shared)


def _sorted_numbers(named: Options) -> tuple[Options, Options]:
    integers, reals = {}, {}
    for name, value in named.items():
        if isinstance(value, abstract_numbers.Integral) or type(value).__name__ == "SymInt":
            integers[name] = integer(name, value)
        elif isinstance(value, abstract_numbers.Real) or type(value).__name__ == "SymFloat":
            reals[name] = number(name, value)
        else:
            raise wrong_kind(name, value, "a number, or else the name of an array not yet given")
    return integers, reals


def _empty(like: Array, shape: Sequence[int], kind: str) -> Array:
    namespace = namespace_of(like)
    if namespace.__name__ == "torch":
        return like.new_empty(shape, dtype=getattr(namespace, kind))
    if kind == "bfloat16":
        raise TypeError("only PyTorch has bfloat16")
    if namespace.__name__ == "numpy":
        return namespace.empty(shape, kind)
    with like.device:
        return namespace.empty(shape, kind)


def _as_list(declared: Sequence[_Tensor], arrays: Arrays) -> Bound:
    return Bound("", " ".join([tensor.name for tensor in declared]), arrays, (), ())


def _parameters() -> list[Parameter]:
    """To PyTorch every result is written in place, so one operator serves all kernels."""
    kinds = {"": "str", "_names": "str", "_integers": "SymInt[]", "_reals": "float[]"}
    return [
        Parameter(f"{name}_{position}", "capture", role=role)
        for name, role in (("outputs", "in_place"), ("inputs", "input"))
        for position in range(MOST_CAPTURES)
    ] + [
        Parameter(name + suffix, kind)
        for name in ("definition", "inputs", "outputs")
        for suffix, kind in kinds.items()
    ]


_KERNEL = Operation("kernel", lambda framework, options, *inputs: (), parameters=_parameters())
