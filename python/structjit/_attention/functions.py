"""The public calls."""

from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, wrong_kind
from structjit._attention.arguments import (
    Window,
    bind_score_mod,
    draw_seed,
    int32_array,
    window_sides,
)
from structjit._attention.mask import BlockMask
from structjit._attention.operations import ATTENTION, ATTENTION_WITH_FUNCTIONS, is_added
from structjit._promotion import integer, number
from structjit._schema import Options
from structjit._user.function import NO_INPUTS, Bound, Function


@overload
def attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    mask: BlockMask | None = ...,
    causal: bool = ...,
    window: Window | None = ...,
    scale: float | None = ...,
    return_lse: Literal[False] = ...,
    softcap: float | None = ...,
    alibi_slopes: ArrayT | None = ...,
    key_lengths: ArrayT | None = ...,
    offsets: ArrayT | tuple[ArrayT, ArrayT] | None = ...,
    max_length: int | tuple[int, int] | None = ...,
    bias: ArrayT | None = ...,
    dropout: float = ...,
    sinks: ArrayT | None = ...,
    key_starts: ArrayT | None = ...,
    query_lengths: ArrayT | None = ...,
    score_mod: Function | None = ...,
    batch_invariant: bool = ...,
    repeatable: bool = ...,
) -> ArrayT: ...
@overload
def attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    mask: BlockMask | None = ...,
    causal: bool = ...,
    window: Window | None = ...,
    scale: float | None = ...,
    return_lse: Literal[True],
    softcap: float | None = ...,
    alibi_slopes: ArrayT | None = ...,
    key_lengths: ArrayT | None = ...,
    offsets: ArrayT | tuple[ArrayT, ArrayT] | None = ...,
    max_length: int | tuple[int, int] | None = ...,
    bias: ArrayT | None = ...,
    dropout: float = ...,
    sinks: ArrayT | None = ...,
    key_starts: ArrayT | None = ...,
    query_lengths: ArrayT | None = ...,
    score_mod: Function | None = ...,
    batch_invariant: bool = ...,
    repeatable: bool = ...,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    mask: BlockMask | None = ...,
    causal: bool = ...,
    window: Window | None = ...,
    scale: float | None = ...,
    return_lse: bool,
    softcap: float | None = ...,
    alibi_slopes: ArrayT | None = ...,
    key_lengths: ArrayT | None = ...,
    offsets: ArrayT | tuple[ArrayT, ArrayT] | None = ...,
    max_length: int | tuple[int, int] | None = ...,
    bias: ArrayT | None = ...,
    dropout: float = ...,
    sinks: ArrayT | None = ...,
    key_starts: ArrayT | None = ...,
    query_lengths: ArrayT | None = ...,
    score_mod: Function | None = ...,
    batch_invariant: bool = ...,
    repeatable: bool = ...,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    mask: BlockMask | None = None,
    causal: bool = False,
    window: Window | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    softcap: float | None = None,
    alibi_slopes: ArrayT | None = None,
    key_lengths: ArrayT | None = None,
    offsets: ArrayT | tuple[ArrayT, ArrayT] | None = None,
    max_length: int | tuple[int, int] | None = None,
    bias: ArrayT | None = None,
    dropout: float = 0.0,
    sinks: ArrayT | None = None,
    key_starts: ArrayT | None = None,
    query_lengths: ArrayT | None = None,
    score_mod: Function | None = None,
    batch_invariant: bool = False,
    repeatable: bool = False,
) -> Any:
    """Computes `softmax(scale * q @ k.T) @ v`, over the keys that every option lets a query see.

    Query i stands at key p = i + keys - queries, so the last query lines up with the last key. One
    that sees no key gives 0. In PyTorch it is differentiable once, in `q`, `k`, `v`, `bias` and
    `sinks` and through both results, and autocast casts the first three to its own type.

    Args:
        q: [batch, heads, queries, d], in float16, bfloat16 or float32, with any strides. d is at
            most 256.
        k: [batch, key heads, keys, d]. Each key head serves a run of adjacent heads.
        v: The shape of `k`, with a d of its own.
        mask: The blocks of keys that each block of queries sees.
        causal: A query sees key j only if j <= p.
        window: (left, right): only if p - left <= j <= p + right. None or -1 is no bound.
        scale: 1 / sqrt(d) by default.
        return_lse: Also return the log-sum-exp of each query's scores.
        softcap: A scaled score s becomes softcap * tanh(s / softcap).
        alibi_slopes: float32, [heads] or [batch, heads]. A score falls by slope * abs(p - j).
        key_lengths: [batch] integers. Only so many keys of each sequence count, and p counts from
            the last of them. They are read on the device.
        offsets: [batch + 1] integers that make this a packed batch, in which `q`, `k` and `v` are
            [tokens, heads, d] and sequence n runs from offsets[n] up to offsets[n + 1]. A pair
            gives those of the queries and of the keys. Tokens in no sequence get 0.
        max_length: The longest packed sequence, or a pair as for `offsets`. It is a hint: with
            a wrong one, or none, the call is only slower.
        bias: It broadcasts to [batch, heads, queries, keys]. A boolean one is true where a query
            sees a key. One of float32 or the type of `q` is added to the scores, last. A packed
            batch takes none.
        dropout: The probability that a weight is dropped. The seed comes from the framework's own
            generator, so `torch.manual_seed` repeats it. Pass 0 outside training.
        sinks: float32, [heads]. The score of one more key, whose value is 0.
        key_starts: [batch] integers. The keys before it are padding.
        query_lengths: [batch] integers. The queries from it on are padding, and get 0; the one
            before lines up with the last key. For a causal batch that is padded on the right, pass
            the lengths both here and as `key_lengths`.
        score_mod: `score_mod(score, b, h, i, j)` gives the new score of query i and key j, which
            count from their sequence's start. It comes after the soft cap and ALiBi. Tensors that
            it reads get gradients.
        batch_invariant: A query's result has the same bits in any batch, and wherever its prompt is
            cut.
        repeatable: The gradients have the same bits on every run, as in deterministic mode.

    Returns:
        out, laid out like `q` and as wide as `v`; or (out, lse) with `return_lse`. lse is float32:
        [batch, heads, queries], or [heads, tokens] in a packed batch. It is -inf with no key.
    """
    lists = layout = mask_mod = query_offsets = key_offsets = None
    left = right = -1
    max_queries = max_keys = None
    if mask is not None:
        if not isinstance(mask, BlockMask):
            hint = "see its from_ methods, or pass a boolean or additive array as bias="
            raise wrong_kind("mask", mask, f"a structjit.BlockMask; {hint}")
        (lists, mask_mod), layout = mask._parts_for(q), mask._layout
    if window is not None:
        left, right = window_sides(window)
    if key_lengths is not None:
        key_lengths = int32_array("key_lengths", key_lengths, q)
    if key_starts is not None:
        key_starts = int32_array("key_starts", key_starts, q)
    if query_lengths is not None:
        query_lengths = int32_array("query_lengths", query_lengths, q)
    if offsets is not None:
        query_offsets, key_offsets = _packed_offsets(offsets, q)
        if max_length is not None:
            lengths = _for_queries_and_keys("max_length", max_length)
            max_queries, max_keys = (integer("max_length", length) for length in lengths)
    elif max_length is not None:
        raise ValueError("max_length is for a packed batch, but there are no offsets")
    if mask is not None and mask._flex is not None:
        has_lengths = key_lengths is not None or query_lengths is not None
        shifted = has_lengths or query_offsets is not key_offsets
        left, right = mask._flex.window_for(q, k, left, 0 if causal else right, shifted)

    with_lse = (
        bool(return_lse)
        or getattr(q, "requires_grad", False)
        or getattr(k, "requires_grad", False)
        or getattr(v, "requires_grad", False)
        or (bias is not None and getattr(bias, "requires_grad", False))
        or (sinks is not None and getattr(sinks, "requires_grad", False))
    )
    operation, captures = ATTENTION, ()
    rare: Options = {}  # Each option that is passed lengthens the call.
    if score_mod is not None or mask_mod is not None:
        operation = ATTENTION_WITH_FUNCTIONS
        captures, rare = _flatten_functions(score_mod, mask_mod, q)
        with_lse = with_lse or any(getattr(own, "requires_grad", False) for own in captures)
    seed = None
    if dropout is not None and (rate := number("dropout", dropout)) != 0:
        rare["dropout"], seed = rate, draw_seed(q)
    if offsets is not None:
        rare["fill_unused"] = True
    if batch_invariant:
        rare["batch_invariant"] = True
    if repeatable:
        rare["repeatable"] = True
    results = operation.call(
        q,
        k,
        v,
        alibi_slopes,
        key_lengths,
        query_offsets,
        key_offsets,
        lists,
        bias,
        sinks,
        key_starts,
        query_lengths,
        seed,
        *captures,
        mask_layout=layout,
        causal=bool(causal),
        window_left=left,
        window_right=right,
        scale=None if scale is None else number("scale", scale),
        softcap=None if softcap is None else number("softcap", softcap),
        max_query_length=max_queries,
        max_key_length=max_keys,
        with_lse=with_lse,
        **rare,
    )
    if not return_lse:
        return results[0]
    if score_mod is None and not is_added(bias):
        return results
    return results[0], results[1][..., 0]


