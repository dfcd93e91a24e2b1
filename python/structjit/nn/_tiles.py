"""The state of a layer whose weight is block-sparse: its tiles' values, and their pattern."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from structjit._block_sparse.coordinates import Coordinates, read_pattern
from structjit._block_sparse.matrix import BlockSparse
from structjit._block_sparse.pattern import Pattern, make_pattern


class TrainableTiles(nn.Module):
    """The parameter `values`, and their pattern in buffers.

    Beside values on the meta device the buffers stay on the CPU, so that `to_empty` has a pattern
    to carry over. The tiles count as full when a route is chosen, since training fills them.
    """

    #: The buffers of the block rows and the block columns, and then perhaps of the matrix's shape.
    _PATTERN_KEYS: ClassVar[tuple[str, ...]] = ("block_rows", "block_columns", "shape")

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        super().__init__()
        self._take(pattern, values)

    @property
    def matrix(self) -> BlockSparse:
        """It shares the layer's values and pattern."""
        values = self.values
        return BlockSparse(Coordinates(*self._pattern_of(values)), values)

    def extra_repr(self) -> str:
        tiles, tile, _ = self.values.shape
        return f"shape={self._shape}, tile={tile}, tiles={tiles}"

    def _pattern_of(self, values: Tensor) -> tuple[Any, ...]:
        """As `Coordinates` takes it."""
        (tiles, tile, _), buffers, keys = values.shape, self._buffers, self._PATTERN_KEYS
        return (*self._shape, tile, tiles), buffers[keys[0]], buffers[keys[1]], buffers.get("shape")

    def _take(self, pattern: Pattern, values: Tensor) -> None:
        self.values = nn.Parameter(values)
        self._shape = pattern.shape
        self._place_pattern(self._tensors_of(pattern))

    def _tensors_of(self, pattern: Pattern) -> dict[str, Tensor]:
        arrays = (
            pattern.native.block_rows(),
            pattern.native.block_columns(),
            np.array(pattern.shape),
        )
        # Unlike from_numpy's, these storages can be resized and shared, as any buffer's can.
        tensors = (torch.from_numpy(array).clone() for array in arrays)
        return dict(zip(self._PATTERN_KEYS, tensors, strict=False))

    def _place_pattern(self, tensors: dict[str, Tensor]) -> None:
        device = "cpu" if self.values.is_meta else self.values.device
        for key, tensor in tensors.items():
            self.register_buffer(key, tensor.to(device))
        # Neither the first call nor a graph's capture then has to wait for the GPU.
        if all(type(t) is Tensor and t.is_cuda for t in self._pattern_buffers().values()):
            read_pattern(*self._pattern_of(self.values)).schedule_for(self.values)

    def _pattern_buffers(self) -> dict[str, Tensor]:
        return {key: getattr(self, key) for key in self._PATTERN_KEYS}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = self._pattern_buffers()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        # `to_empty` has wiped the pattern, and `type` has rounded it.
        if not any(tensor.is_meta for tensor in before.values()):
            self._place_pattern(before)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        pattern = state.pop("_pattern", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # A layer that structjit 0.1 pickled has its pattern outside the buffers.
        if pattern is not None:
            self._shape = pattern.shape
        self._place_pattern(self._tensors_of(pattern) if pattern else self._pattern_buffers())

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        keys = "values", *self._PATTERN_KEYS
        given = {key: state_dict[prefix + key] for key in keys if prefix + key in state_dict}
        # Some loaders hand a model its tensors one at a time.
        is_piecemeal = len(state_dict) == 1 and metadata.get("assign_to_params_buffers")
        if not given or is_piecemeal:
            super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
            return
        try:
            tensors = self._make_room(given)
        except (TypeError, ValueError) as error:
            rest[-1].append(f"{prefix}values cannot be loaded: {error}")
            return
        own = {prefix + key: getattr(self, key) for key in tensors}
        super()._load_from_state_dict(state_dict | own, prefix, metadata, *rest)
        self._replace_pattern(tensors)

    def _make_room(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns the stored pattern, or raises an error and changes nothing."""
        if missing := [key for key in ("values", *self._PATTERN_KEYS) if key not in given]:
            raise ValueError(f"they mean nothing without {', '.join(missing)}")
        if "shape" in given and tuple(given["shape"].tolist()) != self._shape:
            raise ValueError(f"their matrix is {given['shape'].tolist()}, not {list(self._shape)}")
        values = given["values"]
        tile = values.shape[-1] if values.ndim else 0
        rows, columns = (given[key] for key in self._PATTERN_KEYS[:2])
        pattern = make_pattern(self._shape, tile, rows, columns)
        if values.shape != pattern.values_shape:
            raise ValueError(f"they have shape {tuple(values.shape)}, not {pattern.values_shape}")
        if values.shape != self.values.shape:
            # The parameter stays the same object, which an optimiser may already hold.
            self.values.grad = None
            self.values.data = self.values.new_empty(values.shape)
        return self._tensors_of(pattern)

    def _replace_pattern(self, tensors: dict[str, Tensor]) -> None:
        """A CUDA graph holds the old buffers. New ones make `torch.compile` capture it again, and
        writing the old ones too lets any other graph see that it is out of date."""
        for key, old in self._pattern_buffers().items():
            if old.shape == tensors[key].shape and not old.is_meta:
                if old.is_cuda and not torch.equal(old.cpu(), tensors[key]):
                    old.copy_(tensors[key])
                else:
                    tensors[key] = old.copy_(tensors[key])
        self._place_pattern(tensors)


def _spare_patterns_from_broadcasts(wrapper: DistributedDataParallel, _: object) -> None:
    """Like the values, a pattern is broadcast when the model is wrapped and not again. Each further
    write would make the layer wait for the GPU to read it."""
    if not vars(wrapper).get("_spares_patterns"):
        vars(wrapper)["_spares_patterns"] = True
        for name, layer in wrapper.module.named_modules(remove_duplicate=False):
            keys = layer._PATTERN_KEYS if isinstance(layer, TrainableTiles) else ()
            wrapper.parameters_to_ignore.update(f"{name}.{key}".lstrip(".") for key in keys)


def _on_wrapping(parent: nn.Module, name: str, module: nn.Module | None) -> None:
    if not isinstance(parent, DistributedDataParallel) or module is None:
        return
    if any(isinstance(layer, TrainableTiles) for layer in module.modules()):
        parent.register_forward_pre_hook(_spare_patterns_from_broadcasts)


nn.modules.module.register_module_module_registration_hook(_on_wrapping)
