"""Runs sample batches through the dense model, and watches its layers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from structjit._imports import imported
from structjit.nn._compress.layers import matrix_of

_CHUNK_ROWS = 2048


class Moments:
    """The count, sum and Gram matrix of a layer's input rows, in float64."""

    def __init__(self, layer: nn.Module) -> None:
        weight = matrix_of(layer)
        self.count = 0
        self.sum = weight.new_zeros(weight.shape[1], dtype=torch.float64)
        self.gram = torch.outer(self.sum, self.sum)

    def add(self, rows: Tensor) -> None:
        self.count += len(rows)
        for chunk in rows.split(_CHUNK_ROWS):
            wide = chunk.double()
            self.sum += wide.sum(0)
            self.gram.addmm_(wide.T, wide)


class Survey(TorchFunctionMode):
    """Notes each layer's largest batch, and the layers whose weight is used outside their call."""

    def __init__(self, model: nn.Module, layers: list[nn.Module], samples: Sequence[Any]) -> None:
        super().__init__()
        self.rows = dict.fromkeys(layers, 0)
        self.read_elsewhere: set[nn.Module] = set()
        self._owners = {id(layer.weight): layer for layer in layers}
        self._running: nn.Module | None = None
        with contextlib.ExitStack() as hooks, self:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(self._leave))
            _run(model, layers, samples, self._enter)

    def _enter(self, layer: nn.Module, rows: Tensor) -> None:
        self._running = layer
        self.rows[layer] = max(self.rows[layer], len(rows))

    def _leave(self, *call: object) -> None:
        self._running = None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # A look at the type or the shape gives no tensor.
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            for leaf in tree_leaves((args, kwargs)):
                if (owner := self._owners.get(id(leaf))) not in (None, self._running):
                    self.read_elsewhere.add(owner)
        return result


def moments_of(
    model: nn.Module, layers: list[nn.Module], samples: Sequence[Any], max_memory: int
) -> Iterator[Moments]:
    """Of each layer in turn. A pass over the samples serves as many as fit in `max_memory`."""
    sizes = [8 * matrix_of(layer).shape[1] ** 2 for layer in layers]
    start = 0
    while start < len(layers):
        stop = start + 1
        while stop < len(layers) and sum(sizes[start : stop + 1]) <= max_memory:
            stop += 1
        yield from _one_pass(model, layers[start:stop], samples)
        start = stop


def _one_pass(
    model: nn.Module, layers: list[nn.Module], samples: Sequence[Any]
) -> Iterator[Moments]:
    moments = {layer: Moments(layer) for layer in layers}
    _run(model, layers, samples, lambda layer, rows: moments[layer].add(rows), drop_padding=True)
    for layer in layers:
        yield moments.pop(layer)


def _run(
    model: nn.Module,
    layers: list[nn.Module],
    samples: Sequence[Any],
    observe: Callable[[nn.Module, Tensor], None],
    drop_padding: bool = False,
) -> None:
    """In eval mode, so that dropout is off and running statistics stay as they are."""
    tokens: Tensor | None = None

    def hook(layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        (x,) = *args, *kwargs.values()
        if not isinstance(x, Tensor):
            raise TypeError(f"a linear layer takes a tensor, not {type(x).__name__}")
        x = torch.cat(x.unbind()) if x.is_nested else x
        # Some models, such as OPT, flatten the batch first.
        if tokens is not None and x.shape[:-1] in (tokens.shape, (tokens.numel(),)):
            x = x[tokens.to(x.device).reshape(x.shape[:-1])]
        observe(layer, x.reshape(-1, x.shape[-1]))

    with contextlib.ExitStack() as undo, torch.no_grad():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        for layer in layers:
            undo.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        for index, batch in enumerate(samples):
            tokens = _tokens_of(model, batch) if drop_padding else None
            _call(model, batch, index)


def _tokens_of(model: Any, batch: Any) -> Tensor | None:
    """False at the padding of a transformers model's batch, if one mask holds for all layers."""
    modeling = imported("transformers.modeling_utils")
    if modeling is None or not isinstance(model, modeling.PreTrainedModel):
        return None
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if not isinstance(mask, Tensor) or mask.ndim != 2 or model.config.is_encoder_decoder:
        return None
    return mask.bool()


def _call(model: nn.Module, batch: Any, index: int) -> None:
    args, kwargs = (batch if isinstance(batch, tuple | list) else [batch]), {}
    if isinstance(batch, Mapping):
        args, kwargs = [], dict(batch)
    try:
        model(*args, **kwargs)
    except torch.cuda.OutOfMemoryError:
        raise
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        shown = [*map(_summary, args), *(f"{k}={_summary(v)}" for k, v in kwargs.items())]
        advice = ""
        if any(isinstance(value, list) for value in kwargs.values()):
            advice = '; tokenise with return_tensors="pt"'
        elif len(args) > 1:
            advice = "; each item of a batch is an argument, so leave out labels"
        raise ValueError(
            f"samples[{index}] fails as model({', '.join(shown[:8])}): {error}{advice}"
        ) from error


def _summary(value: object) -> str:
    if isinstance(value, Tensor) and not value.is_nested:
        return f"{value.dtype}{list(value.shape)} on {value.device}".removeprefix("torch.")
    return type(value).__name__
