"""FlashAttention-2's `flash_attn` functions, on structjit's kernels.

Tensors are [batch, length, heads, d], or [tokens, heads, d] with `cu_seqlens`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import structjit
from structjit._attention.arguments import int32_array, window_sides
from structjit._promotion import integer

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

#: A slot that no pool has.
_NO_SLOT = 2**31 - 1


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """With `return_attn_probs` it returns (out, lse, None)."""
    _check_axes(4, q=q, k=k, v=v)
    _check_no_probabilities(return_attn_probs, dropout_p)
    results: Any = structjit.attention(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        dropout=dropout_p,
        repeatable=deterministic,
        return_lse=return_attn_probs,
        **_options(softmax_scale, causal, window_size, softcap, alibi_slopes),
    )
    if return_attn_probs:
        return _by_token(results[0]), results[1], None
    return _by_token(results)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """With `block_table`, `k` and `v` are pages, and there is neither dropout nor a gradient."""
    _check_no_probabilities(return_attn_probs, dropout_p)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options["return_lse"] = return_attn_probs
    if block_table is None:
        results = structjit.attention(
            q,
            k,
            v,
            offsets=(cu_seqlens_q, cu_seqlens_k),
            max_length=(max_seqlen_q, max_seqlen_k),
            dropout=dropout_p,
            repeatable=deterministic,
            **options,
        )
    elif dropout_p != 0:
        raise NotImplementedError("there is no dropout with a block_table")
    else:
        results = structjit.paged_attention(
            q, k, v, block_table, cu_seqlens_k.diff(), query_offsets=cu_seqlens_q, **options
        )
    if return_attn_probs:
        return results[0].contiguous(), results[1], None
    return results.contiguous()


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` into the cache from `cache_seqlens` on, and attends over all its keys.

    The caller advances `cache_seqlens`. `num_splits` is 0, or 1 for `batch_invariant`.
    """
    _check_axes(4, q=q, k_cache=k_cache, v_cache=v_cache, k=k, v=v)
    if sum(own is not None for own in (cache_batch_idx, cache_leftpad, block_table)) > 1:
        raise NotImplementedError("give only one of cache_batch_idx, cache_leftpad and block_table")
    if num_splits not in (0, 1):
        raise NotImplementedError(
            f"num_splits is {num_splits}, but must be 0, for a tuned choice, or 1"
        )
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("k and v must come together, and so must rotary_cos and rotary_sin")
    if k is not None and cache_seqlens is None:
        raise ValueError("k and v need cache_seqlens, which says where they go")
    if k is None and rotary_cos is not None:
        raise ValueError("rotary_cos is given, but there are no new keys to rotate")
    _check_axes(2, rotary_cos=rotary_cos, rotary_sin=rotary_sin, block_table=block_table)
    _check_axes(1, cache_batch_idx=cache_batch_idx, cache_leftpad=cache_leftpad)
    _check_same_extents(2, k=k, v=v)
    _check_same_extents(2, rotary_cos=rotary_cos, rotary_sin=rotary_sin)
    _check_same_extents(1, q=q, k=k)
    batch, queries = q.shape[:2]
    new = 0 if k is None else k.shape[1]

    # An unpaged cache is a pool with one page for each sequence.
    table = None
    if block_table is not None:
        table = _for_each_sequence("block_table", block_table, q)
    elif cache_batch_idx is not None:
        table = _for_each_sequence("cache_batch_idx", cache_batch_idx, q)[:, None]
    elif len(k_cache) < batch:
        raise ValueError(f"q has {batch} sequences, but k_cache has only {len(k_cache)}")
    if cache_leftpad is not None:
        cache_leftpad = _for_each_sequence("cache_leftpad", cache_leftpad, q)
    room = k_cache.shape[1] * (1 if table is None else table.shape[1])
    if isinstance(cache_seqlens, Tensor):
        _check_axes(1, cache_seqlens=cache_seqlens)
        lengths = _for_each_sequence("cache_seqlens", cache_seqlens, q)
    else:
        length = room if cache_seqlens is None else integer("cache_seqlens", cache_seqlens)
        lengths = torch.full((batch,), length, dtype=torch.int32, device=q.device)

    window = window_sides(window_size)
    # With no mask that orders them, all the queries stand at the first new position.
    steps = queries if causal or window != (-1, -1) else 1
    before = room if window[0] < 0 else queries + window[0] - new
    rows = None if rotary_cos is None else rotary_cos.shape[0]
    numbers = lengths, table, block_table is not None, k_cache.shape, room, new, steps, before, rows
    options = _options(softmax_scale, causal, window, softcap, alibi_slopes)
    options |= {"batch_invariant": num_splits == 1, "return_lse": True}
    if table is None:
        options["key_starts"] = cache_leftpad
    if not torch.compiler.is_compiling():
        _check_numbers(*numbers)
        if k is not None:
            _check_attention(q, k_cache, v_cache, table, lengths, options)
    elif k is not None:
        checked = _check_attention(q, k_cache, v_cache, table, lengths, options)
        lengths = _checked_lengths(checked, *numbers)

    if k is not None and v is not None:
        positions = lengths[:, None] + torch.arange(new, device=q.device)
        if rotary_cos is not None and rotary_sin is not None:
            of_queries = lengths[:, None] + torch.arange(steps, device=q.device)
            q = _rotated(q, rotary_cos[of_queries], rotary_sin[of_queries], rotary_interleaved)
            k = _rotated(k, rotary_cos[positions], rotary_sin[positions], rotary_interleaved)
        slots = _slots(positions, table, k_cache.shape[1]).flatten()
        structjit.append_to_pages(k_cache, v_cache, k.flatten(0, 1), v.flatten(0, 1), slots)
        lengths = lengths + new

    if table is None:
        by_head = (tensor[:batch].transpose(1, 2) for tensor in (q, k_cache, v_cache))
        out, lse = structjit.attention(*by_head, key_lengths=lengths, **options)
        out = _by_token(out)
    else:
        if queries != 1:
            options["query_offsets"] = queries * torch.arange(
                batch + 1, dtype=torch.int32, device=q.device
            )
        out, lse = structjit.paged_attention(
            q.flatten(0, 1), k_cache, v_cache, table, lengths, **options
        )
        out = out.unflatten(0, (batch, queries)).contiguous()
        lse = lse.unflatten(1, (batch, queries)).transpose(0, 1)
    return (out, lse.contiguous()) if return_softmax_lse else out


