"""Transforms against cuFFT and FFTW, and fused calls against chains of cuFFT in PyTorch."""

import importlib
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

import structjit
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Workload

CHANNELS = 768
COPY = 2  # A copy reads and writes each byte.


def first_and_last(tensor: Tensor) -> Tensor:
    return tensor[[0, -1]] if len(tensor) > 1 else tensor


def plain_dct(x: Tensor) -> Tensor:
    """The spectrum of the even samples and then the odd ones backward, turned."""
    n = x.shape[-1]
    spectrum = torch.fft.fft(torch.cat([x[..., ::2], x[..., 1::2].flip(-1)], -1))
    turned: Tensor = spectrum * dct_turns(n, spectrum.dtype, x.device)
    return turned.real


@cache
def dct_turns(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    angles = torch.arange(n, dtype=torch.float64, device=device) * (-torch.pi / 2 / n)
    return (2 * torch.exp(1j * angles)).to(dtype)


def transform(name: str, type_name: str, n: int, values: int = 2**24) -> Workload:
    dtype, batch = DTYPES[type_name], values // n
    theirs: Function = plain_dct if name == "dct" else getattr(torch.fft, name)

    def make_inputs(device: str) -> tuple[Tensor]:
        if name == "irfft":
            return (torch.fft.rfft(torch.randn(batch, n, device=device)),)
        return (torch.randn(batch, n, dtype=dtype, device=device),)

    element_bytes = dtype.itemsize // 2 if name == "irfft" else dtype.itemsize
    return Workload(
        description=f"{name} {type_name} {batch}{TIMES}{n}",
        make_inputs=make_inputs,
        ours=getattr(structjit, name),
        reference=theirs,
        yardstick=theirs,
        passes=[Pass(COPY * batch * n * element_bytes)],
        checked_part=first_and_last,
    )


def complex_transforms(*lengths: int) -> list[Workload]:
    return [transform("fft", "c64", n) for n in lengths]


def images(name: str, type_name: str, batch: int, side: int) -> Workload:
    dtype, shape = DTYPES[type_name], (batch, side, side)
    theirs: Function = getattr(torch.fft, name)
    return Workload(
        description=f"{name} {type_name} {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: (torch.randn(shape, dtype=dtype, device=device),),
        ours=getattr(structjit, name),
        reference=theirs,
        yardstick=theirs,
        passes=[Pass(COPY * batch * side * side * dtype.itemsize)],
        checked_part=first_and_last,
    )


def plain_dct1(x: Tensor) -> Tensor:
    spectrum: Tensor = torch.fft.rfft(torch.cat([x, x[..., 1:-1].flip(-1)], -1))
    return spectrum.real


def dct1(n: int, values: int) -> Workload:
    return replace(
        transform("dct", "f32", n, values),
        description=f"dct of type 1 f32 {values // n}{TIMES}{n}",
        ours=lambda x: structjit.dct(x, 1),
        reference=plain_dct1,
        yardstick=plain_dct1,
    )


def measured_fftw() -> Function:
    pyfftw = importlib.import_module("pyfftw")

    @cache
    def plan_for(shape: torch.Size, threads: int) -> Any:
        arrays = [pyfftw.empty_aligned(tuple(shape), "complex64") for _ in range(2)]
        return pyfftw.FFTW(*arrays, flags=["FFTW_MEASURE"], threads=threads)

    def run(x: Tensor) -> Tensor:
        """Like our call, it allocates its result."""
        plan, y = plan_for(x.shape, torch.get_num_threads()), torch.empty_like(x)
        plan.update_arrays(x.numpy(), y.numpy())
        plan.execute()
        return y

    return run


def against_fftw(batch: int, n: int) -> Workload:
    peers = [Peer("FFTW", measured_fftw), Peer("PyTorch", lambda: torch.fft.fft)]
    return replace(transform("fft", "c64", n, batch * n), yardstick=["FFTW"], peers=peers)


def chained_convolution(u: Tensor, spectrum: Tensor) -> Tensor:
    length = u.shape[-1]
    result: Tensor = torch.fft.irfft(torch.fft.rfft(u, 2 * length) * spectrum)[..., :length]
    return result


def plain_convolution(u: Tensor, k: Tensor) -> Tensor:
    return chained_convolution(u, torch.fft.rfft(k, 2 * u.shape[-1]))


def kept_convolution(batch: int, length: int, type_name: str = "f32") -> Workload:
    dtype, shape = DTYPES[type_name], (batch, CHANNELS, length)

    @cache
    def taps(device: torch.device) -> Tensor:
        return torch.randn(CHANNELS, length, dtype=dtype, device=device)

    ours = cache(lambda device: structjit.fftconv_spectrum(taps(device), length))
    theirs = cache(lambda device: torch.fft.rfft(taps(device), 2 * length))
    return Workload(
        description=f"fftconv {type_name} {TIMES.join(map(str, shape))}, spectrum given",
        make_inputs=lambda device: (torch.randn(shape, dtype=dtype, device=device),),
        ours=lambda u: structjit.fftconv(u, ours(u.device)),
        reference=lambda u: plain_convolution(u, taps(u.device).double()),
        yardstick=lambda u: chained_convolution(u, theirs(u.device)),
        passes=[Pass(COPY * batch * CHANNELS * length * dtype.itemsize)],
        checked_part=first_and_last,
    )


def bf16_convolution(batch: int, length: int) -> Workload:
    """PyTorch has no FFT in bf16, so the yardstick is a copy."""
    return replace(kept_convolution(batch, length, "bf16"), yardstick=torch.clone)


def trained_convolution(
    batch: int, length: int, channels: int = CHANNELS, type_name: str = "f32"
) -> Workload:
    dtype = DTYPES[type_name]

    def make_inputs(device: str) -> tuple[Tensor, Tensor]:
        u = torch.randn(batch, channels, length, dtype=dtype, device=device)
        return u, torch.randn(channels, length, dtype=dtype, device=device)

    data_bytes = batch * channels * length * dtype.itemsize
    return Workload(
        description=f"fftconv {type_name} {batch}{TIMES}{channels}{TIMES}{length}, from the taps",
        make_inputs=make_inputs,
        ours=structjit.fftconv,
        reference=plain_convolution,
        yardstick=plain_convolution,
        passes=[Pass(2 * data_bytes), Pass(3 * data_bytes, yardsticks=None)],
    )


def welch(signals: int, length: int, nperseg: int) -> Workload:
    """The chain neither detrends nor scales, which our call does."""

    @cache
    def hann(dtype: torch.dtype) -> Tensor:
        return torch.hann_window(nperseg, dtype=dtype, device="cuda")

    def mean_power(segments: Tensor) -> Tensor:
        power: Tensor = torch.fft.rfft(segments * hann(segments.dtype)).abs().square().mean(-2)
        return power

    def reference(x: Tensor) -> Tensor:
        segments = x.unfold(-1, nperseg, nperseg // 2)
        power = mean_power(segments - segments.mean(-1, keepdim=True))
        power[..., 1:-1] *= 2
        return power / hann(x.dtype).square().sum()

    return Workload(
        description=f"Welch f32 {signals}{TIMES}{length}, segments of {nperseg}",
        make_inputs=lambda device: (torch.randn(signals, length, device=device),),
        ours=lambda x: structjit.welch(x, nperseg=nperseg)[1],
        reference=reference,
        yardstick=lambda x: mean_power(x.unfold(-1, nperseg, nperseg // 2)),
        passes=[Pass(signals * length * 4)],
        checked_part=first_and_last,
    )


def stft(
    signals: int, length: int, n_fft: int, hop: int, power: Literal[2] | None = None
) -> Workload:
    @cache
    def hann(dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.hann_window(n_fft, dtype=dtype, device=device)

    def theirs(x: Tensor) -> Tensor:
        spectra = torch.stft(x, n_fft, hop, window=hann(x.dtype, x.device), return_complex=True)
        return spectra if power is None else spectra.abs().square()

    bins = (length // hop + 1) * (n_fft // 2 + 1)
    name = "STFT" if power is None else "STFT power"
    return Workload(
        description=f"{name} f32 {signals}{TIMES}{length}, {n_fft} points, hop {hop}",
        make_inputs=lambda device: (torch.randn(signals, length, device=device),),
        ours=lambda x: structjit.stft(x, n_fft, hop, window=hann(x.dtype, x.device), power=power),
        reference=theirs,
        yardstick=theirs,
        passes=[Pass(signals * (4 * length + (8 if power is None else 4) * bins))],
        checked_part=first_and_last,
    )


ROWS = [
    Row("F1", "cuda", (0.97,), complex_transforms(256, 1024, 4096), goals=(1.02,)),
    Row("F2", "cuda", (1.05,), complex_transforms(16384, 2**20), goals=(1.3,)),
    Row("F3", "cuda", (7.3,), [kept_convolution(32, 1024)], goals=(11,)),
    Row("F4", "cuda", (6.2,), [kept_convolution(4, 8192)], goals=(10,)),
    Row("F5", "cuda", (9.0,), [welch(64, 2**19, 1024)], goals=(13,)),
    Row("F6", "cuda", (3.5,), [stft(64, 480000, 400, 160)], goals=(5.5,)),
    Row("F7", "cuda", (1.0,), [images("fft2", "c64", 64, 1024)], goals=(1.6,)),
    Row("F8", "cuda", (1.0,), [images("rfft2", "f32", 64, 1024)], goals=(1.6,)),
    Row("F9", "cuda", (0.95,), complex_transforms(1000, 1536), goals=(1.02,)),
    Row(
        "F10",
        "cuda",
        (0.45,),
        [bf16_convolution(*shape) for shape in ((64, 1024), (16, 4096), (8, 8192))],
        goals=(0.85,),
    ),
    Row("F11", "cuda", (0.2,), [bf16_convolution(8, 32768)], goals=(0.45,)),
    Row("C4", "cpu", (1.1,), [against_fftw(4096, 1024)], goals=(2.4,)),
]

STUDIES = [
    Row("rfft", "cuda", (0,), [transform("rfft", "f32", 1024, 2**25)]),
    Row("irfft", "cuda", (0,), [transform("irfft", "c64", 1024, 2**25)]),
    Row("dct", "cuda", (0,), [transform("dct", "f32", 1024, 2**25)]),
    Row("dct1", "cuda", (0,), [dct1(1025, 2**25)]),
    Row("double", "cuda", (0,), [transform("fft", "c128", 1024, 2**23)]),
    Row("1000", "cuda", (0,), complex_transforms(1000)),
    Row("stft power", "cuda", (0,), [stft(64, 480000, 400, 160, power=2)]),
    Row("stft 1024", "cuda", (0,), [stft(64, 2**18, 1024, 256)]),
    Row("training", "cuda", (0, 0), [trained_convolution(32, 1024)]),
    *(
        Row(f"{name} {n}", "cpu", (0,), [transform(name, type_name, n, 2**20)])
        for name, type_name in (("fft", "c64"), ("rfft", "f32"))
        for n in (30, 400, 1000, 1021, 1024, 44100)
    ),
    *(
        Row(f"{name} {side}", "cpu", (0,), [images(name, type_name, 2**23 // side**2, side)])
        for name, type_name in (("fft2", "c64"), ("rfft2", "f32"))
        for side in (64, 256, 1024)
    ),
]
