"""Builds some attention masks from functions, runs each, and writes a page with their pictures."""

import argparse
import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import structjit

TOKENS = 1024
WIDTH = 32  # Of an image of that many pixels.

document = np.repeat(np.arange(5), [300, 90, 410, 60, 164])


def causal(b: Any, h: Any, i: Any, j: Any) -> Any:
    return j <= i


def documents(b: Any, h: Any, i: Any, j: Any) -> Any:
    return causal(b, h, i, j) & (document[i] == document[j])


def prefix(b: Any, h: Any, i: Any, j: Any) -> Any:
    return causal(b, h, i, j) | (j < 300)


def window_with_sinks(b: Any, h: Any, i: Any, j: Any) -> Any:
    return causal(b, h, i, j) & ((i - j < 128) | (j < 16))


def neighbourhoods(b: Any, h: Any, i: Any, j: Any) -> Any:
    return (abs(i // WIDTH - j // WIDTH) <= 3) & (abs(i % WIDTH - j % WIDTH) <= 3)


def figure(mask_mod: Callable[..., Any], x: np.ndarray) -> str:
    mask = structjit.BlockMask.from_function(mask_mod, 1, 1, TOKENS, TOKENS, block=64)
    out = structjit.attention(x, x, x, mask=mask)

    seen = mask_mod(0, 0, *np.indices((TOKENS, TOKENS)))
    weights = np.exp(x[0, 0] @ x[0, 0].T / np.sqrt(x.shape[-1]), dtype=np.float64) * seen
    error = np.abs(out[0, 0] - weights @ x[0, 0] / weights.sum(1, keepdims=True)).max()
    caption = f"{mask_mod.__name__.replace('_', ' ')}: {mask.to_blocks().mean():.0%} of the blocks"
    print(f"{caption}, error {error:.0e}")
    return f"<figure>{mask.to_svg()}<figcaption>{html.escape(caption)}</figcaption></figure>"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="the HTML file to write, which must be new")
    page = parser.parse_args(arguments).page
    if page.exists() or not page.parent.is_dir():
        parser.error(f"{page} exists already, or its folder does not")
    x = np.random.default_rng(0).standard_normal((1, 1, TOKENS, 32), np.float32)
    masks = causal, documents, prefix, window_with_sinks, neighbourhoods
    page.write_text(
        "<!doctype html><meta charset=utf-8><title>Masks</title>"
        "<body style='display: flex; flex-wrap: wrap; font-family: sans-serif'>"
        + "".join(figure(mask_mod, x) for mask_mod in masks),
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
