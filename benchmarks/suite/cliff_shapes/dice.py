"""Draws sizes and layouts, and adds peers to a workload."""

import random
from dataclasses import replace

import torch
from torch import Tensor

from suite.attention_peers import PYTORCH
from suite.rows import Function, Peer, Workload

NARROW = ("f32", "f16", "bf16")
REAL = (*NARROW, "f64")
ALL_TYPES = (*REAL, "c64")


class Dice(random.Random):
    """Sizes are given as powers of two, and are as likely in one octave as in the next."""

    def __init__(self, seed: str, *, device: str) -> None:
        super().__init__(seed)
        self.device, self.on_gpu = device, device == "cuda"

    def odd(self, low: float, high: float) -> int:
        return int(2 ** self.uniform(low, high)) | 1

    def length(self, low: int, high: int) -> int:
        """Odd, a multiple of 8, or a power of two."""
        odd = self.odd(low, high)
        return self.choice([odd, odd, -(-odd // 8) * 8, 1 << self.randint(low, high)])

    def batch(self, values_in_each: int) -> int:
        """1, or an odd number that keeps to a size at which the reference is quick."""
        values = self.odd(18, 24) if self.on_gpu else self.odd(14, 20)
        return 1 if self.random() < 0.25 else values // values_in_each | 1


def _one_element_in(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def _in_wider_rows(tensor: Tensor) -> Tensor:
    return tensor.new_empty(*tensor.shape[:-1], tensor.shape[-1] + 3)[..., :-3].copy_(tensor)


def _on_copies(peer: Peer, data: slice) -> Peer:
    def load() -> Function:
        function = peer.load()

        def call(*inputs: Tensor) -> Tensor:
            copies = list(inputs)
            copies[data] = [t.clone(memory_format=torch.contiguous_format) for t in inputs[data]]
            return function(*copies)

        return call

    return replace(peer, load=load)


def maybe_unaligned(dice: Dice, workload: Workload, data: slice = slice(None)) -> Workload:
    """One time in three, the inputs in `data` become views.

    The peers so far then pay for a copy, since their kernels may fault on an unaligned address.
    """
    if dice.random() > 1 / 3:
        return workload
    name, view = dice.choice([("offset by 1", _one_element_in), ("padded rows", _in_wider_rows)])

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        inputs = list(workload.make_inputs(device))
        inputs[data] = map(view, inputs[data])
        return tuple(inputs)

    return replace(
        workload,
        description=f"{workload.description}, {name}",
        make_inputs=make_inputs,
        peers=[_on_copies(peer, data) for peer in workload.peers],
    )


def beside(workload: Workload, name: str, function: Function) -> Workload:
    return replace(workload, peers=[*workload.peers, Peer(name, lambda: function)])


def beside_pytorch(workload: Workload) -> Workload:
    """The reference, in the data's own type, is the one peer that is always there."""
    return beside(workload, PYTORCH, workload.reference)


def typed(type_name: str, workload: Workload) -> Workload:
    return replace(workload, description=f"{type_name} {workload.description}")


def with_sizes(workload: Workload, sizes: str) -> Workload:
    return replace(workload, description=f"{workload.description}, {sizes}")
