"""Attention's work, which is in the pairs of a query and a key that it sees."""

from collections.abc import Mapping

import numpy as np

from structjit._arrays import Array
from structjit._attention.lists import kept_blocks
from structjit._schema import Options


def attention_flops(options: Options, tensors: Mapping[str, Array]) -> float:
    """A mask, lengths or offsets with no values, as on the meta device, hide nothing."""
    import torch
    from torch._subclasses.fake_tensor import is_fake

    known = {name: t for name, t in tensors.items() if not (t.is_meta or is_fake(t))}
    q, k, layout = tensors["q"], tensors["k"], options["mask_layout"]
    queries, keys = ([q.shape[2]] * len(q), [k.shape[2]] * len(q)) if q.ndim == 4 else ([], [])
    if "query_offsets" in known:
        queries, keys = (known[f"{n}_offsets"].diff().tolist() for n in ("query", "key"))
    elif q.ndim == 3:
        queries, keys = [len(q)], [len(k)]
    if "key_lengths" in known:
        keys = torch.minimum(known["key_lengths"].cpu(), torch.tensor(keys)).tolist()
    left, right = options["window_left"], options["window_right"]
    if options["causal"] or (layout is not None and layout[5]):
        right = 0
    keep = kept_blocks(known["mask_lists"], layout[:4]) if "mask_lists" in known else None

    pairs = 0.0
    for sequence, (count, length) in enumerate(zip(queries, keys, strict=True)):
        rows = np.arange(int(count))
        ends = np.array([rows - left, rows + right + 1]) + int(length - count)
        ends[[left < 0, False]], ends[[False, right < 0]] = 0, length
        ends = ends.clip(0, max(int(length), 0))
        if keep is None:
            pairs += float((ends[1] - ends[0]).sum())
            continue
        # For each head, how many of the keys before each end are kept.
        block, own = layout[4], np.pad(keep[sequence % len(keep)], [(0, 0), (0, 0), (0, 1)])
        at = slice(None), rows // block, ends // block
        before = (own.cumsum(-1) - own)[at] * block + own[at] * (ends % block)
        pairs += float((before[:, 1] - before[:, 0]).sum()) / len(own)
    return float(4 * pairs * q.shape[1] * q.shape[-1])
