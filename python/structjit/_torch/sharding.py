"""Runs an operation on DTensors: each process calls it on its own shards."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from structjit._schema import Arrays, Options, Schema

#: For one axis of the mesh, the axis of each tensor that is sharded over it.
Axes = dict[str, int]
Placements = Sequence[Placement]


class _Move(NamedTuple):
    """Between a whole tensor and one process's part."""

    mesh: DeviceMesh
    shape: tuple[int, ...]
    #: None for a plain tensor, which is the same in every process.
    whole: Placements | None
    part: Placements
    part_of_gradient: Placements

    def adjoint(self) -> "_Move":
        return self._replace(part=self.part_of_gradient, part_of_gradient=self.part)

    def assembled(self, local: Tensor, placements: Placements) -> DTensor:
        shape = torch.Size(self.shape)
        strides: Any = make_contiguous_strides_for(shape)
        return DTensor.from_local(local, self.mesh, placements, shape=shape, stride=strides)


# DTensor's own `to_local` and `from_local` would drop a second derivative without a word.
class _ToPart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Tensor, move: _Move) -> Tensor:
        ctx.move = move
        if isinstance(whole, DTensor):
            # A gradient need not be placed as its tensor was.
            tensor = move.assembled(whole.to_local().detach(), whole.placements)
        else:
            tensor = move.assembled(whole.detach(), [Replicate()] * move.mesh.ndim)
        return tensor.redistribute(move.mesh, move.part).to_local().detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _ToWhole.apply(grad, ctx.move.adjoint()), None  # type: ignore[no-untyped-call]


class _ToWhole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, move: _Move) -> Tensor:
        ctx.move = move
        whole = move.assembled(part.detach().contiguous(), move.part)
        if move.whole is None:
            return whole.full_tensor()
        placements = [given if given.is_shard() else Replicate() for given in move.whole]
        # As for PyTorch's own operators, a replicated tensor's gradient may stay a pending sum.
        # PyTorch 2.6 goes wrong where it differentiates one.
        summed = [Replicate() if own.is_partial() else own for own in move.part]
        if placements == summed and not ctx.needs_input_grad[0]:
            return whole
        return whole.redistribute(move.mesh, placements)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _ToPart.apply(grad, ctx.move.adjoint()), None  # type: ignore[no-untyped-call]


def call_on_shards(
    call: Callable[[Arrays], Any], operation: Schema, inputs: Arrays, options: Options
) -> Any:
    """`call` takes the local inputs. Autograd follows the moves around it."""
    if operation.pools:
        raise NotImplementedError(
            f"{operation.name} uses {operation.pools[0]} in place, so pass it local tensors"
        )
    names = [parameter.name for parameter in operation.inputs[: len(inputs)]]
    tensors = {n: t for n, t in zip(names, inputs, strict=True) if isinstance(t, Tensor)}
    mesh = next(tensor.device_mesh for tensor in inputs if isinstance(tensor, DTensor))
    for name, tensor in tensors.items():
        place = tensor.device_mesh if isinstance(tensor, DTensor) else tensor.device.type
        if place not in (mesh, mesh.device_type, "meta"):
            raise ValueError(f"{name} is on {place}, but another argument is on {mesh}")
    plan: list[Axes] = []
    for _ in range(mesh.ndim):
        plan.append(_choose(operation, options, tensors, mesh.shape, plan))

    def part(name: str) -> Any:
        tensor = tensors[name]
        placements = _placements(plan, name, tensor.ndim)
        # Each process has only its own share of the gradient of a tensor that all of them read.
        of_gradient = [
            Partial() if axes and name not in axes else placement
            for axes, placement in zip(plan, placements, strict=True)
        ]
        given = tensor.placements if isinstance(tensor, DTensor) else None
        move = _Move(mesh, tuple(tensor.shape), given, placements, of_gradient)
        return _ToPart.apply(tensor, move)  # type: ignore[no-untyped-call]

    def whole(name: str, result: Tensor | None) -> Any:
        if result is None:
            return None
        shape, placements = list(result.shape), _placements(plan, name, result.ndim)
        for axes in filter(None, plan):
            shape[axes[name]] = _extent(axes, tensors)
        move = _Move(mesh, tuple(shape), placements, placements, placements)
        return _ToWhole.apply(result, move)  # type: ignore[no-untyped-call]

    results = call(
        tuple(part(n) if n in tensors else t for n, t in zip(names, inputs, strict=True))
    )
    if not isinstance(results, tuple):
        return whole(operation.outputs[0].name, results)
    return tuple(whole(p.name, r) for p, r in zip(operation.outputs, results, strict=True))


def _placements(plan: list[Axes], name: str, rank: int) -> list[Placement]:
    return [Shard(axes[name] % rank) if name in axes else Replicate() for axes in plan]


def _extent(axes: Axes, tensors: Mapping[str, Tensor]) -> int:
    return max(tensors[name].shape[axis] for name, axis in axes.items() if name in tensors)


def _choose(
    operation: Schema,
    options: Options,
    tensors: Mapping[str, Tensor],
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
        grouped = {name for name, along in split.groups.items() if along == axis + rank}
        axes = dict(split.axes(options, rank, axis))
        for name in axes.keys() & tensors.keys():
            shape, may_be_one = tensors[name].shape, name in grouped or name in split.broadcasts
            if -axes[name] > len(shape) or (may_be_one and shape[axes[name]] == 1):
                del axes[name]
        inputs = {name: tensors[name] for name in axes if name in tensors}
        sharded = [
            name
            for name, tensor in inputs.items()
            if isinstance(tensor, DTensor)
            and tensor.placements[place] == Shard(axes[name] + tensor.ndim)
        ]
        if not sharded:
            continue
        sizes = [size for size, other in zip(mesh_shape, earlier, strict=False) if other == axes]
        parts, extent = math.prod(sizes) * mesh_shape[place], _extent(axes, tensors)
        # Extents that do not fit are left whole, for the library to refuse.
        fits = all(
            own == extent or (name in grouped and own > 0 and own % parts == 0 == extent % own)
            for name, own in ((name, tensor.shape[axes[name]]) for name, tensor in inputs.items())
        )
        # A group cannot be empty, as the last of uneven shards may be.
        fits &= extent % parts == 0 or not (grouped & tensors.keys()) - axes.keys()
        if fits and (split.data in sharded or not chosen):
            chosen = axes
    return chosen
