"""Chooses what to replace in each layer of a model, and says so."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from structjit._transformers import kernels
from structjit._transformers.rebinding import Replacement, globals_reached, rebound_methods
from structjit.compat._types import is_width

_CONVOLUTION, _MAMBA1, _ATTENTION = "convolution", "Mamba scan", "attention"
_MOST_TAPS, _MOST_WIDTH = 8, 256


@dataclasses.dataclass
class Part:
    #: The layer's name in the model.
    layer: str
    kind: str
    #: Why it stays on the stock code. It is None if it runs on structjit.
    reason: str | None = None


class Report(list[Part]):
    """A row for each scan, convolution and attention. It prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "The model has no scan, convolution or attention that structjit knows"
        names, kinds = (max(len(getattr(p, own)) for p in self) for own in ("layer", "kind"))
        return "\n".join(
            f"{part.layer:{names}}  {part.kind:{kinds}}  "
            + (f"left: {part.reason}" if part.reason else "replaced")
            for part in self
        )


class _Kind(NamedTuple):
    #: By their names in transformers. A layer that calls the first has this kind of part.
    functions: Mapping[str, Any]
    obstacle: Callable[[nn.Module], str | None]


def _unsupported_filter(layer: nn.Module) -> str | None:
    filters = [own for own in layer.modules() if isinstance(own, nn.Conv1d)]
    for own in filters:
        if own.dilation[0] != 1:
            return f"its dilation is {own.dilation[0]}, but must be 1"
        if own.kernel_size[0] > _MOST_TAPS:
            return f"it has {own.kernel_size[0]} taps, but may have at most {_MOST_TAPS}"
    return None


def _unsupported_widths(*names: str) -> Callable[[nn.Module], str | None]:
    def obstacle(layer: nn.Module) -> str | None:
        for name in names:
            if not is_width(width := getattr(layer, name, 16)):
                return f"{name} is {width}, but must be a multiple of 16 up to {_MOST_WIDTH}"
        return None

    return obstacle


def _too_wide(*names: str) -> Callable[[nn.Module], str | None]:
    def obstacle(layer: nn.Module) -> str | None:
        for name in names:
            if (width := getattr(layer, name, None) or 0) > _MOST_WIDTH:
                return f"{name} is {width}, but must be at most {_MOST_WIDTH}"
        return None

    return obstacle


_KINDS = {
    _CONVOLUTION: _Kind(
        {
            "causal_conv1d_fn": kernels.convolution,
            "causal_conv1d_update": kernels.convolution_step,
        },
        _unsupported_filter,
    ),
    _MAMBA1: _Kind(
        {
            "mamba_selective_scan": kernels.mamba1_scan,
            "mamba_selective_state_update": kernels.mamba1_step,
        },
        _too_wide("ssm_state_size"),
    ),
    "Mamba-2 scan": _Kind(
        {
            "mamba2_chunk_scan": kernels.mamba2_scan,
            "mamba2_selective_state_update": kernels.mamba2_step,
        },
        _unsupported_widths("head_dim", "ssm_state_size"),
    ),
    "gated delta rule": _Kind(
        dict.fromkeys(
            ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"), kernels.delta_rule
        ),
        _unsupported_widths("head_k_dim", "head_v_dim"),
    ),
    "Kimi delta attention": _Kind(
        dict.fromkeys(
            ("chunk_kimi_delta_attention", "recurrent_kimi_delta_attention"), kernels.delta_rule
        ),
        _unsupported_widths("head_dim"),
    ),
}
_WHOLE_LAYERS = ("mamba_inner_fn", "mamba2_split_conv1d_scan_combined")
_globals_reached = functools.cache(globals_reached)


def _kinds_in(classes: Iterable[type]) -> list[str]:
    names = {name for cls in classes for name in _globals_reached(cls)}
    return [kind for kind, own in _KINDS.items() if next(iter(own.functions)) in names]


def _replacements(kinds: tuple[str, ...]) -> dict[str, Replacement]:
    functions: dict[str, Any] = dict.fromkeys(_WHOLE_LAYERS, kernels.whole_layer)
    for kind in kinds:
        functions |= _KINDS[kind].functions
    replacements: dict[str, Replacement] = {
        name: functools.partial(lambda own, stock: own, own) for name, own in functions.items()
    }
    if _CONVOLUTION in kinds:
        replacements["causal_conv1d_forward"] = kernels.with_seq_idx
    if _MAMBA1 in kinds:
        replacements["mamba_scan_forward"] = kernels.resuming
    return replacements


@functools.cache
def _subclass(stock: type, kinds: tuple[str, ...]) -> type:
    """It keeps the name, by which transformers places and wraps layers."""

    def reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _empty_layer, (stock, kinds), *object.__reduce_ex__(layer, 2)[2:]

    members = {"__module__": __name__, "__reduce_ex__": reduce, "_stock_class": stock}
    if _kinds_in([stock]):
        members |= rebound_methods(stock, _replacements(kinds))
    # A class that calls `super().forward` then finds the copy first.
    bases = [_subclass(base, kinds) for base in stock.__bases__ if _kinds_in(base.__mro__)]
    return type(stock.__name__, (stock, *bases), members)


