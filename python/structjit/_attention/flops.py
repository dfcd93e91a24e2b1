"""Attention's work, which is in the pairs of a query and a key that it sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from structjit._arrays import Array
from structjit._attention.lists import kept_blocks
from structjit._schema import Options


def attention_flops(options: Options, tensors: Mapping[str, Array]) -> float:
    """A bias hides nothing. Nor do a mask, lengths or offsets with no values, as meta tensors."""
    from torch._subclasses.fake_tensor import is_fake

    known = {name: t for name, t in tensors.items() if not (t.is_meta or is_fake(t))}
    q = tensors["q"]
    layout: Any = options.get("mask_layout")
    queries, keys = _extents(tensors, known)
    if "query_lengths" in known:
        queries = np.minimum(known["query_lengths"].tolist(), queries)
    if "key_lengths" in known:
        keys = np.minimum(known["key_lengths"].tolist(), keys)
    starts = known["key_starts"].tolist() if "key_starts" in known else [0] * len(keys)
    left, right = options["window_left"], options["window_right"]
    if options["causal"] or (layout is not None and layout[5]):
        right = 0
    keep = kept_blocks(known["mask_lists"], layout[:4]) if "mask_lists" in known else None

    pairs = 0.0
    for sequence, (count, length) in enumerate(zip(queries, keys, strict=True)):
        rows = np.arange(int(count))
        ends = np.array([rows - left, rows + right + 1]) + int(length - count)
        ends[[left < 0, False]], ends[[False, right < 0]] = 0, length
        ends = ends.clip(max(starts[sequence], 0), max(int(length), 0))
        if keep is None:
            pairs += float((ends[1] - ends[0]).sum())
            continue
        # For each head, how many of the keys before each end are kept.
        block, own = layout[4], np.pad(keep[sequence % len(keep)], [(0, 0), (0, 0), (0, 1)])
        at = slice(None), rows // block, ends // block
        before = (own.cumsum(-1) - own)[at] * block + own[at] * (ends % block)
        pairs += float((before[:, 1] - before[:, 0]).sum()) / len(own)
    return float(2 * pairs * q.shape[1] * (q.shape[-1] + tensors["out"].shape[-1]))


def _extents(tensors: Mapping[str, Array], known: Mapping[str, Array]) -> tuple[Any, Any]:
    """Each sequence's queries and keys, with their padding."""
    q = tensors["q"]
    if "page_table" in tensors:
        batch, pages = tensors["page_table"].shape
        offsets = known.get("query_offsets")
        queries = [len(q) // max(batch, 1)] * batch if offsets is None else offsets.diff().tolist()
        return queries, [pages * tensors["k_pages"].shape[1]] * batch
    if "query_offsets" in known:
        return known["query_offsets"].diff().tolist(), known["key_offsets"].diff().tolist()
    if q.ndim == 3:
        return [len(q)], [len(tensors["k"])]
    return [q.shape[2]] * len(q), [tensors["k"].shape[2]] * len(q)
