"""Structured operators for NVIDIA GPUs and CPUs, compiled and tuned where they run.

Functions take NumPy, PyTorch or CuPy arrays, and return the same kind on the same device. The
PyTorch layers are in `structjit.nn` and `structjit.special`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from structjit import _native
from structjit._associative_scan import associative_scan
from structjit._attention.functions import attention, block_sparse_attention, local_attention
from structjit._attention.mask import BlockMask
from structjit._attention.merge import merge_attention
from structjit._attention.pages import append_to_pages, paged_attention
from structjit._block_sparse.matrix import BlockSparse
from structjit._block_sparse.products import sampled_product, spmm, spmv
from structjit._butterfly import butterfly_multiply, diag_mult, hadamard_transform
from structjit._causal_conv import causal_conv1d, causal_conv1d_step
from structjit._deploy import warm_up
from structjit._fft.convolution import (
    FilterSpectrum,
    circulant_multiply,
    fftconv,
    fftconv_spectrum,
    toeplitz_multiply,
)
from structjit._fft.scipy_backend import scipy_backend
from structjit._fft.several_axes import (
    dctn,
    dstn,
    fft2,
    fftn,
    idctn,
    idstn,
    ifft2,
    ifftn,
    irfft2,
    irfftn,
    rfft2,
    rfftn,
)
from structjit._fft.stft import istft, stft
from structjit._fft.transforms import dct, dst, fft, idct, idst, ifft, irfft, rfft
from structjit._fft.welch import welch
from structjit._iir import lfilter, sosfilt
from structjit._ldr import (
    krylov_multiply,
    krylov_transpose_multiply,
    toeplitz_krylov_multiply,
    toeplitz_krylov_transpose_multiply,
)
from structjit._learned import LearnedButterfly, factorize_butterfly, learn_butterfly, learn_fft
from structjit._linear_attention import linear_attention, linear_attention_step, ssd, ssd_step
from structjit._monarch import blockdiag_butterfly_multiply, blockdiag_multiply, project_to_monarch
from structjit._native import Error
from structjit._runtime import configure, set_log_level, settings, stats
from structjit._scan import linear_recurrence
from structjit._selective_scan import selective_scan, selective_scan_step
from structjit._user.function import UserFunction
from structjit._user.kernel import Kernel

__all__ = [
    "BlockMask",
    "BlockSparse",
    "Error",
    "FilterSpectrum",
    "Kernel",
    "LearnedButterfly",
    "UserFunction",
    "append_to_pages",
    "associative_scan",
    "attention",
    "block_sparse_attention",
    "blockdiag_butterfly_multiply",
    "blockdiag_multiply",
    "butterfly_multiply",
    "causal_conv1d",
    "causal_conv1d_step",
    "circulant_multiply",
    "configure",
    "dct",
    "dctn",
    "diag_mult",
    "dst",
    "dstn",
    "factorize_butterfly",
    "fft",
    "fft2",
    "fftconv",
    "fftconv_spectrum",
    "fftn",
    "hadamard_transform",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "irfft",
    "irfft2",
    "irfftn",
    "istft",
    "krylov_multiply",
    "krylov_transpose_multiply",
    "learn_butterfly",
    "learn_fft",
    "lfilter",
    "linear_attention",
    "linear_attention_step",
    "linear_recurrence",
    "local_attention",
    "merge_attention",
    "paged_attention",
    "project_to_monarch",
    "rfft",
    "rfft2",
    "rfftn",
    "sampled_product",
    "scipy_backend",
    "selective_scan",
    "selective_scan_step",
    "set_log_level",
    "settings",
    "sosfilt",
    "spmm",
    "spmv",
    "ssd",
    "ssd_step",
    "stats",
    "stft",
    "toeplitz_krylov_multiply",
    "toeplitz_krylov_transpose_multiply",
    "toeplitz_multiply",
    "warm_up",
    "welch",
]
__version__: str = _native.version()

# Tracebacks and pickles name the public place.
Error.__module__ = BlockMask.__module__ = BlockSparse.__module__ = __name__
FilterSpectrum.__module__ = UserFunction.__module__ = __name__
Kernel.__module__ = LearnedButterfly.__module__ = __name__

if TYPE_CHECKING:
    from structjit import nn as nn
    from structjit import special as special
    from structjit import transformers as transformers
else:

    def __getattr__(name: str) -> ModuleType:
        # These import PyTorch, so they wait until they are asked for.
        if name in ("nn", "special", "transformers"):
            return importlib.import_module(f"structjit.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