def _empty_layer(stock: type, kinds: tuple[str, ...]) -> Any:
    return object.__new__(_subclass(stock, kinds))


def _stock_class(layer: nn.Module) -> type:
    stock: type = vars(type(layer)).get("_stock_class", type(layer))
    return stock


def _wrong_type(layer: nn.Module) -> str | None:
    is_double = any(own.dtype == torch.float64 for own in layer.parameters())
    return "it is in float64, but must be in float32, float16 or bfloat16" if is_double else None


def _forward_slot(layer: nn.Module) -> str:
    """Accelerate's hook takes the place of `forward`, and calls this."""
    return "_old_forward" if "_hf_hook" in vars(layer) else "forward"


def _own_forward(layer: nn.Module) -> str | None:
    own = vars(layer).get(_forward_slot(layer))
    if own is None or getattr(own, "__func__", None) is type(layer).forward:
        return None
    return "something else has replaced its forward"


def _replace_in(name: str, layer: nn.Module) -> list[Part]:
    stock = _stock_class(layer)
    parts = [
        Part(name, kind, _wrong_type(layer) or _own_forward(layer) or _KINDS[kind].obstacle(layer))
        for kind in _kinds_in(stock.__mro__)
    ]
    if kinds := tuple(part.kind for part in parts if part.reason is None):
        layer.__class__ = _subclass(stock, kinds)
        if (slot := _forward_slot(layer)) in vars(layer):
            setattr(layer, slot, type(layer).forward.__get__(layer))
    return parts


def _why_not_packed(layer: nn.Module, parts: list[Part]) -> str | None:
    """For the parts of one layer. One that is left whole behaves as the stock code does."""
    if all(part.reason for part in parts):
        return None
    for part in parts:
        if part.kind == _MAMBA1 or type(layer).__name__ == "InklingShortConvolution":
            return f"transformers does not tell the {part.kind} of {part.layer} where they start"
        if part.reason:
            return f"the {part.kind} of {part.layer} was left on the stock code, which may mix them"
    return None


def _refuse_packing(model: nn.Module, name: str, reason: str) -> None:
    """In the layer and the models around it, since a block may drop the keywords on their way."""
    path = name.split(".")
    for depth in range(len(path) + 1):
        module = model.get_submodule(".".join(path[:depth]))
        hooks = module._forward_pre_hooks.values()
        is_guarded = any(isinstance(own, kernels.RefusePacking) for own in hooks)
        if not is_guarded and (depth == len(path) or isinstance(module, PreTrainedModel)):
            module.register_forward_pre_hook(kernels.RefusePacking(reason), with_kwargs=True)


def _uses_interface(layer: nn.Module) -> bool:
    return any("ALL_ATTENTION_FUNCTIONS" in _globals_reached(cls) for cls in type(layer).__mro__)


def _has_own_attention(layer: nn.Module) -> bool:
    """transformers too goes by the name."""
    return type(layer).__name__.endswith("Attention") and not any(
        _uses_interface(own) or _kinds_in(_stock_class(own).__mro__) for own in layer.modules()
    )


def _attention_parts(model: nn.Module) -> list[Part]:
    """The layers share their masks, so they all change or none does."""
    too_wide = _too_wide("head_dim", "qk_head_dim", "v_head_dim", "attention_head_size")
    parts = []
    for name, layer in model.named_modules():
        if _uses_interface(layer) and not isinstance(layer, PreTrainedModel):
            parts.append(Part(name, _ATTENTION, _wrong_type(layer) or too_wide(layer)))
        elif _has_own_attention(layer):
            parts.append(
                Part(name, _ATTENTION, "it does not use transformers' attention interface")
            )
    if obstacle := next((part for part in parts if part.reason), None):
        for part in parts:
            part.reason = part.reason or f"it shares its masks with {obstacle.layer}"
    return parts


def _switch_attention(model: PreTrainedModel) -> None:
    # The choice is kept in the configuration, which other models may share.
    copies: dict[int, Any] = {}
    for layer in model.modules():
        for name, own in vars(layer).items():
            if isinstance(own, PreTrainedConfig):
                vars(layer)[name] = copy.deepcopy(own, copies)
    model.set_attn_implementation("structjit")


def apply(model: PreTrainedModel) -> Report:
    """Puts the model's scans, short convolutions and attention on structjit's kernels, in place.

    Its parameters, its checkpoints and all other models stay as they are.

    Returns:
        A row for each of those parts, which says why if it was left on the stock code.
    """
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"model is a {type(model).__name__}, but must be a model of transformers")
    parts = _attention_parts(model)
    if parts and not parts[0].reason:
        _switch_attention(model)
        for part in parts:
            config = getattr(model.get_submodule(part.layer), "config", model.config)
            if config._attn_implementation != "structjit":
                part.reason = "transformers would not switch it"
    places: dict[str, int] = {}
    for name, layer in model.named_modules():
        places[name] = len(places)
        own = _replace_in(name, layer)
        if reason := _why_not_packed(layer, own):
            _refuse_packing(model, name, reason)
        parts += own
    return Report(sorted(parts, key=lambda part: places[part.layer]))
