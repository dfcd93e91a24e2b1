"""Which blocks of keys each block of queries sees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from structjit import _native
from structjit._arrays import Array, wrong_kind
from structjit._attention.arguments import FlexRule, int32_array
from structjit._attention.lists import copy_to, for_compiling, is_traced, kept_blocks
from structjit._attention.operations import LIST_BLOCKS, MERGE_BLOCK_LISTS
from structjit._imports import imported
from structjit._places import Place, choose_place, place_of, type_name
from structjit._promotion import integer

BLOCK_SIZES = (16, 32, 64, 128)


class BlockMask:
    """Which blocks of keys each block of queries sees. Make one with the static methods.

    A block has 16, 32, 64 or 128 tokens, and the last of a sequence may be short. Below, I is a
    block of queries and J a block of keys.

    A mask never changes, and serves any kind of array on any device: it is copied there at its
    first use, and keeps the copy.
    """

    _lists: Array
    #: The shape, the block size, and whether the mask makes its calls causal.
    _layout: tuple[int, ...]
    _flex: FlexRule | None
    _copies: dict[Place, Array]

    def __init__(self) -> None:
        raise TypeError("make a BlockMask with one of its static methods, such as from_blocks")

    @staticmethod
    def local(length: int, window_size: int, block: int = 64) -> "BlockMask":
        """Keeps abs(I - J) <= ceil(window_size / block)."""
        return _local(length, window_size, 0, False, block)

    @staticmethod
    def causal_local(length: int, window_size: int, block: int = 64) -> "BlockMask":
        """As `local`, with J <= I. No query sees a later key, even inside its own block."""
        return _local(length, window_size, 0, True, block)

    @staticmethod
    def local_global(
        length: int, window_size: int, global_tokens: int, block: int = 64
    ) -> "BlockMask":
        """As `local`, but the blocks of the first `global_tokens` see all and are seen by all."""
        return _local(length, window_size, global_tokens, False, block)

    @staticmethod
    def strided(length: int, stride: int, block: int = 64) -> "BlockMask":
        """Keeps J = I, and every J that is a multiple of `stride`."""
        length, stride = integer("length", length), integer("stride", stride)
        return _make(*_native.strided_blocks(length, stride, _block_size(block)))

    @staticmethod
    def random(length: int, sparsity: float, seed: int, block: int = 64) -> "BlockMask":
        """Keeps J = I, and each other block with probability 1 - `sparsity`.

        A seed gives the same mask on every machine.
        """
        length, seed = integer("length", length), integer("seed", seed) % 2**64
        return _make(*_native.random_blocks(length, float(sparsity), seed, _block_size(block)))

    @staticmethod
    def from_blocks(keep: Array, block: int = 64) -> "BlockMask":
        """`keep` holds booleans: [batch or 1, heads or 1, I, J], or its last two or three axes.

        If it is on a GPU, the mask is built there and nothing waits for it.
        """
        place, block = place_of(keep, "keep"), _block_size(block)
        if type_name(keep.dtype) != "bool":
            raise TypeError(f"keep holds {type_name(keep.dtype)}, but must hold bool")
        if not 2 <= keep.ndim <= 4:
            raise ValueError(
                f"keep has shape {list(keep.shape)}, but needs [query blocks, key blocks], and may"
                " have [heads] or [batch, heads] in front"
            )
        if str(place) == "cpu" and not is_traced(keep):
            return _make(*_native.pack_blocks(keep, block))
        keep = _with_rank(keep, 4)
        return _make(LIST_BLOCKS.call(keep), (*keep.shape, block, 0))

    @staticmethod
    def from_lists(
        counts: Array,
        indices: Array,
        key_blocks: int,
        block: int = 128,
        *,
        full: tuple[Array, Array] | None = None,
    ) -> "BlockMask":
        """Block I keeps the first `counts[..., I]` of `indices[..., I, :]`.

        Every token of a listed block is kept. The mask is built where they are, and nothing waits
        for a GPU.

        Args:
            counts: Integers: [batch or 1, heads or 1, I], or its last axes.
            indices: The same with one more axis. They may be in any order and may repeat, and
                those out of range are ignored.
            key_blocks: How many blocks of keys there are.
            full: More counts and indices, whose blocks are kept too.
        """
        block, key_blocks = _block_size(block), integer("key_blocks", key_blocks)
        if key_blocks < 0:
            raise ValueError(f"key_blocks is {key_blocks}, but must be at least 0")

        def checked(name: str, array: Array, rank: int) -> Array:
            return _with_rank(int32_array(name, array, counts), rank)

        given = checked("counts", counts, 3), checked("indices", indices, 4)
        more = None, None
        if full is not None:
            more = checked("full counts", full[0], 3), checked("full indices", full[1], 4)
        lists = MERGE_BLOCK_LISTS.call(*given, *more, key_blocks=key_blocks)
        return _make(lists, (*given[0].shape, key_blocks, block, 0))

    @staticmethod
    def from_flex(mask: Any) -> "BlockMask":
        """FlexAttention's BlockMask, whose blocks must be square.

        Its `mask_mod` is run now, on the partial blocks, which waits for a GPU. Inside the kept
        blocks it must be causal, a window, or hide nothing. Any other is an error.
        """
        if not hasattr(mask, "kv_num_blocks"):
            raise wrong_kind("mask", mask, "FlexAttention's BlockMask")
        from structjit._attention import flex

        queries, block = mask.BLOCK_SIZE
        if queries != block:
            raise ValueError(f"the mask's blocks are {queries} by {block}, but must be square")
        if not flex.keeps_whole_blocks(mask):
            keep, rule = imported("torch").compiler.disable(flex.read)(mask)
            blocks = BlockMask.from_blocks(keep, block)
            return _make(blocks._lists, blocks._layout, rule)
        full = None
        if mask.full_kv_num_blocks is not None:
            full = mask.full_kv_num_blocks, mask.full_kv_indices
        key_blocks = (mask.seq_lengths[1] + block - 1) // block
        return BlockMask.from_lists(
            mask.kv_num_blocks, mask.kv_indices, key_blocks, block, full=full
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """(batch or 1, heads or 1, query blocks, key blocks)."""
        return self._layout[:4]

    @property
    def block(self) -> int:
        return self._layout[4]

    def to(self, device: Any) -> "BlockMask":
        """The mask on a device. Compiled code copies one that is elsewhere on every call."""
        place = choose_place(place_of(self._lists), device)
        return _make(copy_to(self._lists, place), self._layout, self._flex)

    def to_blocks(self) -> NDArray[np.bool_]:
        """Which blocks are kept, as a NumPy array of the mask's shape."""
        return kept_blocks(self._lists, self.shape)

    def __repr__(self) -> str:
        return f"<BlockMask of {self.shape} blocks of {self.block}, on {place_of(self._lists)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The form of the lists may change in any release, so they are made again, on the host.
        return unpickle_mask, (
            self.to_blocks(),
            *self._layout[4:],
            self._flex and tuple(self._flex),
        )

    def __deepcopy__(self, memo: object) -> "BlockMask":
        return self

    def _lists_for(self, q: Array) -> Array:
        if is_traced(q):
            # What a tracer makes cannot be kept, and a graph may not depend on what has been.
            return imported("torch").as_tensor(self._lists, device=q.device)
        place = place_of(q, "q")
        lists = self._copies.get(place)
        if lists is None:
            # Of two threads' copies one is kept, and both use it, so a captured graph may too.
            lists = self._copies.setdefault(place, copy_to(self._lists, place))
        return lists


