"""Models of Hugging Face's transformers on structjit's kernels, or with its layers.

Importing this registers `attn_implementation="structjit"`.
"""

import os
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoConfig, PreTrainedModel

from structjit._attention import hugging_face
from structjit._transformers.model import apply
from structjit.nn._compress.layers import (
    OPTIONS,
    VERSION,
    Structure,
    describe,
    is_dense,
    matrix_of,
    prefix_of,
    replace,
)

__all__ = ["apply", "describe", "from_pretrained"]

AttentionInterface.register("structjit", hugging_face.attend)
AttentionMaskInterface.register("structjit", hugging_face.make_mask)

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
#: A parameter that only each kind of layer has.
_STRUCTURED_KEYS = (".values", ".w1", ".twiddle")


def from_pretrained(auto_class: Any, path: str | os.PathLike[str], **options: Any) -> Any:
    """Loads a model that `structjit.nn.compress` changed and `save_pretrained` wrote.

    Args:
        auto_class: Such as `AutoModelForCausalLM`, or a model's own class.
        path: A folder, or a name on the Hub. Only safetensors files are read.
        options: For the class's own `from_pretrained`, such as `dtype`.

    Raises:
        ValueError: If the description in config.json is damaged, or does not fit the model or the
            weights.
    """
    fixed = {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if refused := sorted(options.keys() & fixed):
        raise TypeError(f"from_pretrained does not take {', '.join(refused)}")
    stock = _model_class(auto_class, path, options)
    left_out: list[str] = []

    def construct(model: Any, *arguments: Any, **keywords: Any) -> None:
        stock.__init__(model, *arguments, **keywords)
        try:
            entries = _description(model.config)
            left_out.extend(_other_heads(model, entries))
            if left_out:
                entries = {name: entry for name, entry in entries.items() if name not in left_out}
                model.config.structjit = {"version": VERSION, "layers": entries}
            replace(model, _build_layers(model, entries))
            # The keys of a base model's checkpoint lack the prefix.
            names = (name.removeprefix(f"{model.base_model_prefix}.") for name in entries)
            markers = {rf"(^|\.){re.escape(name)}\.weight$" for name in names}
            ignored = model._keys_to_ignore_on_load_unexpected or ()
            model._keys_to_ignore_on_load_unexpected = {*ignored, *markers}
        except (TypeError, ValueError) as error:
            raise ValueError(f'"structjit" in the config of {path} is invalid: {error}') from None

    # The layers must be in place before the weights are read. transformers looks up a class's
    # features by its name and module, so the subclass has the same ones.
    members = {"__module__": stock.__module__, "__qualname__": stock.__qualname__}
    loader: Any = type(stock.__name__, (stock,), members | {"__init__": construct})
    model, outcome = loader.from_pretrained(path, **options, **fixed)
    model.__class__ = stock
    _check_weights(model, outcome, left_out, path)
    describe(model)
    return model


def _model_class(auto_class: Any, path: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    if isinstance(auto_class, type) and issubclass(auto_class, PreTrainedModel):
        return auto_class
    if not hasattr(auto_class, "from_config"):
        raise TypeError(f"auto_class is {auto_class!r}, but must be a model class of transformers")
    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    config = options.get("config") or AutoConfig.from_pretrained(path, **hub)
    with torch.device("meta"):
        return type(auto_class.from_config(config, trust_remote_code=hub.get("trust_remote_code")))


def _description(config: Any) -> dict[str, Any]:
    description = getattr(config, "structjit", {"version": VERSION, "layers": {}})
    if not isinstance(description, dict) or "version" not in description:
        raise ValueError("it must be an object with a version")
    if description["version"] != VERSION:
        raise ValueError(f"its version is {description['version']!r}, but this reads {VERSION}")
    if description.keys() != {"version", "layers"} or not isinstance(description["layers"], dict):
        raise ValueError('it must hold just "version" and an object "layers"')
    return description["layers"]


def _other_heads(model: Any, names: Iterable[str]) -> list[str]:
    """The layers of a head that this class lacks. transformers drops a dense one likewise."""
    saved_as = model.config.architectures or ()
    if not model.base_model_prefix or (type(model).__name__ in saved_as and not prefix_of(model)):
        return []
    own = dict(model.named_modules(prefix=prefix_of(model).rstrip(".")))
    return [n for n in names if n not in own and not n.startswith(f"{model.base_model_prefix}.")]


def _build_layers(model: Any, entries: dict[str, Any]) -> dict[nn.Module, nn.Module]:
    modules, layers = dict(model.named_modules(prefix=prefix_of(model).rstrip("."))), {}
    for name, entry in entries.items():
        if name not in modules or not is_dense(dense := modules[name]):
            raise ValueError(f"{type(model).__name__} has no linear layer {name!r}")
        if f"{name.removeprefix(prefix_of(model))}.weight" in model.all_tied_weights_keys:
            raise ValueError(f"{name} is tied to another module, so it cannot be compressed")
        if not isinstance(entry, dict):
            raise ValueError(f"{name} is {entry!r}, but must be an object")
        given = {key: value for key, value in entry.items() if key != "kind"}
        try:
            structure = Structure(entry.get("kind", ""), given)
        except (TypeError, ValueError) as error:
            raise ValueError(f"in {name}, {error}") from None
        if missing := sorted(OPTIONS[structure.kind].keys() - given.keys()):
            raise ValueError(f"{name} lacks {' and '.join(missing)}")
        layers[dense] = structure.build(matrix_of(dense), dense.bias is not None)
    return layers


def _compressed(model: nn.Module) -> set[str]:
    return {name for name, module in model.named_modules() if "_structure" in vars(module)}


def _check_weights(
    model: nn.Module, outcome: dict[str, Any], left_out: list[str], path: str | os.PathLike[str]
) -> None:
    """transformers would leave such layers random, with only a line in its log."""
    ours = _compressed(model)
    faults = [f"{key} has another shape" for key, *_ in outcome["mismatched_keys"]]
    faults += [f"{k} is missing" for k in outcome["missing_keys"] if k.rpartition(".")[0] in ours]
    faults += [
        f"{key} belongs to a layer that is not described"
        for key in outcome["unexpected_keys"]
        if key.endswith(_STRUCTURED_KEYS) and key.rpartition(".")[0] not in left_out
    ]
    if faults:
        raise ValueError(f"the weights in {path} do not fit its config: {min(faults)}")
