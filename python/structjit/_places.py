"""Where arrays live, and how they get there. No framework is imported until needed."""

import contextlib
import importlib.util
from typing import Any, NamedTuple

import numpy as np

from structjit import _native
from structjit._arrays import Array, Framework, wrong_kind
from structjit._imports import imported
from structjit._numpy import NUMPY


class Place(NamedTuple):
    """A framework, and one of its devices: a `torch.device`, or the index of CuPy's GPU."""

    framework: str
    device: Any = None

    @property
    def is_gpu(self) -> bool:
        return self.framework == "cupy" or (
            self.framework == "torch" and self.device.type == "cuda"
        )

    def __str__(self) -> str:
        if self.framework == "torch":
            return str(self.device)
        return f"cuda:{self.device}" if self.is_gpu else "cpu"


HOST = Place("numpy")

# To NumPy, "f16" would be a float of 16 bytes.
_SHORT_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def is_instance(value: object, module: str, name: str) -> bool:
    found = imported(module)
    return found is not None and isinstance(value, getattr(found, name))


def namespace_of(array: Array) -> Any:
    """NumPy, PyTorch or CuPy."""
    torch = imported("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return torch
    cupy = imported("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def place_of(array: Array, name: str = "the array") -> Place:
    if isinstance(array, np.ndarray):
        return HOST
    if is_instance(array, "torch", "Tensor"):
        import structjit._torch.tensors

        # Every conversion starts here, and PyTorch's own would read the freed memory.
        structjit._torch.tensors.check_storage(name, array)
        return Place("torch", array.device)
    if is_instance(array, "cupy", "ndarray"):
        return Place("cupy", array.device.id)
    raise wrong_kind(name, array, "a NumPy, PyTorch or CuPy array")


def choose_place(current: Place, device: Any = None, dtype: Any = None) -> Place:
    """The framework stays if it can serve `device` and `dtype`. Otherwise PyTorch is preferred."""
    if is_instance(device, "cupy.cuda", "Device"):
        return Place("cupy", device.id)
    wants_torch = (
        current.framework == "torch"
        or is_instance(device, "torch", "device")
        or is_instance(dtype, "torch", "dtype")
        or (dtype is not None and type_name(dtype) == "bfloat16")
    )
    if not wants_torch:
        if device is None:
            return current
        kind, _, index = str(device).partition(":")
        if kind == "cpu":
            return HOST
        if kind == "cuda" and (current.is_gpu or importlib.util.find_spec("torch") is None):
            import cupy

            return Place("cupy", int(index or cupy.cuda.Device().id))
    import torch

    # This fills in the index of the current GPU.
    return Place("torch", torch.empty(0, device=str(current) if device is None else device).device)


def type_name(dtype: Any) -> str:
    """Takes NumPy's and PyTorch's types, their names, and the short names of a workload."""
    name = str(dtype).removeprefix("torch.")
    if name in _SHORT_NAMES:
        return _SHORT_NAMES[name]
    if name == "bfloat16" or is_instance(dtype, "torch", "dtype"):
        return name
    return str(np.dtype(dtype).name)


def move(array: Array, place: Place) -> Array:
    """It copies only between devices, and what PyTorch cannot share."""
    current = place_of(array)
    if current == place:
        return array
    if place.framework == "torch":
        import torch
        from torch.utils.dlpack import from_dlpack

        if current.framework != "torch":
            array = from_dlpack(array) if current.is_gpu else torch.from_numpy(_plain(array))
        return array.to(place.device)
    if type_name(array.dtype) == "bfloat16":
        raise TypeError("only PyTorch has bfloat16; convert the matrix with astype first")
    if current.framework == "torch":
        array = array.detach() if current.is_gpu and place.is_gpu else array.numpy(force=True)
    if place.framework == "numpy":
        return array.get() if current.framework == "cupy" else array
    import cupy

    with cupy.cuda.Device(place.device):
        return cupy.asarray(array)


def _plain(array: Array) -> Array:
    """A copy if PyTorch cannot share this NumPy array's memory."""
    whole_steps = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if whole_steps and array.dtype.isnative and array.flags.writeable:
        return array
    return array.astype(array.dtype.newbyteorder("="), "C")


def usable_in_training(framework: str) -> contextlib.AbstractContextManager[Any]:
    """A tensor that is made in inference mode cannot be saved for a backward pass."""
    if framework != "torch":
        return contextlib.nullcontext()
    import torch

    return torch.inference_mode(False)


def on_host(name: str, array: Array) -> Array:
    """The argument `name` as the library takes it from NumPy, where bfloat16 becomes float32."""
    values = move(array.float() if type_name(array.dtype) == "bfloat16" else array, HOST)
    return NUMPY.admit(name, values, values)


def stream_on(place: Place) -> _native.Stream:
    """The framework's current stream on that device."""
    framework: Framework = NUMPY
    if place.framework == "torch":
        from structjit._torch.tensors import TORCH

        framework = TORCH
    elif place.framework == "cupy":
        from structjit._cupy import CUPY

        framework = CUPY
    anchor = move(np.zeros(1, np.float32), place)
    return framework.stream(framework.admit("device", anchor, anchor))
