"""Runs distilgpt2 on structjit's attention, and trades perplexity for time with sparse masks.

It needs `transformers`, which downloads the model on the first run.
"""

import argparse
import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForCausalLM,
    AutoTokenizer,
)
from transformers.masking_utils import causal_mask_function

from structjit import BlockMask, attention

MODEL = "distilbert/distilgpt2"
NAME = "structjit"


def attend(
    pattern: dict[str, Any],
    module: torch.nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    is_token: Tensor | None,
    *,
    scaling: float | None = None,
    dropout: float = 0,
    output_attentions: bool = False,
    **unused: Any,
) -> tuple[Tensor, None]:
    """`is_token` is [batch, keys], and false for padding. Gives [batch, queries, heads, d]."""
    if dropout:
        raise ValueError("structjit's attention has no dropout; set attn_pdrop to 0")
    if output_attentions:
        raise ValueError("the weights are never formed, so there are no attentions to return")
    if is_token is not None and is_token.ndim != 2:
        raise ValueError("attention_mask must be [batch, keys]")
    options = {"causal": True, "scale": scaling, **pattern}
    if is_token is None:
        return attention(q, k, v, **options).transpose(1, 2), None

    # Without its padding, which may be on either side, the batch is a packed one.
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    is_query = is_token[:, -q.shape[1] :]
    out = torch.zeros_like(q)
    out[is_query] = attention(
        q[is_query],
        k[is_token],
        v[is_token],
        offsets=(offsets_of(is_query), offsets_of(is_token)),
        max_length=(q.shape[1], k.shape[1]),
        **options,
    )
    return out, None


def padding_of(
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor,
    mask_function: Any,
    attention_mask: Tensor | None,
    **unused: Any,
) -> Tensor | None:
    """What `attend` takes as `is_token`. It refuses any mask but causal with padding."""
    if mask_function is not causal_mask_function:
        raise ValueError("this example takes only a causal mask, and no packed position_ids")
    # A static cache has unwritten keys after the queries, and counts its tokens in a tensor.
    if isinstance(q_offset, Tensor) or q_offset + q_length != kv_length:
        raise ValueError("this example takes only a cache that grows, and no static one")
    if attention_mask is not None and attention_mask.shape[1] != kv_length:
        raise ValueError(f"attention_mask must cover all {kv_length} tokens, cached ones too")
    return None if attention_mask is None or attention_mask.all() else attention_mask


def offsets_of(is_token: Tensor) -> Tensor:
    return pad(is_token.sum(1).cumsum(0), (1, 0))


def use_structjit(model: Any, **pattern: Any) -> None:
    """`pattern` is a `window` or a `mask`, or nothing for the model's own causal attention."""
    if model.config.model_type != "gpt2" or model.config.add_cross_attention:
        raise ValueError("this example takes only GPT-2 models, with no cross-attention")
    AttentionInterface.register(NAME, partial(attend, pattern))
    AttentionMaskInterface.register(NAME, padding_of)
    model.set_attn_implementation(NAME)


def load(name: str = MODEL) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


class Score(NamedTuple):
    perplexity: float
    #: For each passage.
    model_seconds: float
    attention_seconds: float


def patterns(length: int) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "causal", {}
    for keys in (256, 64):
        yield f"window of {keys}", {"window": (keys - 1, 0)}
    # GPT-2 parks much of its attention on the first token, and does badly if it cannot see that.
    for keys in (256, 64):
        mask = BlockMask.local_global(length, keys, global_tokens=16, block=16)
        yield f"blocks within {keys}, and the first", {"mask": mask}


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@torch.no_grad()
def score(model: Any, passages: Tensor, **pattern: Any) -> Score:
    use_structjit(model, **pattern)
    heads = model.config.n_head
    x = torch.randn(1, heads, passages.shape[1], model.config.n_embd // heads, device=model.device)
    layer = partial(attention, x, x, x, causal=True, **pattern)
    layer()  # The first call compiles.

    start = clock(model.device)
    for _ in range(model.config.n_layer):
        layer()
    middle = clock(model.device)
    loss = torch.stack([model(one, labels=one).loss for one in passages.split(1)]).mean()
    model_seconds = (clock(model.device) - middle) / len(passages)
    return Score(math.exp(loss), model_seconds, middle - start)


@torch.no_grad()
def logit_error(model: Any, tokens: Tensor) -> float:
    model.set_attn_implementation("eager")
    expected = model(tokens).logits
    use_structjit(model)
    return float((model(tokens).logits - expected).double().norm() / expected.double().norm())


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--passages", type=int, default=4, help="the most passages to score")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 model's name or folder")
    arguments = parser.parse_args(command_line)
    try:
        text = arguments.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")

    model, tokenizer = load(arguments.model)
    try:
        use_structjit(model)
    except ValueError as error:
        parser.error(str(error))
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, device=model.device)
    length = min(len(tokens), model.config.n_positions)
    if length < 2 or arguments.passages < 1:
        parser.error("there must be at least one passage, of at least two tokens")
    passages = tokens.unfold(0, length, length)[: arguments.passages]

    print(f"The logits differ from the stock model's by {logit_error(model, passages[:1]):.1e}.")
    print(f"Passages of {length} tokens: {len(passages)}. Times are for one, on {model.device}.")
    print(f"{'Mask':34}{'Perplexity':>12}{'Attention, ms':>15}{'Model, ms':>11}")
    for name, pattern in patterns(length):
        perplexity, whole, part = score(model, passages, **pattern)
        print(f"{name:34}{perplexity:12.2f}{1e3 * part:15.2f}{1e3 * whole:11.1f}")


if __name__ == "__main__":
    main()
