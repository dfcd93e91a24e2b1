"""The linear recurrent unit of Orvieto and others, with the keys of torch-structured's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from structjit._scan import linear_recurrence
from structjit.nn._factory import make_linear


class LRU(nn.Module):
    """Layers of `h[t] = a h[t-1] + sqrt(1 - |a|^2) B x[t]` and `y[t] = Re(C h[t])`, for complex a.

    The arguments up to `bidirectional`, and the call, are those of `torch.nn.GRU` on a batch.

    Args:
        kind: Takes the place of both the next two.
        kind_B: The kind that `make_linear` is given for the two parts of B.
        kind_C: The same for C.
        r_min: Each a starts at a random place in the ring between this radius and the next.
        r_max: At most 1.
        max_phase: Its angle starts below this.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        kind: str | None = None,
        kind_B: str = "dense",
        kind_C: str = "dense",
        r_min: float = 0.0,
        r_max: float = 1.0,
        max_phase: float = 2 * math.pi,
    ) -> None:
        super().__init__()
        positive = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        for name, size in positive.items():
            if size < 1:
                raise ValueError(f"{name} is {size}, but must be at least 1")
        if not 0 <= r_min <= r_max <= 1:
            raise ValueError(
                f"r_min is {r_min} and r_max {r_max}, but need 0 <= r_min <= r_max <= 1"
            )
        if not max_phase >= 0:
            raise ValueError(f"max_phase is {max_phase}, but must be at least 0")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout is {dropout}, but must be from 0 to 1")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.num_directions = bidirectional, 2 if bidirectional else 1
        self.kind_B, self.kind_C = kind or kind_B, kind or kind_C

        widths = [input_size, *[self.num_directions * hidden_size] * (num_layers - 1)]
        self.layers = nn.ModuleList(
            _Direction(
                width,
                bias,
                (self.kind_B, self.kind_C),
                *_random_eigenvalues(hidden_size, r_min, r_max, max_phase),
            )
            for width in widths
            for _ in range(self.num_directions)
        )

    def forward(self, input: Tensor, h_0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the last layer's outputs, and every final state, which is complex.

        As the `h_0` of another call, those states resume the sequences.

        Args:
            input: [time, batch, input_size], or with `batch_first` [batch, time, input_size].
            h_0: [num_layers * directions, batch, hidden_size], real or complex. The default is 0.
        """
        time_axis = 1 if self.batch_first else 0
        if input.ndim != 3 or input.shape[-1] != self.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(
                f"input has shape {list(input.shape)}, but needs [{axes}, {self.input_size}]"
            )
        states = [len(self.layers), input.shape[1 - time_axis], self.hidden_size]
        if h_0 is not None and list(h_0.shape) != states:
            raise ValueError(f"h_0 has shape {list(h_0.shape)}, but needs {states}")

        x, finals = input, []
        for first in range(0, len(self.layers), self.num_directions):
            if first > 0:
                x = functional.dropout(x, self.dropout, self.training)
            outputs = []
            for index in range(first, first + self.num_directions):
                initial = None if h_0 is None else h_0[index]
                y, final = self.layers[index](x, initial, time_axis, reverse=index > first)
                outputs.append(y)
                finals.append(final)
            x = torch.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, torch.stack(finals)


def _random_eigenvalues(
    count: int, r_min: float, r_max: float, max_phase: float
) -> tuple[Tensor, Tensor]:
    """Returns nu and theta, where a = exp(-exp(nu) + i exp(theta))."""
    tiny = 1e-8  # It keeps the logarithms finite.
    squares = torch.empty(count).uniform_(r_min**2, r_max**2) + tiny
    rates = (squares.log() / -2).clamp(min=tiny)
    return rates.log(), (torch.empty(count).uniform_(0, max_phase) + tiny).log()


class _Direction(nn.Module):
    """One direction of one layer."""

    def __init__(
        self, inputs: int, bias: bool, kinds: tuple[str, str], nu: Tensor, theta: Tensor
    ) -> None:
        super().__init__()
        width = len(nu)
        self.nu, self.theta = nn.Parameter(nu), nn.Parameter(theta)
        self.out_bias = nn.Parameter(torch.zeros(width)) if bias else None
        self.B_re, self.B_im = (make_linear(kinds[0], inputs, width, bias=bias) for _ in range(2))
        self.C_re, self.C_im = (make_linear(kinds[1], width, width, bias=False) for _ in range(2))

    def forward(
        self, x: Tensor, initial: Tensor | None, time_axis: int, reverse: bool
    ) -> tuple[Tensor, Tensor]:
        # There are no complex numbers of 16 bits, and a decay near 1 needs more anyway.
        own = self.nu.dtype
        real = torch.promote_types(own, torch.float32)
        rate = self.nu.to(real).exp()
        a = _complex(-rate, self.theta.to(real).exp()).exp()
        # 1 - |a|^2 itself would round to 0 for a slow decay, and its root have no gradient.
        gain = (-torch.expm1(-2 * rate)).sqrt()
        drive = _complex(self.B_re(x) * gain, self.B_im(x) * gain)
        h, final = linear_recurrence(
            drive,
            a,
            axis=time_axis,
            reverse=reverse,
            initial=None if initial is None else initial.to(a.dtype),
            return_final=True,
        )
        h_re, h_im = torch.view_as_real(h).to(own).movedim(-1, 0).contiguous()
        y = self.C_re(h_re) - self.C_im(h_im)
        return y if self.out_bias is None else y + self.out_bias, final


def _complex(real: Tensor, imaginary: Tensor) -> Tensor:
    """`torch.complex` is faster, but takes no DTensors."""
    if type(real) is Tensor:
        return torch.complex(real, imaginary)
    return torch.view_as_complex(torch.stack([real, imaginary], -1))
