"""Which blocks of keys each block of queries sees."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from structjit import _native
from structjit._arrays import Array, wrong_kind
from structjit._attention.arguments import MASK_MOD, FlexRule, int32_array
from structjit._attention.lists import (
    FULL,
    PARTIAL,
    block_kinds,
    copy_to,
    for_compiling,
    is_traced,
    kept_blocks,
    shares_shown,
)
from structjit._attention.operations import CLASSIFY_BLOCKS, LIST_BLOCKS, MERGE_BLOCK_LISTS
from structjit._attention.picture import to_svg
from structjit._imports import imported
from structjit._places import (
    HOST,
    Place,
    choose_place,
    move,
    namespace_of,
    place_of,
    type_name,
    usable_in_training,
)
from structjit._promotion import as_type, integer
from structjit._schema import Arrays
from structjit._user.function import Bound, Function
from structjit._user.tracing import bind

BLOCK_SIZES = (16, 32, 64, 128)
_MOST_TOKENS = 2**29


class BlockMask:
    """Which blocks of keys each block of queries sees. Make one with the static methods.

    A block has 16, 32, 64 or 128 tokens, and the last of a sequence may be short. Below, I is a
    block of queries and J a block of keys.

    A mask never changes, and serves any kind of array on any device: it is copied there at its
    first use, and keeps the copy.
    """

    _lists: Array
    #: The shape, the block size, whether the mask makes its calls causal, and the queries and keys
    #: that its function was evaluated for, or -1.
    _layout: tuple[int, ...]
    _flex: FlexRule | None
    _function: Bound | None
    _copies: dict[Place, tuple[Array, Bound | None]]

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
        return _make(LIST_BLOCKS.call(keep), (*keep.shape, block, 0, -1, -1))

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
        return _make(lists, (*given[0].shape, key_blocks, block, 0, -1, -1))

    @staticmethod
    def from_function(
        mask_mod: Function,
        batch: int | None,
        heads: int | None,
        queries: int,
        keys: int,
        block: int = 128,
        *,
        device: Any = None,
    ) -> "BlockMask":
        """Query i sees key j where `mask_mod(b, h, i, j)` is true. Both count from 0.

        The mask keeps copies of the arrays that the function reads. Nothing waits for a GPU.

        Args:
            batch: None or 1 if the function does not read b. The mask then serves any batch.
            heads: The same for h, which is a head of queries.
            device: Where to build it. By default that is where those arrays are, or else on
                PyTorch's GPU if there is one.
        """
        block = _block_size(block)
        extents = {"batch": 1 if batch is None else batch, "heads": 1 if heads is None else heads}
        extents |= {"queries": queries, "keys": keys}
        for name, extent in extents.items():
            if not 0 <= integer(name, extent) <= _MOST_TOKENS:
                raise ValueError(f"{name} is {extent}, but must be from 0 to 2^29")
        rows, columns = -(-queries // block), -(-keys // block)
        shape = extents["batch"], extents["heads"], rows, columns
        if math.prod(shape) * 3 >= 2**31:
            raise ValueError(
                f"a mask of {list(shape)} blocks needs 2^31 numbers or more; use larger blocks,"
                " or share the mask between heads"
            )
        function = bind("mask_mod", mask_mod, MASK_MOD, "bool", None)
        steps = _count_to(columns + 1, function.tensors, device)
        spread = namespace_of(steps).broadcast_to
        lists = spread(steps[-1:], shape[:3]), spread(steps[:-1], shape), None, None
        return classified(_with_copies(function, steps), lists, queries, keys, block)

    @staticmethod
    def from_flex(mask: Any) -> "BlockMask":
        """FlexAttention's BlockMask, whose blocks must be square.

        Its `mask_mod` is run now, on the partial blocks, which waits for a GPU. If it is causal or
        a window there, the mask takes that. Any other is traced, as by `from_function`.
        """
        if not hasattr(mask, "kv_num_blocks"):
            raise wrong_kind("mask", mask, "FlexAttention's BlockMask")
        from structjit._attention import flex

        queries, block = mask.BLOCK_SIZE
        if queries != block:
            raise ValueError(f"the mask's blocks are {queries} by {block}, but must be square")
        if not flex.keeps_whole_blocks(mask):
            keep, rule = imported("torch").compiler.disable(flex.read)(mask)
            if rule is None:
                lists = flex.lists_of(mask, block)
                function = bind("mask_mod", mask.mask_mod, MASK_MOD, "bool", lists[0])
                queries, keys = mask.seq_lengths
                return classified(_with_copies(function, lists[0]), lists, queries, keys, block)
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
        lists, function = self._copied_to(place)
        return _make(lists, self._layout, self._flex, function)

    def to_blocks(self) -> NDArray[np.bool_]:
        """Which blocks are kept, as a NumPy array of the mask's shape."""
        return kept_blocks(self._lists, self.shape)

    def to_svg(self, batch: int = 0, head: int = 0, size: int = 256) -> str:
        """A picture, `size` pixels long, with a row for each query. What is visible is dark.

        It shows whole blocks, or squares of 8 tokens if the mask has a function.
        """
        for name, index, extent in (("batch", batch, self.shape[0]), ("head", head, self.shape[1])):
            if not 0 <= integer(name, index) < extent:
                raise IndexError(f"{name} is {index}, but the mask has {extent}")
        if integer("size", size) < 1:
            raise ValueError(f"size is {size}, but must be at least 1")
        return to_svg(shares_shown(self._lists, self._layout, batch, head), size)

    def _repr_svg_(self) -> str:
        """For notebooks."""
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<BlockMask of {self.shape} blocks of {self.block}, on {place_of(self._lists)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The form of the lists may change in any release, so they are made again, on the host.
        if self._function is not None:
            tensors = [
                as_type(t, "float32") if type_name(t.dtype) == "bfloat16" else t
                for t in self._function.tensors
            ]
            function = self._function.with_tensors(tuple(move(t, HOST) for t in tensors))
            kinds = block_kinds(self._lists, self._layout)
            return unpickle_function_mask, (tuple(function), kinds, *self._layout[6:], self.block)
        return unpickle_mask, (
            self.to_blocks(),
            *self._layout[4:6],
            self._flex and tuple(self._flex),
        )

    def __deepcopy__(self, memo: object) -> "BlockMask":
        return self

    def _parts_for(self, q: Array) -> tuple[Array, Bound | None]:
        """The lists and the function, beside `q`."""
        if is_traced(q):
            # What a tracer makes cannot be kept, and a graph may not depend on what has been.
            return self._moved(lambda own: imported("torch").as_tensor(own, device=q.device))
        place = place_of(q, "q")
        parts = self._copies.get(place)
        if parts is None:
            # Of two threads' copies one is kept, and both use it, so a captured graph may too.
            parts = self._copies.setdefault(place, self._copied_to(place))
        return parts

    def _copied_to(self, place: Place) -> tuple[Array, Bound | None]:
        return self._moved(lambda own: copy_to(own, place))

    def _moved(self, moved: Callable[[Array], Array]) -> tuple[Array, Bound | None]:
        function = self._function
        if function is not None:
            function = function.with_tensors(tuple([moved(own) for own in function.tensors]))
        return moved(self._lists), function


def unpickle_mask(
    keep: NDArray[np.bool_], block: int, causal: int, flex: tuple[int, ...] | None = None
) -> BlockMask:
    """Pickles name this function."""
    lists, layout = _native.pack_blocks(keep, block)
    return _make(lists, (*layout[:5], causal, -1, -1), FlexRule(*flex) if flex else None)


def unpickle_function_mask(
    function: tuple[Any, ...], kinds: NDArray[np.uint8], queries: int, keys: int, block: int
) -> BlockMask:
    """Pickles name this function."""
    lists: list[Array] = []
    for flags in (kinds == PARTIAL, kinds == FULL):
        lists += [flags.sum(-1, np.int32), np.argsort(~flags, -1).astype(np.int32)]
    try:
        return classified(Bound(*function), tuple(lists), queries, keys, block)
    except _native.Error as error:
        if "back end is missing" not in str(error):
            raise
    # A program that is deployed for a GPU may have left out the CPU's module.
    on_gpu = tuple([move(own, choose_place(HOST, "cuda")) for own in lists])
    return classified(_with_copies(Bound(*function), on_gpu[0]), on_gpu, queries, keys, block)


def classified(function: Bound, lists: Arrays, queries: int, keys: int, block: int) -> BlockMask:
    """`lists` are the counts and indices of the blocks to evaluate, and then of the full ones."""
    extents = [integer("an extent", number) for number in lists[0].shape]
    layout = *extents, -(-keys // block), block, 0, queries, keys
    made = CLASSIFY_BLOCKS.call(
        *lists, *function.inputs(), mask_layout=layout, **function.options("mask_mod")
    )
    return _make(made, layout, None, function)


def _count_to(end: int, captures: Arrays, device: Any) -> Array:
    """0, 1 and so on, as int32, where a mask with these captures is to be built."""
    torch = imported("torch")
    has_tensors = torch is not None and all(isinstance(own, torch.Tensor) for own in captures)
    if has_tensors and device is None and (captures or torch.cuda.is_available()):
        device = captures[0].device if captures else "cuda"
    if has_tensors and isinstance(device, (str, torch.device)):
        return torch.arange(end, dtype=torch.int32, device=device)
    place = choose_place(place_of(captures[0]) if captures else HOST, device)
    return move(np.arange(end, dtype=np.int32), place)


def _with_copies(function: Bound, beside: Array) -> Bound:
    place = place_of(beside)
    moved = [own if place_of(own) == place else move(own, place) for own in function.tensors]
    if place.framework != "torch":
        return function.with_tensors(tuple([own.copy() for own in moved]))
    with contextlib.nullcontext() if is_traced(beside) else usable_in_training("torch"):
        return function.with_tensors(tuple([own.detach().clone() for own in moved]))


def _make(
    lists: Array, layout: Sequence[int], flex: FlexRule | None = None, function: Bound | None = None
) -> BlockMask:
    mask = object.__new__(BlockMask)
    mask._lists, mask._flex, mask._copies = for_compiling(lists), flex, {}
    mask._function = function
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
