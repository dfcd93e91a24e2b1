"""An operator's rule for `torch.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from structjit._arrays import Array
from structjit._schema import Arrays, Batch, Options, Schema, Tensors

_MOST_AXES = 8

Dims = Sequence[int | None]


def _tensor_of(name: str) -> str:
    return name.removeprefix("grad_")


def _examples_first(count: int, tensor: Array, dim: int | None) -> Array:
    return tensor.expand(count, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def _join(forward: Schema, options: Options, tensors: Tensors, **axes: int) -> Tensors:
    operation = forward.backward if "grad_y" in tensors else forward
    assert operation is not None
    count = len(next(iter(tensors.values())))

    def joined(name: str, tensor: Array) -> Array:
        axis = axes.get(_tensor_of(name))
        return tensor if axis is None else tensor.movedim(0, axis - 1).flatten(axis - 1, axis)

    def parted(name: str, result: Array) -> Array:
        if (axis := axes.get(_tensor_of(name))) is None:
            return result
        return result.unflatten(axis, (count, result.shape[axis] // count)).movedim(axis - 1, 0)

    own = {name: joined(name, tensor) for name, tensor in tensors.items()}
    if "bias" in own:
        options = options | {"bias_shape": own["bias"].shape}
    given = {name: options[name] for name in operation.options if options.get(name) is not None}
    operator = getattr(torch.ops.structjit, operation.name)
    results = operator(*(own.get(p.name) for p in operation.inputs), **given)
    pairs = zip(
        operation.outputs, results if isinstance(results, tuple) else [results], strict=True
    )
    return {p.name: parted(p.name, r) for p, r in pairs if operation.is_wanted(p, options)}


def _fitted(gradient: Array, tensor: Array) -> Array:
    """The gradient of a tensor that was reshaped or broadcast. The examples come first in both."""
    if gradient.numel() != tensor.numel():
        ones = [1] * (gradient.ndim - tensor.ndim)
        gradient = gradient.sum_to_size(len(tensor), *ones, *tensor.shape[1:])
    return gradient.reshape(tensor.shape)


class BatchingRule:
    """Folds the examples into one call where the operation can take them, and else loops."""

    def __init__(self, operation: Schema, batch: Batch, operator: Callable[..., Any]) -> None:
        self._operation, self._batch, self._operator = operation, batch, operator
        self._names = batch.names.split()
        self._defaults = {name: option.default for name, option in operation.options.items()}

    def __call__(self, info: Any, dims: Dims, *inputs: Array, **given: Any) -> tuple[Any, Any]:
        options = self._defaults | given
        tensors = zip(self._operation.inputs, inputs, dims, strict=True)
        shapes = {
            parameter.name: [n for axis, n in enumerate(tensor.shape) if axis != dim]
            for parameter, tensor, dim in tensors
            if tensor is not None
        }
        run = self._looped if self._batch.each is None else self._side_by_side
        if info.batch_size == 0:
            run = self._empty
        elif self._folds(options, shapes, dims):
            run = self._folded
        results = run(info.batch_size, inputs, dims, options, shapes)
        return (results, (0,) * len(results)) if len(results) > 1 else (results[0], 0)

    def _folds(self, options: Options, shapes: dict[str, list[int]], dims: Dims) -> bool:
        operation = self._operation
        # The gradient of a shared tensor differs too, but one call would sum it.
        differing = [p for p, dim in zip(operation.inputs, dims, strict=True) if dim is not None]
        differing += [p for p in operation.outputs if operation.is_wanted(p, options)]
        return (
            all(_tensor_of(parameter.name) in self._names for parameter in differing)
            # The library explains what is wrong with too few axes, to one example.
            and all(
                self._least_axes(name) <= len(shape) < _MOST_AXES
                for name, shape in shapes.items()
                if _tensor_of(name) in self._names
            )
            and self._batch.applies(options, shapes)
        )

    def _least_axes(self, name: str) -> int:
        return 0 if _tensor_of(name) in self._batch.broadcasts else 1 + (self._batch.axis or 0)

    def _call(self, inputs: Sequence[Array], options: Options) -> Arrays:
        results = self._operator(*inputs, **options)
        return results if isinstance(results, tuple) else (results,)

    def _looped(self, count: int, inputs: Arrays, dims: Dims, options: Options, _: Any) -> Arrays:
        def example(index: int) -> list[Array]:
            return [
                t if dim is None else t.select(dim, index)
                for t, dim in zip(inputs, dims, strict=True)
            ]

        each = [self._call(example(index), options) for index in range(count)]
        return tuple(torch.stack(results) for results in zip(*each, strict=True))

    def _empty(self, count: int, inputs: Arrays, dims: Dims, options: Options, _: Any) -> Arrays:
        """One example of zeros gives the shapes, and keeps the results in autograd's graph."""
        pairs = list(zip(inputs, dims, strict=True))
        example = [t if dim is None else t.sum(dim, dtype=t.dtype) for t, dim in pairs]
        are_numbers = all(
            dim is None or t.is_floating_point() or t.is_complex() for t, dim in pairs
        )
        if are_numbers and self._batch.takes_zeros:
            return tuple(result[None][:0] for result in self._call(example, options))
        # Zeros are no pattern, permutation or invertible window, so nothing may run.
        shapes = self._call([t if t is None else t.detach().to("meta") for t in example], options)
        nothing = sum(t.sum().real for t in example if t is not None and t.requires_grad)
        empty = (inputs[0].new_empty(0, *own.shape, dtype=own.dtype) for own in shapes)
        return tuple((own + nothing).type(own.dtype) for own in empty)

    def _side_by_side(
        self, count: int, inputs: Arrays, dims: Dims, options: Options, shapes: Any
    ) -> Arrays:
        operation, forward, each = self._operation, self._operation.forward, self._batch.each
        assert each is not None
        tensors = {
            p.name: _examples_first(count, tensor, dim)
            for p, tensor, dim in zip(operation.inputs, inputs, dims, strict=False)
            if tensor is not None
        }
        pairs = zip(operation.inputs, dims, strict=False)
        own = options | {"shared": {p.name for p, dim in pairs if dim is None}}
        if operation is forward:
            # Only for one example can the library explain what is wrong with a shape.
            (first,) = self._looped(1, inputs, dims, options, shapes)
            result = each(_join, own, tensors)[forward.outputs[0].name]
            return (result.reshape(count, *first.shape[1:]),)

        grad = tensors["grad_y"]
        if options.get("with_grad_bias") and "bias" not in tensors:
            shape, dtype = options["bias_shape"], options["bias_dtype"]
            tensors["bias"] = grad.new_zeros((), dtype=dtype).expand(count, *shape)
        found = each(_join, own, tensors)
        return tuple(
            _fitted(found[p.name], tensors[_tensor_of(p.name)])
            if operation.is_wanted(p, options)
            else grad.new_empty(count, 0)
            for p in operation.outputs
        )

    def _folded(
        self, count: int, inputs: Arrays, dims: Dims, options: Options, shapes: dict[str, list[int]]
    ) -> Arrays:
        operation, axis, broadcasts = self._operation, self._batch.axis, self._batch.broadcasts
        rank = len(shapes[operation.inputs[0].name])

        def fold(name: str, tensor: Array, dim: int | None) -> Array:
            if tensor is None or _tensor_of(name) not in self._names:
                return tensor
            own = _examples_first(count, tensor, dim)
            if (fewer := broadcasts.get(_tensor_of(name))) is not None:
                own = own[(slice(None), *[None] * (rank - fewer - len(shapes[name])))]
            return own if axis is None else own.movedim(0, axis).flatten(axis, axis + 1)

        def unfold(name: str, result: Array) -> Array:
            if broadcasts.get(_tensor_of(name)) == 0:
                return result.reshape(count, *shapes[_tensor_of(name)])
            if axis is None:
                return result
            return result.unflatten(axis, (count, result.shape[axis] // count)).movedim(axis, 0)

        changed = dict(options)
        if options.get("axis", -1) >= 0:
            changed["axis"] += 1
        for name in self._names:
            if (shape := options.get(f"{name}_shape")) is not None:
                changed[f"{name}_shape"] = [count, *shape]
        names = [parameter.name for parameter in operation.inputs]
        results = self._call([fold(*own) for own in zip(names, inputs, dims, strict=True)], changed)
        return tuple(
            unfold(output.name, result)
            if operation.is_wanted(output, options)
            else result.expand(count, 0)
            for output, result in zip(operation.outputs, results, strict=True)
        )