def local_attention(
    q: ArrayT, k: ArrayT, v: ArrayT, window_size: int, *, causal: bool = False
) -> ArrayT:
    """`attention` in which each query sees the keys that are at most `window_size` away."""
    window_size = integer("window_size", window_size)
    if window_size < 0:
        raise ValueError(f"window_size is {window_size}, but must be at least 0")
    return attention(q, k, v, causal=causal, window=(window_size, window_size))


def block_sparse_attention(
    q: ArrayT, k: ArrayT, v: ArrayT, mask: BlockMask, *, causal: bool = False
) -> ArrayT:
    """`attention` with a mask."""
    if mask is None:
        raise wrong_kind("mask", mask, "a structjit.BlockMask")
    return attention(q, k, v, mask=mask, causal=causal)


def _flatten_functions(score_mod: Any, mask_mod: Bound | None, q: Array) -> tuple[Any, Options]:
    inputs, options = NO_INPUTS, {}
    if score_mod is not None:
        bound = bind_score_mod(score_mod, q)
        inputs, options = bound.inputs(), bound.options("score_mod")
    if mask_mod is None:
        return inputs + NO_INPUTS, options
    return inputs + mask_mod.inputs(), options | mask_mod.options("mask_mod")


def _for_queries_and_keys(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} is a tuple of {len(value)}, but must be one value or a pair")
    return value


def _packed_offsets(offsets: Any, q: Array) -> tuple[Array, Array]:
    of_queries, of_keys = _for_queries_and_keys("offsets", offsets)
    narrowed = int32_array("offsets", of_queries, q)
    return narrowed, narrowed if of_keys is of_queries else int32_array("offsets", of_keys, q)
