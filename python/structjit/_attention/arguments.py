"""Checks of the arguments that are not floating-point arrays."""

import contextlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from structjit._arrays import Array, wrong_kind
from structjit._imports import imported
from structjit._places import is_instance, namespace_of, place_of, type_name
from structjit._promotion import integer
from structjit._user.function import Bound, Function, UserFunction, beside
from structjit._user.tracing import bind

Window: TypeAlias = tuple[int | None, int | None]

_INT32_LIMIT = 2**31 - 1

MASK_MOD = ("b", "integer"), ("h", "integer"), ("i", "integer"), ("j", "integer")
SCORE_MOD = ("score", "real"), *MASK_MOD


class FlexRule(NamedTuple):
    """The window that stands for a FlexAttention mask's `mask_mod`, and where it was checked."""

    left: int
    right: int
    #: 0 if the function does not read that index.
    batch: int
    heads: int
    queries: int
    keys: int

    def window_for(
        self, q: Array, k: Array, left: int, right: int, shifted: bool
    ) -> tuple[int, int]:
        """Narrows a call's own window. If `shifted`, its sequences have their own diagonals."""
        needed = self.batch, self.heads, self.queries, self.keys
        if q.ndim == 4 and k.ndim == 4:
            given = *q.shape[:3], k.shape[2]
            if any(n not in (0, extent) for n, extent in zip(needed, given, strict=True)):
                raise ValueError(
                    f"the batch, heads, queries and keys are {list(given)}, but the mask's mask_mod"
                    f" was checked for {[n or 'any' for n in needed]}"
                )
        elif self.batch or self.heads:
            raise ValueError("a packed batch cannot take a mask whose mask_mod reads b or h")
        window = _tighter(left, self.left), _tighter(right, self.right)
        if window != (left, right) and (shifted or (q.ndim != 4 and self.queries != self.keys)):
            raise ValueError(
                "lengths or offsets move the diagonal that the mask's mask_mod is measured"
                " from; pass causal or window, which count from each sequence's last key"
            )
        return window


def _tighter(own: int, bound: int) -> int:
    return own if bound == -1 else bound if own == -1 else min(own, bound)


def window_sides(window: Any) -> tuple[int, int]:
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise TypeError(f"window is {window!r}, but must be a pair (left, right)")
    left, right = window
    return (
        -1 if left is None else integer("window[0]", left),
        -1 if right is None else integer("window[1]", right),
    )


def bind_score_mod(score_mod: Function, q: Array) -> Bound:
    bound = beside("score_mod", bind("score_mod", score_mod, SCORE_MOD, "real", q), q)
    if isinstance(score_mod, UserFunction):
        return bound
    # A GPU then evaluates what follows once for each diagonal.
    code = bound.code.replace("= i - j;", "= i_minus_j;")
    return Bound(code.replace("= j - i;", "= -i_minus_j;"), *bound[1:])


def draw_seed(q: Array) -> Array:
    """From the framework's own generator, which its checkpoints and graphs know how to follow."""
    if hasattr(q, "device_mesh"):
        # Shards would drop the same positions, and replicas different ones.
        raise NotImplementedError("dropout does not take DTensors; pass each process's local ones")
    namespace = namespace_of(q)
    if is_instance(q, "torch", "Tensor"):
        return namespace.randint(2**62, (1,), device=q.device)
    with contextlib.nullcontext() if namespace is np else q.device:
        return namespace.random.randint(2**62, size=1, dtype="int64")


def int32_array(name: str, array: Array, first: Array) -> Array:
    """An array of integers, which must be where the call's `first` array is, in 32 bits."""
    if _is_ready(array, first):
        return array
    place, needed = place_of(array, name), place_of(first, "the first argument")
    if place.framework != needed.framework:
        raise wrong_kind(name, array, "the same kind of array as the first argument")
    if place != needed:
        raise ValueError(f"{name} is on {place}, but the first argument is on {needed}")
    held = type_name(array.dtype)
    if held == "int32":
        # It may be byte-swapped, or a field of a record.
        return array if place.framework == "torch" else array.astype("int32")
    if held != "int64":
        raise TypeError(f"{name} holds {held}, but must hold int32 or int64")
    # A number past 32 bits must stay out of range.
    clipped = array.clip(-_INT32_LIMIT, _INT32_LIMIT)
    if place.framework == "cupy":
        from structjit._cupy import CUPY

        CUPY.retain_in_graph(clipped)
    return clipped.int() if place.framework == "torch" else clipped.astype("int32")


def _is_ready(array: Array, first: Array) -> bool:
    """The common case, which a step of decoding meets in every layer, found quickly."""
    if type(array) is not type(first):
        return False
    torch = imported("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return array.dtype is torch.int32 and array.device == first.device
    # The library checks the device of CuPy's arrays.
    is_array = isinstance(array, np.ndarray) or is_instance(array, "cupy", "ndarray")
    return is_array and array.dtype == np.int32 and array.strides[-1:] in ((), (4,))
