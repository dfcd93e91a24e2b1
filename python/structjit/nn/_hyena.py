"""Hyena's long filter, with the arguments, keys and parameter order of torch-structured's."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from structjit._fft.convolution import fftconv
from structjit._promotion import number
from structjit.nn._linear import zero_padded


class HyenaFilter(nn.Module):
    """A long convolution of each channel, whose taps a small network makes from their positions.

    The rates change no value. They go into the `_optim` dict of each parameter, for training code
    that builds its optimiser's groups from those.

    Args:
        d_model: The number of channels.
        emb_dim: The size of a position's embedding: odd, and at least 3.
        order: The width of the network.
        seq_len: The most taps.
        lr: The rate of the causal filter's network.
        lr_pos_emb: That of the embedding. With 0 it is a buffer.
        dropout: It must be 0, since torch-structured's layer never applies it.
        w: The sines' frequencies start at this.
        w_mod: A fixed factor on them.
        wd: The weight decay of the causal filter's network.
        bias: Add the input, times a weight for each channel. The weights exist either way.
        num_inner_mlps: The number of layers between the first and the last.
        linear_mixer: The causal filter's network is one linear layer.
        modulate: The taps decay, at a rate for each channel.
        normalized: Divide the taps of each lag by the sum of their magnitudes over the channels.
        bidirectional: A second network makes taps for the samples to come.
        fast_decay_pct: The share of `seq_len` over which the last channel decays to `target`.
        slow_decay_pct: The same for the first channel.
        target: See those two.
        modulation_lr: The rate of the decays. With 0 they are a buffer.
        shift: Added to the decay's envelope.
    """

    def __init__(
        self,
        d_model: int,
        emb_dim: int = 3,
        order: int = 16,
        seq_len: int = 1024,
        lr: float = 1e-3,
        lr_pos_emb: float = 1e-5,
        dropout: float = 0.0,
        w: float = 1,
        w_mod: float = 1,
        wd: float = 0,
        bias: bool = True,
        num_inner_mlps: int = 2,
        linear_mixer: bool = False,
        modulate: bool = True,
        normalized: bool = False,
        bidirectional: bool = False,
        *,
        fast_decay_pct: float = 0.3,
        slow_decay_pct: float = 1.5,
        target: float = 1e-2,
        modulation_lr: float = 0.0,
        shift: float = 0.0,
    ) -> None:
        super().__init__()
        if emb_dim < 3 or emb_dim % 2 == 0:
            raise ValueError(f"emb_dim is {emb_dim}, but must be odd and at least 3")
        if dropout != 0:
            raise ValueError(
                f"dropout is {dropout}, but the layer has none; apply it to the result"
            )
        positive = {"d_model": d_model, "order": order, "seq_len": seq_len, "target": target}
        positive |= {"fast_decay_pct": fast_decay_pct, "slow_decay_pct": slow_decay_pct}
        for name, value in positive.items():
            if not value > 0:
                raise ValueError(f"{name} is {value}, but must be positive")
        self.d_model, self.emb_dim, self.seq_len = d_model, emb_dim, seq_len
        self.use_bias, self.modulate = bias, modulate
        self.normalized, self.bidirectional = normalized, bidirectional

        self.bias = nn.Parameter(torch.randn(d_model))
        self.pos_emb = _Positions(emb_dim, seq_len, lr_pos_emb)
        # One set of frequencies serves every layer of both networks.
        sine = _Sine(order, number("w", w), w_mod)
        widths = [emb_dim, *[order] * (1 + num_inner_mlps)]
        self.implicit_filter = _network(widths[:1] if linear_mixer else widths, sine, d_model)
        if bidirectional:
            self.implicit_filter_rev = _network(widths, sine, d_model)
        ends = math.log(target) / slow_decay_pct, math.log(target) / fast_decay_pct
        self.modulation = _Decay(_evenly_spaced(*ends, d_model), shift, modulation_lr)
        # The second network has no settings of its own, and saved optimisers' groups reflect that.
        for parameter in self.implicit_filter.parameters():
            _set_optim(parameter, lr, wd)

    def filter(self, L: int) -> Tensor:
        """The first L causal taps, as [1, L, d_model]."""
        return self._taps(self.implicit_filter, L)

    def filter_rev(self, L: int) -> Tensor:
        """The same for the samples to come. The first tap is for the next sample."""
        return self._taps(self.implicit_filter_rev, L)

    def forward(
        self,
        x: Tensor,
        L: int | None = None,
        k_fwd: Tensor | None = None,
        k_rev: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Filters `x`, which is [batch, d_model, length].

        Args:
            x: The signals.
            L: The number of taps to make. The default is the length.
            k_fwd: Taps to use instead, as [channels, taps] or [1, channels, taps]. That is the
                transpose of what `filter` gives.
            k_rev: The same for `filter_rev`.
            bias: One value for each channel, in place of the layer's own. Hyena's operator always
                passes it, so it is switched off, like those, by the layer's `bias=False`.
        """
        if x.ndim != 3 or (k_fwd is None and x.shape[1] != self.d_model):
            raise ValueError(f"x has shape {list(x.shape)}, but needs [batch, {self.d_model}, L]")
        if k_rev is not None and not self.bidirectional:
            raise ValueError("k_rev is given, but the layer is not bidirectional")
        length = x.shape[-1]
        count = length if L is None else L
        causal = _by_channel("k_fwd", self.filter(count).mT if k_fwd is None else k_fwd, x)
        ahead = None
        if self.bidirectional and length > 0:
            ahead = _by_channel("k_rev", self.filter_rev(count).mT if k_rev is None else k_rev, x)
            ahead = zero_padded(ahead, 1, in_front=True)
        skip = (self.bias if bias is None else bias).flatten()
        # Unused weights still get a gradient, which DistributedDataParallel needs.
        return fftconv(x, causal.contiguous(), skip if self.use_bias else 0 * skip, k_rev=ahead)

    def _taps(self, network: nn.Sequential, count: int) -> Tensor:
        if not 0 <= count <= self.seq_len:
            raise ValueError(f"L is {count}, but must be from 0 to seq_len, {self.seq_len}")
        embedding, times = self.pos_emb(count)
        taps: Tensor = network(embedding)
        if self.modulate:
            taps = self.modulation(times, taps)
        return taps / taps.abs().sum(-1, keepdim=True) if self.normalized else taps


