"""IIR filters, against a copy, which moves the same bytes."""

from functools import cache

import torch
from scipy import signal
from torch import Tensor

import structjit
from suite.fft import first_and_last
from suite.rows import TIMES, Pass, Row, Workload


def sosfilt(signals: int, length: int, order: int) -> Workload:
    @cache
    def design(device: torch.device) -> Tensor:
        sos = signal.butter(order, 0.1, output="sos")
        return torch.tensor(sos, dtype=torch.float32, device=device)

    def plain(x: Tensor) -> Tensor:
        sos = design(x.device).double().numpy(force=True)
        return torch.from_numpy(signal.sosfilt(sos, x.numpy(force=True))).to(x.device)

    return Workload(
        description=f"sosfilt of order {order}, f32 {signals}{TIMES}{length}",
        make_inputs=lambda device: (torch.randn(signals, length, device=device),),
        ours=lambda x: structjit.sosfilt(design(x.device), x),
        reference=plain,
        yardstick=lambda x: x.clone(),
        passes=[Pass(8 * signals * length)],
        checked_part=first_and_last,
    )


ROWS = [Row("F12", "cuda", (0.5,), [sosfilt(64, 2**19, 8)], goals=(0.9,))]
