"""Rules for `torch.vmap`. Examples with values of their own make one block-diagonal matrix.

The pattern's tensors keep their axes of examples, and `coordinates` joins them at the launch.
"""

from structjit._arrays import Array
from structjit._schema import Join, Options, Schema, Tensors

_MATRIX = ("values", "pattern", "block_rows", "block_columns", "shape")


def each_linear(operation: Schema, join: Join, options: Options, tensors: Tensors) -> Tensors:
    return _on_diagonal(operation, join, options, tensors, {"y": -1, "bias": -1}, {"x": -1})


def each_sampled(operation: Schema, join: Join, options: Options, tensors: Tensors) -> Tensors:
    axis = 1 - tensors["left"].ndim
    return _on_diagonal(operation, join, options, tensors, {"left": axis}, {"right": axis})


def each_product(operation: Schema, join: Join, options: Options, tensors: Tensors) -> Array:
    """`spmm` without its bias, which could not be one vector for all the examples."""
    own = {name: tensor for name, tensor in tensors.items() if name != "bias"}
    b = own["b"]
    if all(name in options["shared"] for name in _MATRIX if name in own):
        matrix = {name: own[name][0] for name in _MATRIX if name in own}
        dense = b if b.ndim == 3 else b[..., None]
        c = join(operation, options, {"b": dense, **matrix}, b=-1, c=-1)["c"]
        return c if b.ndim == 3 else c[..., 0]
    sides = [{"c": 1 - b.ndim}, {"b": 1 - b.ndim}]
    rows, columns = sides[::-1] if options["transpose"] else sides
    return _on_diagonal(operation, join, options, own, rows, columns)["c"]


def _on_diagonal(
    operation: Schema,
    join: Join,
    options: Options,
    tensors: Tensors,
    along_rows: dict[str, int],
    along_columns: dict[str, int],
) -> Tensors:
    """The last two give the axis by which each dense tensor meets that side of the matrix."""
    import torch

    rows, columns, tile, tiles = options["pattern_summary"][:4]
    count = len(next(iter(tensors.values())))
    sides = {name: (axis, rows) for name, axis in along_rows.items()}
    sides |= {name: (axis, columns) for name, axis in along_columns.items()}

    def padded(name: str, tensor: Array) -> Array:
        """Each example starts at the edge of a tile."""
        axis, extent = sides.get(name.removeprefix("grad_"), (0, 0))
        missing = -extent % tile
        padding = [0, 0] * (-1 - axis) + [0, missing]
        return torch.nn.functional.pad(tensor, padding) if missing else tensor

    def cut(name: str, result: Array) -> Array:
        side = sides.get(name.removeprefix("grad_"))
        return result if side is None else result.narrow(side[0], 0, side[1])

    joined = [count * (extent + -extent % tile) for extent in (rows, columns)]
    options = options | {
        "pattern_summary": [*joined, tile, count * tiles],
        # An inner vmap may have joined its own examples already.
        "example_shape": options.get("example_shape") or [rows, columns],
    }
    own = {name: padded(name, tensor) for name, tensor in tensors.items()}
    results = join(operation, options, own, values=-3, **along_rows, **along_columns)
    return {name: cut(name, result) for name, result in results.items()}
