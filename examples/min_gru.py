"""Trains a small minGRU to recall, at the end of a sequence, the symbol that it began with.

    python examples/min_gru.py [--device cpu|cuda] [--steps N]

The layer is from Feng et al., "Were RNNs All We Needed?" (2024). Its gate does not depend on the
state, so a whole sequence is one linear recurrence.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import structjit

SYMBOLS = 8
LENGTH = 128


class MinGRU(nn.Module):
    """h[t] = (1 - z[t]) * h[t-1] + z[t] * candidate[t], over [batch, time, features]."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.candidate = nn.Linear(features, features)
        self.gate = nn.Linear(features, features)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Gates start nearly shut, or no gradient would reach back to the first step.
        nn.init.uniform_(self.gate.bias, -6, -2)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate(x)
        # As a logarithm, 1 - z stays short of 1 even in 16 bits.
        log_keep = functional.logsigmoid(-gate)
        update = torch.sigmoid(gate) * self.candidate(x)
        return structjit.linear_recurrence(update, log_keep, axis=1, log_coefficients=True)


class Recaller(nn.Module):
    def __init__(self, features: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(2 * SYMBOLS, features)
        self.memory = MinGRU(features)
        self.head = nn.Linear(features, SYMBOLS)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.memory(self.embedding(tokens))[:, -1])
        return logits


def make_batch(size: int, device: str) -> tuple[Tensor, Tensor]:
    """Each sequence is its label, and then distractors from a second alphabet."""
    labels = torch.randint(SYMBOLS, (size, 1), device=device)
    distractors = torch.randint(SYMBOLS, 2 * SYMBOLS, (size, LENGTH - 1), device=device)
    return torch.cat([labels, distractors], dim=1), labels[:, 0]


@torch.no_grad()
def accuracy(model: nn.Module, device: str) -> float:
    tokens, labels = make_batch(512, device)
    return float((model(tokens).argmax(dim=1) == labels).float().mean())


def train(device: str, steps: int) -> float:
    """Returns the accuracy on new sequences."""
    torch.manual_seed(0)
    model = Recaller().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(steps):
        if step % 25 == 0:
            print(f"step {step:4}: accuracy {accuracy(model, device):.0%}")
        tokens, labels = make_batch(32, device)
        optimiser.zero_grad()
        functional.cross_entropy(model(tokens), labels).backward()
        optimiser.step()
    return accuracy(model, device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a minGRU on a task that needs memory.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    final = train(arguments.device, arguments.steps)
    print(f"final accuracy {final:.0%}; a model without memory gets {1 / SYMBOLS:.0%}")


if __name__ == "__main__":
    main()
