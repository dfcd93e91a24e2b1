"""Small NumPy arrays beside a GPU's tensors. A CUDA graph cannot capture their copy."""

import functools

import numpy as np
import torch
from torch import Tensor

from structjit import _native
from structjit._torch import is_traced
from structjit._torch.tensors import TORCH


def on_gpu(values: np.ndarray, dtype: str, like: Tensor) -> Tensor:
    """A capture finds the copy that an earlier call with the same values made."""
    if is_traced():
        return torch.as_tensor(values).to(getattr(torch, dtype)).to(like.device)
    tensor = _copy(values.astype(dtype).tobytes(), values.shape, dtype, like.device)
    if torch.cuda.is_current_stream_capturing():
        _native.retain_in_graph(TORCH.stream(like), tensor)
    else:
        tensor.record_stream(torch.cuda.current_stream(like.device))
    return tensor


@functools.lru_cache(16)
@torch.inference_mode(False)
def _copy(values: bytes, shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(values, dtype).reshape(shape), device=device)
