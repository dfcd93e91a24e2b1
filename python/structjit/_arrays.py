"""What an operation needs of an array framework, and how it launches the library's calls."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from structjit import _native


class _HasDLPack(Protocol):
    @property
    def __dlpack_device__(self) -> Any: ...


#: In public signatures: a NumPy, PyTorch or CuPy array, the same kind throughout a call.
ArrayT = TypeVar("ArrayT", bound=_HasDLPack)

#: An array of the framework at hand. Two of the three are optional, so it has no static type.
Array: TypeAlias = Any

#: The index that stands for the CPU where a GPU's is expected, as in PyTorch.
CPU = -1

ELEMENT_TYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


class Framework(ABC):
    """NumPy, PyTorch or CuPy."""

    #: False where only shapes are being worked out.
    has_values = True

    @abstractmethod
    def admit(self, name: str, array: object, first: Array, also: str = "") -> Array:
        """Returns the argument `name` in a form that DLPack can pass, or says what is wrong.

        `first` is the call's first array, which sets the framework and the device. `also` names a
        type that it may hold beside ELEMENT_TYPES.
        """

    def check_in_place(self, name: str, array: Array, is_written: bool) -> None:
        """Refuses an array that `admit` would copy, or that may not be written."""
        if is_written and not getattr(array.flags, "writeable", True):
            raise ValueError(f"{name} is read-only, but is written in place")
        if not array.dtype.isnative or any(step % array.itemsize for step in array.strides):
            raise ValueError(
                f"{name} is byte-swapped or a field of a record, so it cannot be used in place"
            )

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        """A row-major array with the type and the device of `like`."""

    @abstractmethod
    def empty_of(self, dtype: Any, like: Array, shape: Sequence[int]) -> Array:
        """As `empty`, but of this type, or the type with this name."""

    @abstractmethod
    def empty_like(self, like: Array) -> Array:
        """A dense array whose axes lie in memory in the same order as those of `like`."""

    @abstractmethod
    def empty_matrix_like(self, like: Array, rows: int) -> Array:
        """As `empty_like` for a matrix, but with another number of rows."""

    def empty_with_width(self, like: Array, width: int) -> Array:
        """With another last extent. Of four axes, the middle two keep their order in memory."""
        if like.ndim != 4 or like.strides[1] >= like.strides[2]:
            return self.empty(like, (*like.shape[:-1], width))
        batch, heads, length, _ = like.shape
        return self.empty(like, (batch, length, heads, width)).swapaxes(1, 2)

    @abstractmethod
    def stream(self, array: Array) -> _native.Stream:
        """The framework's current stream on the array's device."""

    @abstractmethod
    def scratch(self, gpu: int, count: int) -> Array | None:
        """`count` float32 elements for use on the current stream, or None if there is no room.

        They are an array, or an address that goes to `release` afterwards.
        """

    def release(self, address: int) -> None:
        raise NotImplementedError

    def cached_bytes(self, gpu: int) -> int:
        """How much free memory the framework's allocator keeps from the device."""
        return 0

    def copy(self, array: Array) -> Array:
        """A row-major copy."""
        result = self.empty(array, array.shape)
        result[...] = array
        return result

    def fill(self, array: Array, value: float) -> Array:
        """For a result that the library writes only in part."""
        array[...] = value
        return array

    def launch(
        self,
        function: _native.Function,
        inputs: tuple[Any, ...],
        outputs: Any,
        options: dict[str, Any],
    ) -> None:
        function.call(self.stream(inputs[0]), inputs, outputs, options)


@functools.lru_cache(maxsize=256)
def borrow_stream(
    framework: Framework,
    gpu: int,
    handle: int,
    deterministic: bool,
    num_threads: int,
    workers: int = 0,
) -> _native.Stream:
    """`deterministic` and `num_threads` are the framework's, and apply where ours say nothing.

    `workers` is one call's number of threads, which comes before both.
    """
    settings = _native.settings()
    settings.deterministic |= deterministic
    settings.num_threads = workers or settings.num_threads or num_threads
    allocate = functools.partial(framework.scratch, gpu)
    count_cached = functools.partial(framework.cached_bytes, gpu)
    return _native.borrow_stream(gpu, handle, settings, allocate, framework.release, count_cached)


def wrong_kind(name: str, value: object, needed: str) -> TypeError:
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    return TypeError(f"{name} has type {kind}, but must be {needed}")


def wrong_element_type(name: str, dtype: object, also: str = "") -> TypeError:
    taken = ", ".join(filter(None, (*ELEMENT_TYPES, also)))
    return TypeError(f"{name} holds {dtype}, but must hold one of {taken}")
