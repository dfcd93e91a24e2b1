"""Each family's workloads at awkward shapes, drawn at random, with the peers that take them."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from suite import attention, attention_peers, block_sparse, butterfly, fft, ldr, monarch, scan
from suite.attention_peers import CUDNN, FLASH, FLEX
from suite.attention_shapes import Shape
from suite.rows import DTYPES, Function, Peer, Workload
from suite.sparse_matrices import RandomMatrix
from suite.sparse_peers import BLOCKED_ELL, CSR, DENSE, TRITON

PYTORCH = attention_peers.PYTORCH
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


def _maybe_unaligned(dice: Dice, workload: Workload, data: slice = slice(None)) -> Workload:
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


def _beside(workload: Workload, name: str, function: Function) -> Workload:
    return replace(workload, peers=[*workload.peers, Peer(name, lambda: function)])


def _beside_pytorch(workload: Workload) -> Workload:
    """The reference, in the data's own type, is the one peer that is always there."""
    return _beside(workload, PYTORCH, workload.reference)


def _scan(dice: Dice) -> Workload:
    if dice.random() < 1 / 3:
        length, channels = dice.length(4, 12), dice.length(2, 9 if dice.on_gpu else 7)
        shape, axis = [dice.batch(length * channels), length, channels], 1
    else:
        length = dice.length(3, 20 if dice.on_gpu else 17)
        shape, axis = [dice.batch(length), length], -1
    row = scan.row("", dice.choice(ALL_TYPES), tuple(shape), (), axis, dice.device)
    return _beside_pytorch(_maybe_unaligned(dice, row.workloads[0]))


def _butterfly(dice: Dice) -> Workload:
    n = 1 << dice.randint(3, 16 if dice.on_gpu else 14)
    if dice.random() < 0.5:
        workload = butterfly.butterfly(dice.choice(ALL_TYPES), dice.batch(n), n, dice.device)
        return _beside_pytorch(_maybe_unaligned(dice, workload, slice(1, 2)))
    type_name = dice.choice(REAL)
    workload = butterfly.hadamard(type_name, n, dice.batch(n) * n)
    workload = _beside_pytorch(_maybe_unaligned(dice, workload))

    @cache
    def matrix() -> Tensor:
        return butterfly.plain_hadamard(torch.eye(n, dtype=DTYPES[type_name], device=dice.device))

    return _beside(workload, DENSE, lambda x: x @ matrix()) if n <= 2048 else workload


def _padded_convolution(u: Tensor, k: Tensor) -> Tensor:
    """At a power of two and in at least 32 bits, as a careful user of PyTorch would have it."""
    length, dtype = u.shape[-1], torch.promote_types(u.dtype, torch.float32)
    n = 2 << (length - 1).bit_length()
    spectrum = torch.fft.rfft(u.to(dtype), n) * torch.fft.rfft(k.to(dtype), n)
    y: Tensor = torch.fft.irfft(spectrum, n)[..., :length]
    return y.to(u.dtype)


def _fft(dice: Dice) -> Workload:
    n = dice.length(4, 17 if dice.on_gpu else 14)
    if dice.random() < 0.4:
        channels = dice.length(0, 6 if dice.on_gpu else 4)
        workload = fft.trained_convolution(dice.batch(channels * n), n, channels, dice.choice(REAL))
        return _beside(_maybe_unaligned(dice, workload, slice(1)), PYTORCH, _padded_convolution)
    name, type_name = dice.choice(
        [("fft", "c64"), ("ifft", "c64"), ("fft", "c128"), ("irfft", "c64")]
        + [(name, type_name) for name in ("rfft", "dct") for type_name in ("f32", "f64")]
    )
    workload = fft.transform(name, type_name, n, dice.batch(n) * n)
    return _beside_pytorch(_maybe_unaligned(dice, workload))


