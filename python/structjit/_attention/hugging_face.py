"""The two functions behind transformers' `attn_implementation="structjit"`.

They give what "eager" gives, without the matrix of scores or, for most masks, that of the mask.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import masking_utils as masks
from transformers.utils.import_utils import is_tracing

from structjit._attention.arguments import MASK_MOD
from structjit._attention.functions import attention
from structjit._attention.mask import BlockMask
from structjit._schema import Options
from structjit._user.tracing import bind

MaskFunction = Callable[..., Any]

#: What some models pass for an attention function of their own.
_REFUSED = {
    "block_indices": "keys that are selected for each query",
    "block_table": "continuous batching; call structjit.paged_attention",
    "sinks": "a sink for each query",
}
_NOT_A_TENSOR = (
    'this model computes with its attention mask, which under attn_implementation="structjit" is'
    ' not a tensor; load it with "sdpa" or "eager"'
)


class AttentionMask:
    """The options of `attention` that stand for a mask of [batch, 1, queries, keys].

    `band` has those for one sequence, if the mask does no more than keep packed sequences apart.
    """

    #: `generate` builds a static cache's masks first, and a model leaves alone those of four axes.
    ndim = 4

    def __init__(self, shape: tuple[int, ...], options: Options, band: Options | None) -> None:
        self.shape, self.options, self.band = shape, options, band

    def _refuse(self, *others: Any) -> NoReturn:
        raise TypeError(_NOT_A_TENSOR)

    __add__ = __radd__ = __rsub__ = __mul__ = __rmul__ = __and__ = __rand__ = _refuse
    __invert__ = __getitem__ = __eq__ = __ne__ = __lt__ = __gt__ = _refuse
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the mask has no {name}: {_NOT_A_TENSOR}")


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masks.causal_mask_function,
    attention_mask: Tensor | AttentionMask | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **others: Any,
) -> AttentionMask:
    """`mask_function` takes absolute positions. `attention_mask` is false for padding."""
    if isinstance(attention_mask, AttentionMask):
        return attention_mask
    shape = batch_size, 1, q_length, kv_length
    if use_vmap:
        # A model's own overlay may do anything that PyTorch can, so it cannot be traced.
        sizes = batch_size, q_length, kv_length, q_offset, kv_offset
        dense = masks.sdpa_mask(
            *sizes,  # type: ignore[arg-type]
            mask_function,
            attention_mask,
            allow_is_causal_skip=False,
            use_vmap=True,
            device=device,
        )
        return AttentionMask(shape, {"bias": dense}, None)

    is_token = masks.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if is_token is not None:
        is_token = is_token[:, kv_offset : kv_offset + kv_length].expand(batch_size, -1)
    band, is_packed = _band_of(mask_function, local_size)
    if band is not None and not is_packed:
        # A static cache has unwritten keys from here on, and counts its tokens on the device.
        end = q_offset + q_length - kv_offset
        ranges = _key_ranges(band, is_token, end, shape, device)
        if ranges is not None:
            return AttentionMask(shape, {**band, **ranges}, None if ranges else band)

    def sees(b: Any, h: Any, i: Any, j: Any) -> Any:
        seen = mask_function(b, h, i + q_offset, j + kv_offset)
        return seen if is_token is None else seen & is_token[b, j]

    blocks = BlockMask.from_function(sees, batch_size, None, q_length, kv_length, device=device)
    return AttentionMask(shape, {"mask": blocks}, band if is_packed and is_token is None else None)


def _band_of(function: MaskFunction, size: int | None) -> tuple[Options | None, bool]:
    """The options for a function that is only causal, a sliding window, or neither.

    The flag says that it also keeps apart the sequences of packed `position_ids`.
    """
    known: list[tuple[MaskFunction, Options]]
    if size is None:
        known = [
            (masks.causal_mask_function, {"causal": True}),
            (masks.bidirectional_mask_function, {}),
        ]
    else:
        known = [
            (masks.sliding_window_causal_mask_function(size), {"window": (size - 1, 0)}),
            (masks.sliding_window_bidirectional_mask_function(size), {"window": (size, size)}),
        ]
    for plain, band in known:
        if size is None and getattr(function, "__code__", None) is plain.__code__:
            return band, False

    # The others are new closures each time, so they are known by what they do.
    given = _traced(function)
    for plain, band in known:
        if given == _traced(plain):
            return band, False
    positions, sequences = (torch.empty(1, 1, dtype=torch.int64) for _ in range(2))
    # Early releases of transformers 5 do not count from each sequence's start.
    remap = getattr(masks, "remap_positions_for_packed_sequence", None)
    for plain, band in known:
        within = plain if remap is None else remap(plain, positions)
        if given == _traced(
            masks.and_masks(within, masks.packed_sequence_mask_function(sequences))
        ):
            return band, True
    return None, False


def _traced(function: MaskFunction) -> Any:
    bound = bind("mask_function", function, MASK_MOD, "bool", None)
    return bound.code, bound.integers


def _key_ranges(
    band: Options, is_token: Tensor | None, end: int | Tensor, shape: tuple[int, ...], device: Any
) -> Options | None:
    """`key_starts` and `key_lengths`, if those can say all that the padding and the cache do."""
    batch, _, _, keys = shape
    ranges: Options = {}
    if band and (isinstance(end, Tensor) or end != keys):
        sees_ahead = band.get("window", (0, 0))[1] > 0
        if sees_ahead or (not isinstance(end, Tensor) and end > keys):
            return None
        ranges["key_lengths"] = torch.zeros(batch, dtype=torch.int32, device=device).add_(end)
    if is_token is None:
        return ranges
    # Only the host can rule out gaps between the tokens.
    if is_tracing(is_token):
        return None

    positions = torch.arange(keys, device=is_token.device)
    starts = (is_token.cumsum(1) == 0).sum(1, dtype=torch.int32)
    # A band is measured from the last key, so padding on the right must not shorten the keys.
    ends = end + torch.zeros_like(starts) if band else starts + is_token.sum(1, dtype=torch.int32)
    has_gap = ((positions >= starts[:, None]) & (positions < ends[:, None]) & ~is_token).any()
    gap, on_left, on_right = torch.stack([has_gap, starts.any(), (ends < keys).any()]).tolist()
    if gap:
        return None
    if on_left:
        ranges["key_starts"] = starts
    if on_right and not band:
        ranges["key_lengths"] = ends
    return ranges


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: AttentionMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    max_length_q: int | None = None,
    max_length_k: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, length, d], and gives [batch, queries, heads, d].

    `is_causal` and `sliding_window` repeat what a mask says, so they count only without one.
    """
    if others.get("output_attentions"):
        raise ValueError(
            'structjit never forms the weights that output_attentions asks for; use "eager"'
        )
    for name, meaning in _REFUSED.items():
        if others.get(name) is not None:
            raise NotImplementedError(f"structjit's attention does not take {name}: {meaning}")
    if query.shape[0] == 1 != key.shape[0]:
        query = query.expand(key.shape[0], -1, -1, -1)  # Learned queries, which a batch shares.

    is_packed = cu_seq_lens_q is not None or cu_seq_lens_k is not None
    options: Options
    if attention_mask is None:
        options = {
            "causal": getattr(module, "is_causal", False) if is_causal is None else is_causal
        }
        if sliding_window is not None:
            options["window"] = sliding_window - 1, sliding_window - 1
    elif not is_packed:
        options = _options_of(attention_mask, query, key)
    elif isinstance(attention_mask, AttentionMask) and attention_mask.band is not None:
        options = dict(attention_mask.band)
    else:
        raise ValueError(
            "cu_seq_lens_q cannot be combined with padding, a static cache or a mask of another"
            " kind than causal, a sliding window or bidirectional"
        )
    if position_bias is not None:
        options["bias"] = _with_mask(position_bias, options.get("bias"))
    bias = options.get("bias")
    if bias is not None and bias.is_floating_point() and bias.dtype is not query.dtype:
        options["bias"] = bias.float()
    sinks = None if s_aux is None else s_aux.float()
    options |= {"dropout": dropout, "scale": scaling, "softcap": softcap, "sinks": sinks}
    if not is_packed:
        # Models `view` the result, which is a copy only if their queries are head-major.
        return attention(query, key, value, **options).transpose(1, 2).contiguous(), None

    if cu_seq_lens_q is None or cu_seq_lens_k is None:
        raise ValueError("cu_seq_lens_q and cu_seq_lens_k must come together")
    q, k, v = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
    longest = max_length_q or query.shape[2], max_length_k or key.shape[2]
    offsets = cu_seq_lens_q.to(q.device), cu_seq_lens_k.to(q.device)
    out = attention(q, k, v, offsets=offsets, max_length=longest, **options)
    return out.unflatten(0, (query.shape[0], query.shape[2])).contiguous(), None


def _options_of(mask: AttentionMask | Tensor, query: Tensor, key: Tensor) -> Options:
    if isinstance(mask, Tensor) and mask.ndim == 4:
        return {"bias": mask}
    if not isinstance(mask, AttentionMask):
        raise TypeError("an attention mask that a model makes by itself must be a tensor of 4 axes")
    _, _, queries, keys = mask.shape
    if mask.options and (keys != key.shape[2] or queries != query.shape[2]):
        raise ValueError(
            f"the mask is for {queries} queries and {keys} keys, but there are {query.shape[2]}"
            f" and {key.shape[2]}"
        )
    # A model's layers may be spread over devices.
    return {
        name: own.to(query.device) if isinstance(own, Tensor) else own
        for name, own in mask.options.items()
    }


def _with_mask(bias: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -math.inf) if mask.dtype is torch.bool else bias + mask
