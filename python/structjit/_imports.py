"""Finds the optional packages that the caller has imported. No other can have made a value."""

import sys
from typing import Any


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# This is torch.compiler.assume_constant_result, without importing PyTorch.
vars(_has_torch)["_dynamo_marked_constant"] = True


def imported(name: str) -> Any:
    """The module, or None."""
    if name != "torch":
        return sys.modules.get(name)
    # PyTorch's compiler would walk all of sys.modules, and fail if a thread added to it meanwhile.
    if not _has_torch():
        return None
    import torch

    return torch
