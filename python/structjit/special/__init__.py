"""Exact transforms as PyTorch layers, whose parameters can then be trained.

The arguments and state_dict keys are those of `torch_structured.butterfly.special`. Parameters are
computed in float64 and rounded once: to the precision of the tensor arguments and on their device,
or else to PyTorch's defaults.
"""

from structjit.special._convolution import (
    circulant,
    conv1d_circular_multichannel,
    conv1d_circular_singlechannel,
    conv2d_circular_multichannel,
    toeplitz,
)
from structjit.special._cosine import acdc, dct, dst
from structjit.special._fourier import (
    fft,
    fft2d,
    fft2d_unitary,
    fft_unitary,
    ifft,
    ifft2d,
    ifft2d_unitary,
    ifft_unitary,
)
from structjit.special._walsh import fastfood, hadamard, hadamard_diagonal, wavelet_haar

__all__ = [
    "acdc",
    "circulant",
    "conv1d_circular_multichannel",
    "conv1d_circular_singlechannel",
    "conv2d_circular_multichannel",
    "dct",
    "dst",
    "fastfood",
    "fft",
    "fft2d",
    "fft2d_unitary",
    "fft_unitary",
    "hadamard",
    "hadamard_diagonal",
    "ifft",
    "ifft2d",
    "ifft2d_unitary",
    "ifft_unitary",
    "toeplitz",
    "wavelet_haar",
]
