"""Finds the dense layers whose replacement would change more than their matrix."""

import dis
import functools
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from structjit.nn._compress.layers import matrix_of

READ_ELSEWHERE = "another module reads its weight"

#: What a structured layer's `weight` still answers.
_INSPECTIONS = "dtype|device|shape|size|ndim|dim|numel|requires_grad|is_cuda"
#: PyTorch's encoder calls a structured layer in place of reading its weight.
_NOT_READERS = (nn.Module, nn.TransformerEncoder, nn.TransformerEncoderLayer)
_LIBRARY_CLASSES = ("torch.nn.modules.linear", "transformers.pytorch_utils")


def count_owners(model: nn.Module) -> Counter[int]:
    """By address, since a weight may be tied through a transpose or through `.data`."""
    return Counter(
        tensor.data_ptr()
        for module in model.modules()
        for tensor in itertools.chain(module.parameters(False), module.buffers(False))
        if type(tensor) in (nn.Parameter, torch.Tensor) and tensor.layout is torch.strided
    )


def obstacle(
    model: nn.Module, layer: Any, names: list[str], kind: str, owners: Counter[int]
) -> str | None:
    """Why the layer must stay dense, if it must."""
    if parametrize.is_parametrized(layer):
        return "it is parametrised"
    if _has_hooks(layer):
        return "it has hooks"
    if method := _own_method(layer):
        return f"it has its own {method}"
    state = dict(layer.named_parameters()) | dict(layer.named_buffers())
    if state.keys() - {"bias"} != {"weight"} or list(layer.children()):
        return "it holds more than a weight and a bias"
    if any(type(tensor) is not nn.Parameter or tensor.is_meta for tensor in state.values()):
        return "its weight is not a plain parameter with values"
    types = [torch.float32, torch.float16, torch.bfloat16] + [torch.float64] * (kind != "sparse")
    if layer.weight.dtype not in types:
        return f"a {kind} layer cannot hold {layer.weight.dtype}"
    if layer.weight.numel() == 0 or matrix_of(layer).shape[1] == 1:
        return "it is too small"
    if kind != "sparse" and not layer.weight.any():
        return "its weight is zero, and factors that are zero cannot train"
    if any(owners[tensor.data_ptr()] > 1 for tensor in state.values()):
        return "it is tied to another module"
    for path in (name.split(".") for name in names):
        for depth in range(len(path)):
            ancestor, rest = model.get_submodule(".".join(path[:depth])), path[depth:]
            if isinstance(ancestor, nn.parallel.DistributedDataParallel):
                return "DistributedDataParallel would not reduce new parameters; compress first"
            # transformers ties these again whenever it loads the model.
            ties = getattr(ancestor, "all_tied_weights_keys", {})
            if ".".join([*rest, "weight"]) in {*ties, *ties.values()}:
                return "it is tied to another module"
            attributes = [part for part in rest if not part.isdigit()]
            if attributes and any(attributes[-1] in _read_by(c) for c in type(ancestor).__mro__):
                return READ_ELSEWHERE
    return None


def _has_hooks(layer: nn.Module) -> bool:
    on_module = (hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))
    on_tensors = (p._backward_hooks or p._post_accumulate_grad_hooks for p in layer.parameters())
    return any(on_module) or any(on_tensors)


def _own_method(layer: nn.Module) -> str | None:
    classes = itertools.takewhile(
        lambda cls: cls.__module__ not in _LIBRARY_CLASSES, type(layer).__mro__
    )
    for owner in (layer, *classes):
        for name, value in vars(owner).items():
            is_method = inspect.isroutine(value) or isinstance(value, functools.partial)
            if is_method and name not in ("__init__", "reset_parameters", "extra_repr"):
                return name
    return None


@functools.cache
def _read_by(cls: type) -> set[str]:
    """Each NAME for which a method of the class uses the values of `NAME.weight`.

    The bytecode also shows the branches that no sample takes, such as those for training.
    """
    pattern = rf"(?<!isinstance )\b(\w+) weight\b(?! (?:{_INSPECTIONS})\b)"
    found: set[str] = set()
    for name, member in vars(cls).items() if cls not in _NOT_READERS else ():
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and not re.search("init|reset", name):
            code = getattr(inspect.unwrap(function), "__code__", function.__code__)
            found.update(re.findall(pattern, " ".join(_names_loaded(code))))
    return found


def _names_loaded(code: CodeType) -> Iterator[str]:
    """The attributes and globals in order, with a semicolon for each call."""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL"):
            yield step.argval
        elif step.opname.startswith("CALL"):
            yield ";"
        elif isinstance(step.argval, CodeType):
            yield from _names_loaded(step.argval)