def _monarch(dice: Dice) -> Workload:
    blocks = dice.choice([2, 3, 4, 6, 8, 12, 16, 32, 64])
    n = blocks * dice.length(3, (13 if dice.on_gpu else 11) - blocks.bit_length() + 1)
    workload = monarch.monarch(dice.batch(n), n, blocks, dice.choice(ALL_TYPES))
    return _beside_pytorch(_maybe_unaligned(dice, workload, slice(1)))


def _ldr(dice: Dice) -> Workload:
    kind = dice.choice([kind for kind in ldr.KINDS if kind not in ldr.LEFT_TO_PYTORCH])
    # The reference forms whole Krylov matrices, and one peer takes a step for each column.
    high = 11 if dice.on_gpu and kind not in ldr.BY_THE_CLOCK else 8
    n = 1 << dice.randint(4, high) if kind == "f" else dice.length(4, high)
    workload = ldr.workload(kind, n, dice.device, dice.batch(16 * n), dice.choice(["f32", "f64"]))
    workload = replace(workload, description=workload.description.removesuffix(ldr.STAND_IN_NOTE))
    return _beside_pytorch(_maybe_unaligned(dice, workload, slice(1)))


def _sparse(dice: Dice) -> Workload:
    tile, type_name = dice.choice([1, 16, 32, 64, 128]), dice.choice(NARROW)
    size = (dice.odd(9, 13 if dice.on_gpu and tile > 1 else 11) // tile | 1) * tile
    density = dice.choice([0.002, 0.01, 0.03] if tile == 1 else [0.03, 0.1, 0.25])
    matrix = RandomMatrix(size, density, tile, dice.random() < 0.3, DTYPES[type_name], dice.device)
    n = block_sparse.VECTOR if dice.random() < 0.25 else dice.length(1, 11 if dice.on_gpu else 8)
    peers = [DENSE, CSR]
    if dice.on_gpu and n and tile > 1:
        if type_name == "f16" and n % 8 == 0 and not matrix.power_law:
            peers.append(BLOCKED_ELL)
        if tile >= 64:
            peers.append(TRITON)
    workload = block_sparse.product(matrix, n, *peers)
    return _maybe_unaligned(dice, _typed(type_name, workload))


def _attention(dice: Dice) -> Workload:
    type_name, d = dice.choice(NARROW), dice.choice([16, 32, 40, 64, 64, 80, 96, 128, 128, 256])
    length, heads = dice.odd(6, 12 if dice.on_gpu else 9), dice.choice([1, 3, 4, 12])
    batch = dice.batch(heads * length * d)
    sized = partial(Shape, batch, heads, d=d, device=dice.device, type_name=type_name)
    block = dice.choice([32, 64, 128])
    shape = dice.choice(
        [
            sized(length),
            sized(length, causal=True),
            sized(length, causal=True, window=length // dice.randint(2, 16)),
            sized(length, key_heads=dice.choice([1, heads]), decodes=True),
            sized((length // block + 2 | 1) * block, block=block, density=0.25),
        ]
    )
    names = [PYTORCH]
    if dice.on_gpu and type_name != "f32" and not shape.block:
        names += [FLASH] if shape.window else [FLASH, CUDNN]
    if dice.on_gpu and (shape.window or shape.block):
        names.append(FLEX)
    # FlexAttention takes seconds to compile each shape.
    peers = [attention_peers.peer(name, shape, on_request=name == FLEX) for name in names]
    workload = replace(attention.workload(shape), peers=peers)
    return _maybe_unaligned(dice, _typed(type_name, workload))


def _typed(type_name: str, workload: Workload) -> Workload:
    return replace(workload, description=f"{type_name} {workload.description}")


DRAWS: dict[str, Callable[[Dice], Workload]] = {
    "scan": _scan,
    "butterfly": _butterfly,
    "fft": _fft,
    "monarch": _monarch,
    "ldr": _ldr,
    "sparse": _sparse,
    "attention": _attention,
}
