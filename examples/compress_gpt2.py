"""Compresses distilgpt2, fine-tunes it briefly on your text, and compares it with the dense model.

The last tenth of the text is held out. The dense model gets the same fine-tuning, since that alone
lowers the perplexity. It needs `transformers`, which downloads the model on the first run.
"""

import argparse
import copy
import math
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from structjit.nn import compress

MODEL = "distilbert/distilgpt2"
LENGTH, BATCH, SAMPLE_BATCHES, RATE = 128, 4, 16, 1e-4


@torch.no_grad()
def report(title: str, model: Any, passages: Tensor) -> None:
    model.eval()
    loss = sum(len(b) * float(model(b, labels=b).loss) for b in passages.split(BATCH))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model(passages[:BATCH]).logits[0, 0, 0].item()  # Reading a value waits for a GPU.
        times.append(time.perf_counter() - start)
    size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    perplexity, milliseconds = math.exp(loss / len(passages)), 1e3 * statistics.median(times)
    print(f"{title:24}{perplexity:12.1f}{size / 1e6:10.1f}{milliseconds:14.1f}", flush=True)


def fine_tune(model: Any, passages: Tensor, steps: int) -> Any:
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, fused=True)
    for _ in range(steps):
        batch = passages[torch.randperm(len(passages))[:BATCH]]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--kind", choices=("sparse", "monarch", "butterfly"), default="sparse")
    parser.add_argument("--targets", default="mlp", help="a regular expression on layers' names")
    parser.add_argument("--density", type=float, help="the share of tiles that sparse layers keep")
    parser.add_argument("--nblocks", type=int, help="of Monarch or butterfly layers")
    parser.add_argument("--force", action="store_true", help="replace slower layers too")
    parser.add_argument("--steps", type=int, default=30, help="of fine-tuning")
    parser.add_argument("--model", default=MODEL, help="a causal language model's name or folder")
    parser.add_argument("--save", type=Path, help="a new folder for the compressed model")
    arguments = parser.parse_args(command_line)
    if arguments.steps < 0:
        parser.error("--steps must not be negative")
    if arguments.save and arguments.save.exists():
        parser.error(f"{arguments.save} exists already")
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, device=device)
    if len(tokens) < 10 * LENGTH:
        parser.error(f"the text has {len(tokens)} tokens, but needs at least {10 * LENGTH}")
    passages = tokens.unfold(0, LENGTH, LENGTH)
    training, held_out = passages.tensor_split([len(passages) - len(passages) // 10])
    torch.manual_seed(0)
    samples = training[torch.randperm(len(training))].split(BATCH)[:SAMPLE_BATCHES]

    dense: Any = AutoModelForCausalLM.from_pretrained(arguments.model)
    model = copy.deepcopy(dense.to(device))
    names = "targets", "density", "nblocks", "force"
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    try:
        print(compress(model, arguments.kind, samples=samples, **options))
    except (TypeError, ValueError) as error:
        parser.error(str(error))

    print(f"\nPassages of {LENGTH} tokens: {len(training)} to train on, {len(held_out)} held out.")
    print(f"{f'On {device}':24}{'Perplexity':>12}{'MB':>10}{'ms a batch':>14}")
    for title, subject in (("Dense", dense), ("Compressed", model)):
        report(title, subject, held_out)
        report(f"{title}, fine-tuned", fine_tune(subject, training, arguments.steps), held_out)
    if arguments.save:
        model.save_pretrained(arguments.save)
        tokenizer.save_pretrained(arguments.save)


if __name__ == "__main__":
    main()
