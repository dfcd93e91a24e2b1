"""Runs an operation on DTensors: each process calls it on its own shards."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from structjit._schema import Arrays, Options, Schema
from structjit._torch.tangents import Call

#: For one axis of the mesh, the axis of each tensor that is sharded over it.
Axes = dict[str, int]


def call_on_shards(call: Call, operation: Schema, inputs: Arrays, options: Options) -> Any:
    """Autograd follows the moves between placements, so this serves the backward pass too."""
    if operation.written:
        raise NotImplementedError(f"{operation.name} writes in place, so pass it local tensors")
    names = [parameter.name for parameter in operation.inputs]
    mesh = next(tensor.device_mesh for tensor in inputs if isinstance(tensor, DTensor))
    whole = [Replicate()] * mesh.ndim
    tensors: dict[str, DTensor] = {}
    for name, tensor in zip(names, inputs, strict=True):
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != mesh:
                raise ValueError(f"{name} is on {tensor.device_mesh}, but another is on {mesh}")
            tensors[name] = tensor
        elif isinstance(tensor, Tensor):
            tensors[name] = DTensor.from_local(tensor, mesh, whole, run_check=False)
    plan: list[Axes] = []
    for _ in range(mesh.ndim):
        plan.append(_choose(operation, options, tensors, mesh.shape, plan))

    def local(name: str) -> Tensor:
        tensor = tensors[name]
        placements = _placements(plan, name, tensor.ndim)
        # Each process has only its own part's share of the gradient of a tensor that all read.
        of_gradient = [
            Partial() if axes and name not in axes else placement
            for axes, placement in zip(plan, placements, strict=True)
        ]
        return tensor.redistribute(mesh, placements).to_local(grad_placements=of_gradient)

    def joined(name: str, result: Tensor) -> DTensor:
        shape = list(result.shape)
        for axes in plan:
            if axes:
                shape[axes[name]] = _extent(axes, tensors)
        return DTensor.from_local(
            result.contiguous(),
            mesh,
            _placements(plan, name, result.ndim),
            run_check=False,
            shape=tuple(shape),  # type: ignore[arg-type]
            stride=make_contiguous_strides_for(shape),
        )

    shards = [local(n) if n in tensors else given for n, given in zip(names, inputs, strict=True)]
    results = call(operation, tuple(shards), options)
    if not isinstance(results, tuple):
        return joined(operation.outputs[0].name, results)
    pairs = zip(operation.outputs, results, strict=True)
    return tuple(None if result is None else joined(p.name, result) for p, result in pairs)


def _placements(plan: list[Axes], name: str, rank: int) -> list[Placement]:
    return [Shard(axes[name] + rank) if name in axes else Replicate() for axes in plan]


def _extent(axes: Axes, tensors: Mapping[str, DTensor]) -> int:
    return max([tensors[name].shape[axis] for name, axis in axes.items() if name in tensors])


def _choose(
    operation: Schema,
    options: Options,
    tensors: Mapping[str, DTensor],
    mesh_shape: tuple[int, ...],
    earlier: list[Axes],
) -> Axes:
    """For the next axis of the mesh: a split that the data has, or else that another tensor has."""
    split, place = operation.split, len(earlier)
    if split is None or split.data not in tensors:
        return {}
    rank = tensors[split.data].ndim
    chosen: Axes = {}
    for axis in range(-rank, 0):
        axes = {
            name: own
            for name, own in split.axes(options, rank, axis).items()
            if name not in tensors or (-own <= tensors[name].ndim and tensors[name].shape[own] != 1)
        }
        inputs = {name: tensors[name] for name in axes if name in tensors}
        sharded = [
            name
            for name, tensor in inputs.items()
            if tensor.placements[place] == Shard(axes[name] + tensor.ndim)
        ]
        if not sharded:
            continue
        sizes = [size for size, other in zip(mesh_shape, earlier, strict=False) if other == axes]
        parts, extent = math.prod(sizes) * mesh_shape[place], _extent(axes, tensors)
        # Extents that do not fit are left whole, for the library to refuse.
        fits = [
            own == extent
            or (split.groups.get(name) == axis + rank and own % parts == 0 == extent % own)
            for name, own in [(name, tensor.shape[axes[name]]) for name, tensor in inputs.items()]
        ]
        if all(fits) and (split.data in sharded or not chosen):
            chosen = axes
    return chosen
