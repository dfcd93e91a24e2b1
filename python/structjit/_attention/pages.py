"""A paged KV cache: writing to it, and attending over it."""

from typing import Any

from structjit._arrays import Array, ArrayT
from structjit._attention.arguments import int32_array
from structjit._operation import Operation
from structjit._promotion import number
from structjit._schema import Arrays, autocast_down

_FP8_PAGES = dict.fromkeys(("k_pages", "v_pages"), "float8_e4m3fn")


def _as_pages(dtype: Any, pages: Array, *tensors: Array) -> Arrays:
    """Autocast never copies a cache. The data takes its type, or beside FP8 autocast's own."""
    return autocast_down(dtype if pages.dtype.itemsize == 1 else pages.dtype, *tensors)


APPEND = Operation(
    "append_to_pages",
    lambda framework, options, *inputs: (),
    autocast=lambda dtype, k_pages, v_pages, k, v, slots: (
        k_pages,
        v_pages,
        *_as_pages(dtype, k_pages, k, v),
        slots,
    ),
    also_holds=_FP8_PAGES,
)


def append_to_pages(
    k_pages: ArrayT,
    v_pages: ArrayT | None,
    k: ArrayT,
    v: ArrayT | None,
    slots: ArrayT,
    *,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> None:
    """Writes new tokens' keys and values into a paged KV cache, in place. It has no gradient.

    Args:
        k_pages: [pages, page size, key heads, d], with any strides. It has the type of `k`, or
            PyTorch's float8_e4m3fn.
        v_pages: The same, with a width of its own. None for a latent cache.
        k: [tokens, key heads, d], in float16, bfloat16 or float32.
        v: The same, with the width of `v_pages`; or None.
        slots: [tokens] integers. Slot s is row s % page size of page s // page size. A negative one
            is padding, and is skipped. One past the pool is an error on the CPU, and is skipped on
            a GPU. Tokens that share a slot leave a mixture of their elements there.
        k_scale: FP8 pages store k / k_scale, saturated at 448. It is 1 by default.
        v_scale: The same for `v`.
    """
    APPEND.call(
        k_pages,
        v_pages,
        k,
        v,
        int32_array("slots", slots, k_pages),
        k_scale=None if k_scale is None else number("k_scale", k_scale),
        v_scale=None if v_scale is None else number("v_scale", v_scale),
    )
