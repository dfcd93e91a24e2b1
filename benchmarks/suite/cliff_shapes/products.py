"""Products with structured and sparse matrices."""

from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from suite import block_sparse, butterfly, ldr, monarch
from suite.attention_peers import PYTORCH
from suite.cliff_shapes.dice import (
    ALL_TYPES,
    NARROW,
    REAL,
    Dice,
    beside,
    beside_pytorch,
    maybe_unaligned,
    typed,
)
from suite.rows import DTYPES, Peer, Workload
from suite.sparse_matrices import RandomMatrix
from suite.sparse_peers import BLOCKED_ELL, CSR, DENSE, TRITON


def draw_butterfly(dice: Dice) -> Workload:
    n = 1 << dice.randint(3, 16 if dice.on_gpu else 14)
    if dice.random() < 0.5:
        workload = butterfly.butterfly(dice.choice(ALL_TYPES), dice.batch(n), n, dice.device)
        return beside_pytorch(maybe_unaligned(dice, workload, slice(1, 2)))
    return _hadamard(dice, n)


def draw_hadamard(dice: Dice) -> Workload:
    """Sizes that are no power of two."""
    factor = dice.choice([12, 12, 20, 20, 28, 28, 36, 44, 52, 60, 108, 140, 244])
    n = factor << dice.randint(0, (16 if dice.on_gpu else 14) - factor.bit_length())
    return _hadamard(dice, n)


def _hadamard(dice: Dice, n: int) -> Workload:
    type_name = dice.choice(REAL)
    workload = butterfly.hadamard(type_name, n, dice.batch(n) * n)
    workload = beside_pytorch(maybe_unaligned(dice, workload))

    @cache
    def matrix() -> Tensor:
        return butterfly.plain_hadamard(torch.eye(n, dtype=DTYPES[type_name], device=dice.device))

    return beside(workload, DENSE, lambda x: x @ matrix()) if n <= 2048 else workload


def draw_monarch(dice: Dice) -> Workload:
    blocks = dice.choice([2, 3, 4, 6, 8, 12, 16, 32, 64])
    n = blocks * dice.length(3, (13 if dice.on_gpu else 11) - blocks.bit_length() + 1)
    workload = monarch.monarch(dice.batch(n), n, blocks, dice.choice(ALL_TYPES))
    return beside_pytorch(maybe_unaligned(dice, workload, slice(1)))


def draw_ldr(dice: Dice) -> Workload:
    kind = dice.choice([kind for kind in ldr.KINDS if kind not in ldr.LEFT_TO_PYTORCH])
    # The reference forms whole Krylov matrices, and one peer takes a step for each column.
    high = 11 if dice.on_gpu and kind not in ldr.BY_THE_CLOCK else 8
    n = 1 << dice.randint(4, high) if kind == "f" else dice.length(4, high)
    batch, type_name = dice.batch(16 * n), dice.choice(["f32", "f64"])
    workload = ldr.workload(kind, n, dice.device, batch, type_name)
    workload = replace(workload, description=workload.description.removesuffix(ldr.STAND_IN_NOTE))
    workload = maybe_unaligned(dice, workload, slice(1))
    plain = Peer(PYTORCH, partial(ldr.plain_peer, kind, n, dice.device, type_name))
    return replace(workload, peers=[*workload.peers, plain])


def draw_sparse(dice: Dice) -> Workload:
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
    return maybe_unaligned(dice, typed(type_name, workload))
