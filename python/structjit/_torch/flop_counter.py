"""Reports an operator's work to `FlopCounterMode`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import _FlopCounterMode

from structjit._schema import Schema


def register_flops(operation: Schema, library: torch.library.Library) -> None:
    forward = operation.forward
    count, split = forward.flops, (forward.recomputing or forward).split
    if count is None:
        return
    defaults = {name: option.default for name, option in operation.options.items()}

    def formula(*inputs: Any, out_val: Any, **given: Any) -> int:
        options = defaults | given
        results = out_val if isinstance(out_val, tuple) else (out_val,)
        outputs = {
            output.name: result
            for output, result in zip(operation.outputs, results, strict=False)
            if operation.is_wanted(output, options)
        }
        # The dispatcher leaves out the last inputs if they are None.
        pairs = zip(operation.inputs, inputs, strict=False)
        named = {p.name: tensor for p, tensor in pairs if tensor is not None} | outputs
        # A gradient stands in for a tensor that the backward pass does not read.
        tensors = {name.removeprefix("grad_"): tensor for name, tensor in named.items()} | named
        passes = 1
        if operation is not forward:
            # As for a linear layer: one product for the data's gradient, and one for the weights'.
            data = None if split is None else f"grad_{split.data}"
            passes = len({name == data for name in outputs if name != "grad_bias"})
        return round(passes * count(options, tensors))

    # A counter copies the global formulas when it is made, which may be before this is imported.
    def dispatch(mode: Any, operator: Callable[..., Any], *rest: Any) -> Any:
        mode.counter.flop_registry.setdefault(packet, formula)
        return mode.__torch_dispatch__(operator, *rest)

    packet = getattr(torch.ops.structjit, operation.name)
    torch.library.register_torch_dispatch(packet.default, _FlopCounterMode, dispatch, lib=library)
