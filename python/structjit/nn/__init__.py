"""PyTorch layers.

Importing this also registers `torch.ops.structjit`, which loading an exported program needs.
"""

import structjit._torch  # noqa: F401

__all__: list[str] = []
