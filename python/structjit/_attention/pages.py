"""A paged KV cache: writing to it, and attending over it."""

from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._attention.arguments import Window, bind_score_mod, int32_array, window_sides
from structjit._attention.flops import attention_flops
from structjit._attention.operations import empty_results
from structjit._operation import Operation
from structjit._promotion import number
from structjit._schema import Arrays, Options, autocast_down
from structjit._user.function import Function

_FP8_PAGES = dict.fromkeys(("k_pages", "v_pages"), "float8_e4m3fn")


def _as_pages(dtype: Any, pages: Array, *tensors: Array) -> Arrays:
    """Autocast never copies a cache. The data takes its type, or beside FP8 autocast's own."""
    return autocast_down(dtype if pages.dtype.itemsize == 1 else pages.dtype, *tensors)


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    q, _, v_pages, *_ = inputs
    return empty_results(framework, options, q, v_pages, is_biased=False)


def _autocast(dtype: Any, q: Array, k_pages: Array, *others: Array) -> Arrays:
    slopes_and_sinks = (None if own is None else own.float() for own in others[4:6])
    return *_as_pages(dtype, k_pages, q), k_pages, *others[:4], *slopes_and_sinks, *others[6:]


PAGED, PAGED_WITH_FUNCTIONS = (
    Operation(
        "paged_attention",
        _results,
        autocast=_autocast,
        flops=attention_flops,
        functions=functions,
        also_holds=_FP8_PAGES,
        pools=("k_pages", "v_pages"),
    )
    for functions in (False, True)
)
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


@overload
def paged_attention(
    q: ArrayT,
    k_pages: ArrayT,
    v_pages: ArrayT,
    page_table: ArrayT,
    key_lengths: ArrayT,
    *,
    query_offsets: ArrayT | None = ...,
    causal: bool = ...,
    window: Window | None = ...,
    scale: float | None = ...,
    return_lse: Literal[False] = ...,
    softcap: float | None = ...,
    alibi_slopes: ArrayT | None = ...,
    sinks: ArrayT | None = ...,
    score_mod: Function | None = ...,
    k_scale: float | None = ...,
    v_scale: float | None = ...,
    batch_invariant: bool = ...,
) -> ArrayT: ...
@overload
def paged_attention(
    q: ArrayT,
    k_pages: ArrayT,
    v_pages: ArrayT,
    page_table: ArrayT,
    key_lengths: ArrayT,
    *,
    query_offsets: ArrayT | None = ...,
    causal: bool = ...,
    window: Window | None = ...,
    scale: float | None = ...,
    return_lse: Literal[True],
    softcap: float | None = ...,
    alibi_slopes: ArrayT | None = ...,
    sinks: ArrayT | None = ...,
    score_mod: Function | None = ...,
    k_scale: float | None = ...,
    v_scale: float | None = ...,
    batch_invariant: bool = ...,
) -> tuple[ArrayT, ArrayT]: ...
def paged_attention(
    q: ArrayT,
    k_pages: ArrayT,
    v_pages: ArrayT,
    page_table: ArrayT,
    key_lengths: ArrayT,
    *,
    query_offsets: ArrayT | None = None,
    causal: bool = True,
    window: Window | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    softcap: float | None = None,
    alibi_slopes: ArrayT | None = None,
    sinks: ArrayT | None = None,
    score_mod: Function | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    batch_invariant: bool = False,
) -> Any:
    """Attention of each sequence's last tokens to its keys in a paged KV cache. It has no gradient.

    The table, the lengths and the offsets are read on the device, so one captured graph serves
    every step. The options that are not described here are those of `attention`.

    Args:
        q: [tokens, heads, d], in float16, bfloat16 or float32.
        k_pages: [pages, page size, key heads, d], of the type of `q` or PyTorch's float8_e4m3fn. It
            is read in place.
        v_pages: The same, with a d of its own. A view of the first columns of `k_pages` is latent
            attention, which loads them once.
        page_table: [batch, pages of a sequence] integers. Entries past a sequence's length may be
            anything.
        key_lengths: [batch] integers. They include this call's tokens, so append those first.
        query_offsets: [batch + 1] integers, which cut `q` into sequences. Without them each has one
            token. Tokens in no sequence get 0.
        score_mod: Its i is the query's position among the keys.
        k_scale: What FP8 keys are multiplied by. It is 1 by default.
        v_scale: The same for the values. In latent attention it is `k_scale` by default.

    Returns:
        out, of [tokens, heads, d of the values]; or (out, lse) with `return_lse`. lse is float32,
        and is [heads, tokens].
    """
    left, right = (-1, -1) if window is None else window_sides(window)
    bound = None if score_mod is None else bind_score_mod(score_mod, q)
    out, lse = (PAGED if bound is None else PAGED_WITH_FUNCTIONS).call(
        q,
        k_pages,
        v_pages,
        int32_array("page_table", page_table, q),
        int32_array("key_lengths", key_lengths, q),
        None if query_offsets is None else int32_array("query_offsets", query_offsets, q),
        alibi_slopes,
        sinks,
        *(() if bound is None else bound.inputs()),
        causal=bool(causal),
        window_left=left,
        window_right=right,
        scale=None if scale is None else number("scale", scale),
        softcap=None if softcap is None else number("softcap", softcap),
        k_scale=None if k_scale is None else number("k_scale", k_scale),
        v_scale=None if v_scale is None else number("v_scale", v_scale),
        batch_invariant=bool(batch_invariant),
        fill_unused=True,
        with_lse=bool(return_lse),
        **({} if bound is None else bound.options("score_mod")),
    )
    if not return_lse:
        return out
    return out, lse if bound is None else lse[..., 0]
