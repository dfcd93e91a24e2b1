"""Block-prunes the MLPs of distilgpt2, and compares its logits with the masked dense model's.

It needs `transformers`, which downloads the model on the first run.
"""

import argparse
import copy
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from structjit import BlockSparse
from structjit.nn import SparseLinear

MODEL = "distilbert/distilgpt2"
TEXT = "A sparse matrix stores only the entries that matter, so multiplying by it takes less time."


class Outcome(NamedTuple):
    error: float
    dense_weights: int
    sparse_weights: int
    loss_before: float
    loss_after: float


def load(name: str = MODEL) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


def mask_of(matrix: BlockSparse) -> torch.Tensor:
    return torch.as_tensor(matrix.with_values(torch.ones_like(matrix.values)).to_dense())


@torch.no_grad()
def compare(model: Any, tokenizer: Any, keep: float, tile: int = 32) -> Outcome:
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids.to(model.device)
    sparse, masked = copy.deepcopy(model), copy.deepcopy(model)
    dense_weights = sparse_weights = 0
    for sparse_block, masked_block in zip(sparse.transformer.h, masked.transformer.h, strict=True):
        for name in ("c_fc", "c_proj"):
            dense = getattr(masked_block.mlp, name)
            # GPT-2 stores its weights as [in, out].
            weight = BlockSparse.from_dense(dense.weight.T, tile, keep=keep)
            setattr(sparse_block.mlp, name, SparseLinear.from_matrix(weight, dense.bias))
            dense.weight *= mask_of(weight).T
            dense_weights += dense.weight.numel()
            sparse_weights += weight.values.numel()

    result = sparse(tokens, labels=tokens)
    expected = masked.double()(tokens).logits
    error = float((result.logits - expected).norm() / expected.norm())
    loss_before = float(model(tokens, labels=tokens).loss)
    return Outcome(error, dense_weights, sparse_weights, loss_before, float(result.loss))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=float, default=0.75, help="the share of tiles to keep")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 model's name or folder")
    arguments = parser.parse_args()
    model, tokenizer = load(arguments.model)
    outcome = compare(
        model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer, arguments.keep
    )
    print(f"The MLPs keep {outcome.sparse_weights:,} of {outcome.dense_weights:,} weights.")
    print(f"The logits differ from the masked dense model's, in float64, by {outcome.error:.1e}.")
    print(
        f"With no retraining, the loss on one sentence goes from {outcome.loss_before:.2f}"
        f" to {outcome.loss_after:.2f}."
    )


if __name__ == "__main__":
    main()
