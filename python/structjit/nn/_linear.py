"""What lets a layer stand where a model expects `nn.Linear`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

_NO_MATRIX = (
    "a structured layer keeps no dense matrix, so its `weight` only tells its shape, dtype, device"
    " and requires_grad. Call the layer to multiply, and use its parameters() or"
    " reset_parameters() to change it"
)

#: The methods that need no values. `__get__` reads an attribute.
_INSPECTIONS = (
    "__get__",
    "__len__",
    "dim",
    "element_size",
    "get_device",
    "is_complex",
    "is_floating_point",
    "ndimension",
    "nelement",
    "numel",
    "size",
)
#: What `torch.compile` also asks of a tensor that outlives a graph break.
_LAYOUT = (
    "_is_view",
    "is_conj",
    "is_inference",
    "is_neg",
    "storage_offset",
    "stride",
    "untyped_storage",
)


class Placeholder(Tensor):
    """A tensor with no values.

    Its `__torch_function__` also turns PyTorch's encoder away from its fused kernel, which would
    multiply by `weight` and never call the layer.
    """

    #: The `_init_weights` of transformers then leaves the layer as its constructor made it.
    _is_hf_initialized = True

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if cls is _Trainable and func == Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
            return True
        if func.__name__ in _INSPECTIONS or (cls is not _Unallocated and func.__name__ in _LAYOUT):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
            if not isinstance(result, Tensor) or func == Tensor._base.__get__:  # type: ignore[union-attr]
                return result
        raise RuntimeError(_NO_MATRIX)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Placeholder(shape={tuple(self.shape)}, dtype={self.dtype}, device={self.device})"


class _Trainable(Placeholder):
    """`torch.compile` cannot make a leaf that requires a gradient, so this only says it does."""


class _Unallocated(Placeholder):
    """Also stops code that goes round `__torch_function__`. `torch.compile` cannot make one."""

    @classmethod
    def __torch_dispatch__(cls, *call: Any, **options: Any) -> NoReturn:
        raise RuntimeError(_NO_MATRIX)


if torch.__version__ < "2.8":
    torch._dynamo.config.traceable_tensor_subclasses.update((Placeholder, _Trainable))


class ImplicitLinear(nn.Module):
    """A linear layer whose matrix is never formed. It has `in_features` and `out_features`."""

    @property
    def weight(self) -> Tensor:
        """Has the matrix's shape, dtype, device and requires_grad. Any other use is an error."""
        weights = self._weights()
        shape, dtype, device = self._weight_shape(), self._weight_dtype(), weights[0].device
        trains = any(weight.requires_grad for weight in weights)
        if torch.compiler.is_dynamo_compiling():
            blank = torch.full((), math.nan, dtype=dtype, device=device).expand(shape)
            return blank.as_subclass(_Trainable if trains else Placeholder)
        return Tensor._make_wrapper_subclass(
            _Unallocated, shape, dtype=dtype, device=device, requires_grad=trains
        )

    @weight.setter
    def weight(self, value: Any) -> None:
        raise RuntimeError(_NO_MATRIX)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        # Assigning a parameter goes round the setter.
        if name == "weight":
            raise RuntimeError(_NO_MATRIX)
        super().register_parameter(name, param)

    def _weights(self) -> list[Tensor]:
        """The parameters that make up the matrix."""
        raise NotImplementedError

    def _weight_shape(self) -> tuple[Any, ...]:
        return self.out_features, self.in_features

    def _weight_dtype(self) -> torch.dtype:
        return self._weights()[0].dtype


def parameter_of(layer: nn.Module, name: str) -> Any:
    """`getattr`, which takes most of a microsecond to find a module's parameter."""
    parameters = layer._parameters
    # Pruning and parametrizations put an attribute in its place.
    return parameters[name] if name in parameters else getattr(layer, name)


def map_nested(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """One call for the rows of all of a nested tensor's sequences.

    `nn.TransformerEncoder` nests a padded batch after a look at its first layer alone.
    """
    if x.layout is torch.jagged or x.ndim < 3:
        raise TypeError(
            "a nested input must have the strided layout and hold sequences of rows;"
            " call the layer on the values() of a jagged one"
        )
    sequences = x.unbind()
    rows = function(torch.cat(sequences)).split([len(sequence) for sequence in sequences])
    return torch.nested.as_nested_tensor(list(rows))


def check_overrides(layer: type[nn.Module], *steps: str) -> None:
    """torch-structured's `forward` calls these methods. Ours would miss a change to them."""
    ours = f"{__package__}."
    if layer.__module__.startswith(ours) or not layer.forward.__module__.startswith(ours):
        return
    for step in steps:
        if step in vars(layer):
            raise TypeError(
                f"{layer.__name__} overrides {step}, which the fused forward does not call;"
                " override forward too"
            )


def kernel_types(data: torch.dtype, weights: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    """PyTorch's promotion, but 16-bit data stays as it is beside float32 weights."""
    if weights is torch.float32 and data in (torch.float16, torch.bfloat16):
        return data, weights
    common = torch.promote_types(data, weights)
    return common, common


def zero_padded(tensor: Tensor, count: int, *, in_front: bool = False) -> Tensor:
    """Along the last axis. `functional.pad` spoils a DTensor's gradient on a mesh of two axes."""
    zeros = tensor.new_zeros(*tensor.shape[:-1], count)
    return torch.cat([zeros, tensor] if in_front else [tensor, zeros], -1)


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    """Passes over what is no tensor, such as an absent bias."""
    # An exported `to` would assert the type that it met, which autocast may change.
    is_other = isinstance(tensor, Tensor) and tensor.dtype is not dtype
    return tensor.type(dtype) if is_other else tensor
