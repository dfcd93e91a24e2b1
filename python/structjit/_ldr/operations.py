"""The family's operations, which all have a gradient for each of their tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from structjit import _native
from structjit._arrays import Array, Framework
from structjit._operation import Operation
from structjit._schema import Gradient

#: The parts of an operator, in the order of the library's `Bands`. With none it is a shift.
BANDS = ("subdiag", "diag", "superdiag", "top_right", "bottom_left")

Gradients = tuple[Array | None, ...]


def _autocast(dtype: Any, *arguments: Any) -> tuple[Any, ...]:
    """There are no 16-bit kernels, so autocast widens what has been cast down."""
    import torch

    narrow = (torch.float16, torch.bfloat16)
    return tuple(
        a.float() if isinstance(a, torch.Tensor) and a.dtype in narrow else a for a in arguments
    )


def _differentiable(
    name: str,
    tensors: Sequence[str],
    options: Sequence[str],
    forward: Callable[..., Array],
    backward: Callable[..., None],
) -> Operation:
    """Makes an operation, and the one that gives its gradients.

    Args:
        name: The operator's.
        tensors: The first arguments, in PyTorch's notation. Each has a gradient.
        options: The others. Any tensor among them holds indices, and comes first.
        forward: As `compute` in `Operation`.
        backward: Takes the framework, the arrays for the gradients, grad_y and the arguments.
    """
    count = len(tensors)
    indices = tuple(option.split()[1] for option in options if option.startswith("Tensor"))
    saved = count + len(indices)
    arguments = ", ".join([*tensors, *options])

    def compute_gradients(framework: Framework, grad_y: Array, *rest: Any) -> Gradients:
        *given, wanted = rest
        gradients = tuple(
            framework.empty(tensor, tensor.shape) if wanted >> index & 1 else None
            for index, tensor in enumerate(given[:count])
        )
        backward(framework, gradients, grad_y, *given)
        return gradients

    of_gradients = Operation(
        f"{name}_backward(Tensor grad_y, {arguments}, int wanted)"
        f" -> ({', '.join(['Tensor'] * count)})",
        compute_gradients,
        own_arrays=indices,
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
        ctx.save_for_backward(*inputs[:saved])
        ctx.options = inputs[saved:]

    def differentiate(ctx: Any, grad_y: Array) -> Gradients:
        wanted = sum(1 << index for index, needed in enumerate(ctx.needs_input_grad) if needed)
        gradients = of_gradients.call(grad_y, *ctx.saved_tensors, *ctx.options, wanted)
        kept = (grad if wanted >> index & 1 else None for index, grad in enumerate(gradients))
        return *kept, *[None] * len(options)

    return Operation(
        f"{name}({arguments}) -> Tensor", forward, Gradient(save, differentiate), _autocast, indices
    )


def _krylov(
    framework: Framework, v: Array, x: Array, subdiag: Array | None, corner: float, transposed: bool
) -> Array:
    leading = (*x.shape[:-1], *v.shape[:1]) if transposed else x.shape[:-2]
    y = framework.empty(x, (*leading, *x.shape[-1:]))
    framework.launch(_native.krylov_multiply, (v, x, subdiag), (y,), corner, transposed)
    return y


def _krylov_backward(framework: Framework, gradients: Gradients, *arguments: Any) -> None:
    framework.launch(_native.krylov_multiply_backward, arguments[:4], gradients, *arguments[4:])


def _split_bands(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Groups the bands of two operators, which the options follow."""
    count = len(BANDS)
    return arguments[:count], arguments[count : 2 * count], *arguments[2 * count :]


def _ldr(
    framework: Framework, x: Array, g: Array, h: Array, bias: Array | None, *rest: Any
) -> Array:
    y = framework.empty(x, x.shape)
    framework.launch(_native.ldr_multiply, (x, g, h, bias), (y,), *_split_bands(rest))
    return y


def _ldr_backward(framework: Framework, gradients: Gradients, *arguments: Any) -> None:
    grad_y, x, g, h, _, *rest = arguments
    a, b, *options = _split_bands(rest)
    framework.launch(
        _native.ldr_multiply_backward,
        (grad_y, x, g, h),
        gradients[:4],
        *(a, b, *_split_bands(gradients[4:]), *options),
    )


def _fastfood(framework: Framework, x: Array, *others: Array | None) -> Array:
    y = framework.empty(x, x.shape)
    framework.launch(_native.fastfood_multiply, (x, *others), (y,))
    return y


def _fastfood_backward(framework: Framework, gradients: Gradients, *arguments: Any) -> None:
    *tensors, _, permutation = arguments
    framework.launch(_native.fastfood_multiply_backward, (*tensors, permutation), gradients)


KRYLOV = _differentiable(
    "krylov_multiply",
    ["Tensor v", "Tensor x", "Tensor? subdiag"],
    ["float corner", "bool transposed"],
    _krylov,
    _krylov_backward,
)
LDR = _differentiable(
    "ldr_multiply",
    ["Tensor x", "Tensor g", "Tensor h", "Tensor? bias"]
    + [f"Tensor? {side}_{band}" for side in "ab" for band in BANDS],
    ["float a_corner", "float b_corner", "bool reversed"],
    _ldr,
    _ldr_backward,
)
FASTFOOD = _differentiable(
    "fastfood_multiply",
    ["Tensor x", "Tensor s", "Tensor g", "Tensor b", "Tensor? bias"],
    ["Tensor permutation"],
    _fastfood,
    _fastfood_backward,
)
