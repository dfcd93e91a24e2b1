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
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import structjit.transformers  # noqa: F401 (it registers attn_implementation="structjit")
from structjit import BlockMask, attention

MODEL = "distilbert/distilgpt2"


def use_pattern(model: Any, **pattern: Any) -> None:
    """Puts a `window` or a `mask` in place of the model's own. It suits only whole passages."""

    def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any) -> Any:
        out = attention(q, k, v, causal=True, scale=options["scaling"], **pattern)
        return out.transpose(1, 2), None

    AttentionInterface.register("sparse", attend)
    model.set_attn_implementation("sparse")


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
    use_pattern(model, **pattern)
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
    model.set_attn_implementation("structjit")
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
    if model.config.model_type != "gpt2":
        parser.error(f"{arguments.model} is not a GPT-2 model")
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
