"""Classifies scikit-learn's 8 x 8 digits twice: with dense hidden layers, and with butterflies."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import nn

from structjit.nn import Butterfly

WIDTH = 512
BATCH = 64
TRAINING_IMAGES = 22 * BATCH


class Outcome(NamedTuple):
    accuracy: float
    parameters: int
    seconds: float


def train(linear: Callable[[int, int], nn.Module], device: str, epochs: int = 15) -> Outcome:
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits))
    images = (torch.tensor(pixels, dtype=torch.float32)[order] / 16).to(device)
    labels = torch.tensor(digits)[order].to(device)

    hidden = linear(64, WIDTH), nn.ReLU(), linear(WIDTH, WIDTH), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(WIDTH, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    # The first call compiles kernels, which is left out of the time.
    model(images[:BATCH]).square().sum().backward()

    start = time.perf_counter()
    for _ in range(epochs):
        for batch in torch.randperm(TRAINING_IMAGES, device=device).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start

    with torch.no_grad():
        right = model(images[TRAINING_IMAGES:]).argmax(-1) == labels[TRAINING_IMAGES:]
    return Outcome(float(right.float().mean()), sum(p.numel() for p in model.parameters()), seconds)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for linear in (nn.Linear, Butterfly):
        accuracy, parameters, seconds = train(linear, device)
        print(
            f"{linear.__name__:9}  {accuracy:.1%} of unseen digits right,"
            f" {parameters:7,} parameters, trained in {seconds:.1f} s on {device}"
        )


if __name__ == "__main__":
    main()
