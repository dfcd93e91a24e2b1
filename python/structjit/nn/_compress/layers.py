"""The kinds of layer that can replace a dense one, and their record in a model's config."""

import dataclasses
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from structjit._imports import imported
from structjit.nn._butterfly import Butterfly
from structjit.nn._monarch import MonarchLinear
from structjit.nn._sparse import SparseLinear

#: The options of each kind's constructor, with their defaults. Saved models hold these names.
OPTIONS: dict[str, dict[str, Any]] = {
    "sparse": {"density": 0.5, "tile": 32},
    "monarch": {"nblocks": 4},
    "butterfly": {"nblocks": 1},
}
VERSION = 1


@dataclasses.dataclass
class Structure:
    """With a dense layer's sizes, this fixes the shapes of its replacement's tensors."""

    kind: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in OPTIONS:
            raise ValueError(f"kind is {self.kind!r}, but must be one of {', '.join(OPTIONS)}")
        defaults = OPTIONS[self.kind]
        for name, value in self.options.items():
            if name not in defaults:
                raise TypeError(f"a {self.kind} layer takes {' and '.join(defaults)}, not {name}")
            if name == "density":
                valid, rule = isinstance(value, int | float) and 0 < value <= 1, "in (0, 1]"
            elif name == "tile":
                valid = isinstance(value, int) and value in (1, 16, 32, 64, 128)
                rule = "1, 16, 32, 64 or 128"
            else:
                valid, rule = isinstance(value, int) and 1 <= value <= 1024, "from 1 to 1024"
            if not valid or isinstance(value, bool):
                raise ValueError(f"{name} is {value!r}, but must be {rule}")
        self.options = defaults | self.options

    def build(self, like: Tensor, bias: bool) -> nn.Module:
        """A random layer with the shape, type and device of the [out, in] matrix `like`."""
        outputs, inputs = like.shape
        layer: nn.Module
        if self.kind == "butterfly":
            layer = Butterfly(inputs, outputs, bias, init="ortho", **self.options).to(like)
        else:
            make = SparseLinear if self.kind == "sparse" else MonarchLinear
            layer = make(inputs, outputs, bias, like.device, like.dtype, **self.options)
        vars(layer)["_structure"] = {"kind": self.kind} | self.options
        return layer


def is_dense(module: nn.Module) -> bool:
    utilities = imported("transformers.pytorch_utils")
    return isinstance(module, (nn.Linear, utilities.Conv1D) if utilities else nn.Linear)


def matrix_of(dense: Any) -> Tensor:
    """[out, in]. `Conv1D` stores the transpose."""
    weight: Tensor = dense.weight.detach()
    return weight if isinstance(dense, nn.Linear) else weight.T


def names_of(model: nn.Module) -> dict[nn.Module, list[str]]:
    """Each module, with all the names that it has."""
    names = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        names[module].append(name)
    return dict(names)


def replace(model: nn.Module, replacements: dict[nn.Module, nn.Module]) -> None:
    """Under every name, so that a shared layer stays shared."""
    for module, names in names_of(model).items():
        for name in names if module in replacements else ():
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, replacements[module])


def prefix_of(model: Any) -> str:
    """A base model shares its config with the model around it, so both use the outer names."""
    is_base = model.base_model is model and model.base_model_prefix
    return f"{model.base_model_prefix}." if is_base else ""


def _save_marker(layer: nn.Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    """A `weight` of the wrong shape stops a loader that would make up a random dense one."""
    state[f"{prefix}weight"] = torch.zeros(1)


def _drop_marker(layer: nn.Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    if getattr(state.get(f"{prefix}weight"), "shape", None) == (1,):
        del state[f"{prefix}weight"]


def describe(model: Any) -> None:
    """Records the compressed layers in `config.structjit`, which `save_pretrained` then writes.

    `compress` does this for the model that it is given. Call it on the whole model after
    compressing only a part, or if another model shares its config object.
    """
    modeling = imported("transformers.modeling_utils")
    if modeling is None or not isinstance(model, modeling.PreTrainedModel):
        for child in model.children():
            describe(child)
        return
    prefix, before = prefix_of(model), getattr(model.config, "structjit", {"layers": {}})
    layers = {
        name: entry for name, entry in before["layers"].items() if not name.startswith(prefix)
    }
    for name, module in model.named_modules():
        if "_structure" in vars(module):
            layers[prefix + name] = dict(module._structure)
            if _save_marker not in module._state_dict_hooks.values():
                module._register_state_dict_hook(_save_marker)
                module.register_load_state_dict_pre_hook(_drop_marker)
    if layers or before["layers"]:
        model.config.structjit = {"version": VERSION, "layers": layers}
