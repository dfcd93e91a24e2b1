"""The functions of the package causal-conv1d, whose data is [batch, channels, time]."""

import torch
from torch import Tensor

from structjit._causal_conv import causal_conv1d, causal_conv1d_step

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]


def _activation(name: str | None) -> str | None:
    return "silu" if name == "swish" else name


def _swapped(name: str, tensor: Tensor) -> Tensor:
    if tensor.ndim != 3:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but needs three axes")
    return tensor.transpose(1, 2)


def _offsets_of(seq_idx: Tensor) -> Tensor:
    """For the rows end to end. Counting the sequences would wait for a GPU, so this has one for
    each token, and those that are left over are empty."""
    starts = torch.ones_like(seq_idx, dtype=torch.bool)
    starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    numbers = torch.arange(seq_idx.numel() + 2, device=seq_idx.device)
    return torch.searchsorted(starts.flatten().cumsum(0), numbers, right=True, out_int32=True)


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`structjit.causal_conv1d`. States are [batch, channels, taps - 1], and a sequence starts
    wherever `seq_idx`, of [batch, time], changes. Where it is negative is padding, which gets 0."""
    if final_states_out is not None and not return_final_states:
        raise ValueError("final_states_out is given, but return_final_states is not")
    data, activation = _swapped("x", x), _activation(activation)
    if seq_idx is not None:
        if initial_states is not None or return_final_states:
            raise ValueError("seq_idx excludes states; structjit.causal_conv1d takes both")
        if seq_idx.shape != data.shape[:2]:
            raise ValueError(
                f"seq_idx has shape {list(seq_idx.shape)}, but needs {list(data.shape[:2])}"
            )
        rows, offsets = data.flatten(0, 1)[None], _offsets_of(seq_idx)
        y = causal_conv1d(rows, weight, bias, activation=activation, offsets=offsets)
        return y.reshape(data.shape).masked_fill(seq_idx[..., None] < 0, 0).transpose(1, 2)

    initial = None if initial_states is None else _swapped("initial_states", initial_states)
    if not return_final_states:
        y = causal_conv1d(data, weight, bias, activation=activation, initial=initial)
        return y.transpose(1, 2)
    y, final = causal_conv1d(
        data, weight, bias, activation=activation, initial=initial, return_final=True
    )
    final = final.transpose(1, 2)
    if final_states_out is not None and final_states_out.shape != final.shape:
        raise ValueError(
            f"final_states_out has shape {list(final_states_out.shape)}, "
            f"but needs {list(final.shape)}"
        )
    return y.transpose(1, 2), final if final_states_out is None else final_states_out.copy_(final)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """`structjit.causal_conv1d_step`, on a pool of [slots, channels, taps - 1 or more]."""
    if cache_seqlens is not None:
        raise NotImplementedError("cache_seqlens makes the state a ring, but it can only shift")
    with torch.no_grad():
        y = causal_conv1d_step(
            _swapped("conv_state", conv_state),
            x if x.ndim == 2 else _swapped("x", x),
            weight,
            bias,
            activation=_activation(activation),
            slots=conv_state_indices,
        )
    return y if x.ndim == 2 else y.transpose(1, 2)