def _options(
    scale: float | None,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    slopes: Tensor | None,
) -> dict[str, Any]:
    return {
        "scale": scale,
        "causal": causal,
        "window": window,
        "softcap": softcap,
        "alibi_slopes": slopes,
    }


def _check_axes(count: int, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.ndim != count:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but needs {count} axes")


def _check_same_extents(count: int, **pair: Tensor | None) -> None:
    (first_name, first), (name, tensor) = pair.items()
    if first is not None and tensor is not None and tensor.shape[:count] != first.shape[:count]:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}, but must start with"
            f" {list(first.shape[:count])}, as {first_name} does"
        )


def _for_each_sequence(name: str, numbers: Tensor, q: Tensor) -> Tensor:
    _check_same_extents(1, q=q, **{name: numbers})
    narrowed: Tensor = int32_array(name, numbers, q)
    return narrowed


def _check_numbers(
    lengths: Tensor,
    table: Tensor | None,
    is_paged: bool,
    pool: Sequence[int],
    room: int,
    new: int,
    steps: int,
    before: int,
    rotary_rows: int | None,
) -> None:
    """Only on the CPU, since reading them would wait for a GPU. Queries see `before` old keys."""
    if lengths.device.type != "cpu":
        return
    _check_lengths(lengths, new, room)
    if rotary_rows is not None:
        _check_rotary_rows(lengths, max(new, steps), rotary_rows)
    if table is not None:
        _check_pages(table, lengths - min(max(before, 0), room), lengths + new, pool, is_paged)


@torch.library.custom_op(
    "structjit::checked_cache_lengths",
    mutates_args=(),
    schema="(Tensor checked, Tensor lengths, Tensor? table, bool is_paged, SymInt[] pool,"
    " SymInt room, SymInt new, SymInt steps, SymInt before, SymInt? rotary_rows) -> Tensor",
)
def _checked_lengths(checked: Tensor, lengths: Tensor, *numbers: Any) -> Tensor:
    """The write depends on its result, so a compiler can neither drop nor delay the checks."""
    _check_numbers(lengths, *numbers)
    return lengths.clone()


