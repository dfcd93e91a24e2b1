"""PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import _C, Tensor

from structjit import _native
from structjit._arrays import (
    CPU,
    ELEMENT_TYPES,
    Framework,
    borrow_stream,
    wrong_element_type,
    wrong_kind,
)
from structjit._schema import Arrays, Options, Schema

DTYPES = frozenset(getattr(torch, name) for name in ELEMENT_TYPES)

# The table, which is several times faster than a capsule, is absent from older versions.
_native.add_reader(Tensor, _C._to_dlpack, getattr(Tensor, "__dlpack_c_exchange_api__", None))


def check_storage(name: str, tensor: Tensor) -> None:
    """FSDP, for one, frees the storage of tensors that live on."""
    if torch.compiler.is_compiling() or type(tensor) not in (Tensor, torch.nn.Parameter):
        return
    if not _C._has_storage(tensor) or _C._functorch.is_functorch_wrapped_tensor(tensor):
        return
    if tensor.untyped_storage().nbytes() == 0 < tensor.numel() and not tensor._is_zerotensor():
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but its storage was freed")


class Torch(Framework):
    #: Every `fill` replaces it.
    _fills = object()

    def admit(self, name: str, array: object, first: Tensor, also: str = "") -> Tensor:
        """Lazy conjugates and negations are left to the dispatcher, which resolves them."""
        if not isinstance(array, Tensor):
            raise wrong_kind(name, array, "a PyTorch tensor, like the first argument")
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{name} is sparse or nested, but must be a dense tensor")
        if array.dtype not in DTYPES and not (also and array.dtype is getattr(torch, also)):
            raise wrong_element_type(name, array.dtype, also)
        if array.device != first.device:
            raise ValueError(
                f"{name} is on {array.device}, but the first argument is on {first.device}"
            )
        if not (array.is_cuda or array.is_cpu or array.is_meta):
            raise ValueError(f"{name} is on {array.device}, but must be on cpu or cuda")
        check_storage(name, array)
        return array

    def check_in_place(self, name: str, array: Tensor, is_written: bool) -> None:
        """No tensor is copied, and none is read-only."""

    def empty(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        # PyTorch parses separate extents a microsecond sooner than a sequence of them.
        return like.new_empty(*shape) if shape else like.new_empty(())

    def empty_of(self, dtype: Any, like: Tensor, shape: Sequence[int]) -> Tensor:
        return like.new_empty(shape, dtype=getattr(torch, dtype) if type(dtype) is str else dtype)

    # Inductor's allocators, which go round the parser of arguments and the dispatcher.
    empty_on_cpu = staticmethod(_C._dynamo.guards._empty_strided_cpu)  # type: ignore[attr-defined]
    empty_on_gpu = staticmethod(_C._dynamo.guards._empty_strided_cuda)  # type: ignore[attr-defined]
    empty_like = staticmethod(torch.empty_like)  # type: ignore[assignment]

    def empty_matrix_like(self, like: Tensor, rows: int) -> Tensor:
        down, across = like.stride()
        if 0 < down < across:
            return like.new_empty_strided((rows, like.shape[1]), (1, rows or 1))
        return like.new_empty(rows, like.shape[1])

    def empty_with_width(self, like: Tensor, width: int) -> Tensor:
        if like.ndim != 4 or like.stride(1) >= like.stride(2):
            return self.empty(like, (*like.shape[:-1], width))
        batch, heads, length, _ = like.shape
        # In place, since autograd would not let a result that is a view be changed.
        return self.empty(like, (batch, length, heads, width)).transpose_(1, 2)

    def stream(self, array: Tensor) -> _native.Stream:
        gpu = array.get_device()
        deterministic = _C._get_deterministic_algorithms()
        if gpu == CPU:
            return borrow_stream(self, CPU, 0, deterministic, torch.get_num_threads())
        return borrow_stream(self, gpu, _C._cuda_getCurrentRawStream(gpu), deterministic, 0)

    def scratch(self, gpu: int, count: int) -> Tensor | int | None:
        try:
            # An address comes from the same allocator as a tensor, but only for the current GPU.
            if gpu != CPU and gpu == _C._cuda_getDevice():
                stream = _C._cuda_getCurrentRawStream(gpu)
                return _C._cuda_cudaCachingAllocator_raw_alloc(4 * count, stream)
            return torch.empty(count, dtype=torch.float32, device="cpu" if gpu == CPU else gpu)
        except RuntimeError as error:
            # The CPU's allocator has no error class of its own.
            if gpu == CPU or isinstance(error, torch.OutOfMemoryError):
                return None
            raise

    def release(self, address: int) -> None:
        _C._cuda_cudaCachingAllocator_raw_delete(address)

    def cached_bytes(self, gpu: int) -> int:
        if gpu == CPU:
            return 0
        return torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)

    def first_results(self, operation: Schema, inputs: Arrays, options: Options) -> tuple[Any, Any]:
        """The results, and their layouts unless it takes more than those to make them again."""

        def layout(tensor: Tensor | None) -> Any:
            return (
                tensor if tensor is None else (tuple(tensor.shape), tensor.stride(), tensor.dtype)
            )

        fills = self._fills
        results = operation.results(self, options, *inputs)
        if self._fills is not fills:
            return results, None
        return results, [*map(layout, results)] if isinstance(results, tuple) else layout(results)

    def fill(self, array: Tensor, value: float) -> Tensor:
        self._fills = object()
        return array.fill_(value)


class FakeTorch(Torch):
    """Fake and meta tensors, which have a shape and strides but no values."""

    has_values = False

    def launch(self, function: _native.Function, *arguments: Any) -> None:
        pass


TORCH = Torch()
FAKE_TORCH = FakeTorch()
