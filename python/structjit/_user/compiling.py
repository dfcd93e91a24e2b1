"""Tracing inside `torch.compile`, which does not look for overloads in a tuple of indices."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode


class Overloads(TorchFunctionMode):
    """Sends each of PyTorch's calls to the argument that `find` picks, if there is one."""

    def __init__(self, find: Callable[[Sequence[Any]], Any]) -> None:
        super().__init__()
        self.find = find

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        own = self.find(args)
        if own is None:
            return function(*args, **(kwargs or {}))
        return own.__torch_function__(function, kinds, args, kwargs)