_checked_lengths.register_fake(lambda checked, lengths, *numbers: lengths.clone())


def _check_lengths(lengths: Tensor, new: int, room: int) -> None:
    for sequence, length in enumerate(lengths.tolist()):
        if length < 0:
            raise ValueError(f"cache_seqlens[{sequence}] is {length}, but must be at least 0")
        if length + new > room:
            added = f" and k adds {new}" if new else ""
            raise ValueError(
                f"cache_seqlens[{sequence}] is {length}{added}, but the cache has room for only"
                f" {room} tokens of a sequence"
            )


def _check_rotary_rows(lengths: Tensor, steps: int, rows: int) -> None:
    for sequence, length in enumerate(lengths.tolist()):
        if length + steps > rows:
            raise ValueError(
                f"rotary_cos has {rows} positions, but needs {length + steps}, since"
                f" cache_seqlens[{sequence}] is {length}"
            )


def _check_pages(
    table: Tensor, starts: Tensor, ends: Tensor, pool: Sequence[int], is_paged: bool
) -> None:
    """Only the entries for the tokens from `starts` up to `ends` have to be pages."""
    edges = pool[1] * torch.arange(table.shape[1] + 1, device=table.device)
    is_used = (edges[1:] > starts[:, None]) & (edges[:-1] < ends[:, None])
    faults = (is_used & ((table < 0) | (table >= pool[0]))).nonzero()
    if len(faults):
        row, column = faults[0].tolist()
        entry = f"block_table[{row}, {column}]" if is_paged else f"cache_batch_idx[{row}]"
        raise ValueError(
            f"{entry} is {int(table[row, column])}, but k_cache has {pool[0]}"
            f" {'pages' if is_paged else 'sequences'}"
        )


def _check_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor | None,
    lengths: Tensor,
    options: dict[str, Any],
) -> Tensor:
    """Attention of no queries, which refuses what the real call would and launches nothing."""
    batch, empty = len(q), q[:, :0]
    results: Any = [empty]
    if table is None:
        # Autocast would copy a float32 cache.
        keys = 0 if torch.is_autocast_enabled(q.device.type) else None
        by_head = (tensor[:batch, :keys].transpose(1, 2) for tensor in (empty, k_cache, v_cache))
        results = structjit.attention(*by_head, key_lengths=lengths, **options)
    elif batch > 0:
        # Any equal offsets leave every sequence empty, and a view needs no kernel to fill it.
        offsets = lengths[:1].expand(batch + 1)
        results = structjit.paged_attention(
            empty.flatten(0, 1), k_cache, v_cache, table, lengths, query_offsets=offsets, **options
        )
    out: Tensor = results[0].detach()
    return out


def _check_no_probabilities(are_asked_for: bool, dropout_p: float) -> None:
    """FlashAttention too returns them only with dropout."""
    if are_asked_for and dropout_p != 0:
        raise NotImplementedError("return_attn_probs cannot return the weights under dropout")


def _by_token(out: Tensor) -> Tensor:
    return out.transpose(1, 2).contiguous()


def _slots(positions: Tensor, table: Tensor | None, page_size: int) -> Tensor:
    """A position past its sequence's pages must not land in another's, so it gets no slot."""
    if table is None:
        table = torch.arange(len(positions), device=positions.device)[:, None]
    columns = positions // page_size
    nearest = columns.clamp(0, table.shape[1] - 1)
    pages = table.gather(1, nearest).long()
    is_valid = (columns == nearest) & (pages >= 0)
    return torch.where(is_valid, pages * page_size + positions % page_size, _NO_SLOT)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`cos` and `sin` are [batch, length or 1, pairs]. The channels after the pairs stay."""
    pairs = cos.shape[-1]
    if 2 * pairs > x.shape[-1]:
        raise ValueError(f"rotary_cos has {pairs} pairs, but a head has {x.shape[-1]} channels")
    axis = -1 if interleaved else -2
    parts = x[..., : 2 * pairs].float().unflatten(-1, (pairs, 2) if interleaved else (2, pairs))
    first, second = parts.unbind(axis)
    cos, sin = cos[:, :, None], sin[:, :, None]
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., 2 * pairs :]], -1)