def unpickle_mask(
    keep: NDArray[np.bool_], block: int, causal: int, flex: tuple[int, ...] | None = None
) -> BlockMask:
    """Pickles name this function."""
    lists, layout = _native.pack_blocks(keep, block)
    return _make(lists, (*layout[:-1], causal), FlexRule(*flex) if flex else None)


def _make(lists: Array, layout: Sequence[int], flex: FlexRule | None = None) -> BlockMask:
    mask = object.__new__(BlockMask)
    mask._lists, mask._flex, mask._copies = for_compiling(lists), flex, {}
    # Under torch.jit.trace an extent is a tensor.
    mask._layout = tuple(integer("an extent", number) for number in layout)
    return mask


def _local(length: int, window: int, global_tokens: int, causal: bool, block: int) -> BlockMask:
    length, window = integer("length", length), integer("window_size", window)
    global_tokens = integer("global_tokens", global_tokens)
    return _make(*_native.local_blocks(length, window, global_tokens, causal, _block_size(block)))


def _block_size(block: int) -> int:
    block = integer("block", block)
    if block not in BLOCK_SIZES:
        raise ValueError(f"the mask's block size is {block}, but must be 16, 32, 64 or 128")
    return block


def _with_rank(array: Array, rank: int) -> Array:
    """Puts axes of one element in front."""
    return array[(None,) * (rank - array.ndim)] if array.ndim < rank else array