def _by_channel(name: str, taps: Tensor, x: Tensor) -> Tensor:
    """[channels, taps], without those past the signal's length, which fftconv would wrap round."""
    _, channels, length = x.shape
    if taps.shape[:-1] not in ((channels,), (1, channels)):
        raise ValueError(f"{name} has shape {list(taps.shape)}, but needs [{channels}, taps]")
    return taps.reshape(taps.shape[-2:])[:, :length]


def _network(widths: list[int], sine: nn.Module, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, width in pairwise(widths):
        layers += nn.Linear(inputs, width), sine
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs, bias=False))


def _set_optim(parameter: Any, lr: float, weight_decay: float) -> None:
    parameter._optim = {"lr": lr, "weight_decay": weight_decay}


def _register(module: nn.Module, name: str, values: Tensor, lr: float) -> None:
    """As a parameter with its own rate and no weight decay, or as a buffer if that rate is 0."""
    if lr == 0:
        module.register_buffer(name, values)
    else:
        module.register_parameter(name, nn.Parameter(values))
        _set_optim(getattr(module, name), lr, 0.0)


def _evenly_spaced(first: float, last: float, count: int) -> Tensor:
    # Once transformers has loaded a model, linspace may ignore a `with torch.device(...)`.
    return torch.linspace(first, last, count, device=torch.empty(0).device)


class _Positions(nn.Module):
    """Each position's time from 0 to 1, `t`, and its embedding, `z`."""

    z: Tensor
    t: Tensor

    def __init__(self, size: int, length: int, lr: float) -> None:
        super().__init__()
        times = _evenly_spaced(0, 1, length).view(1, length, 1)
        frequencies = _evenly_spaced(1e-4, size // 2 - 1, size // 2)
        angles = torch.arange(length).view(1, length, 1) * (2 * math.pi / length) * frequencies
        _register(self, "z", torch.cat([times, angles.cos(), -angles.sin()], -1), lr)
        self.register_buffer("t", times)

    def forward(self, count: int) -> tuple[Tensor, Tensor]:
        return self.z[:, :count], self.t[:, :count]


class _Sine(nn.Module):
    def __init__(self, width: int, frequency: float, factor: float) -> None:
        super().__init__()
        self.freq = nn.Parameter(torch.full((1, width), frequency))
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return (x * (self.factor * self.freq)).sin()


class _Decay(nn.Module):
    deltas: Tensor

    def __init__(self, rates: Tensor, shift: float, lr: float) -> None:
        super().__init__()
        _register(self, "deltas", rates.view(1, 1, -1), lr)
        self.shift = shift

    def forward(self, times: Tensor, taps: Tensor) -> Tensor:
        envelope = (times * -self.deltas.abs()).exp()
        is_shifted = isinstance(self.shift, Tensor) or self.shift != 0
        return taps * (envelope + self.shift if is_shifted else envelope)
