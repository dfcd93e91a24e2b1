"""Trains a small gated delta model to recall the value that each key was last given.

    python examples/recall.py [--device cpu|cuda] [--steps N]

The layer is from Yang et al., "Gated Delta Networks" (2024). Keys repeat with new values, so adding
to the state is not enough: the delta rule must overwrite what a key held.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import structjit

KEYS, VALUES, PAIRS = 8, 16, 24


class GatedDelta(nn.Module):
    """A short convolution and the gated delta rule, over [batch, time, features]."""

    def __init__(self, features: int, heads: int, width: int = 16, taps: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.projection = nn.Linear(features, 3 * heads * width, bias=False)
        self.filter = nn.Parameter(torch.randn(3 * heads * width, taps))
        self.gates = nn.Linear(features, 2 * heads)
        self.norm = nn.RMSNorm(width)
        self.output = nn.Linear(heads * width, features, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # The convolution lets a value's token see the key before it.
        mixed = structjit.causal_conv1d(self.projection(x), self.filter, activation="silu")
        q, k, v = mixed.unflatten(-1, (3, self.heads, -1)).unbind(2)
        keep, write = self.gates(x).chunk(2, dim=-1)
        y = structjit.linear_attention(
            q,
            k,
            v,
            # The decay starts slow, or no gradient would reach back to the first pairs.
            log_decay=functional.logsigmoid(keep + 5),
            beta=write.sigmoid(),
            delta=True,
            normalize_qk=True,
        )
        result: Tensor = self.output(self.norm(y).flatten(2))
        return result


def make_model(features: int = 32, heads: int = 2) -> nn.Module:
    return nn.Sequential(
        nn.Embedding(KEYS + VALUES, features),
        GatedDelta(features, heads),
        nn.Linear(features, VALUES),
    )


def make_batch(size: int, device: str) -> tuple[Tensor, Tensor]:
    """Pairs of a key and a value, in which every key occurs, and then each key as a question."""
    keys = torch.rand(size, PAIRS).argsort(1) % KEYS
    values = torch.randint(VALUES, (size, PAIRS))
    questions = torch.rand(size, KEYS).argsort(1)
    latest = ((keys[:, None] == questions[..., None]) * torch.arange(PAIRS)).argmax(2)
    pairs = torch.stack([keys, KEYS + values], 2).flatten(1)
    return torch.cat([pairs, questions], 1).to(device), values.gather(1, latest).to(device)


@torch.no_grad()
def accuracy(model: nn.Module, device: str) -> float:
    tokens, answers = make_batch(256, device)
    return float((model(tokens)[:, -KEYS:].argmax(2) == answers).float().mean())


def train(device: str, steps: int) -> float:
    """Returns the accuracy on new sequences."""
    torch.manual_seed(0)
    model = make_model().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(steps):
        if step % 50 == 0:
            print(f"step {step:4}: accuracy {accuracy(model, device):.0%}")
        tokens, answers = make_batch(32, device)
        optimiser.zero_grad()
        functional.cross_entropy(model(tokens)[:, -KEYS:].mT, answers).backward()
        optimiser.step()
    return accuracy(model, device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a gated delta model to recall values.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    final = train(arguments.device, arguments.steps)
    print(f"final accuracy {final:.0%}; a model without memory gets {1 / VALUES:.0%}")


if __name__ == "__main__":
    main()
