"""A picture of a mask."""

import itertools

import numpy as np
from numpy.typing import NDArray

_MOST_PIXELS = 256
_SHADES = 8


def to_svg(shown: NDArray[np.floating], size: int) -> str:
    """`shown` is the share of each square that is visible, with a row for each run of queries."""
    step = max(-(-max(shown.shape) // _MOST_PIXELS), 1)
    for axis in (0, 1) if shown.size else ():
        starts = np.arange(0, shown.shape[axis], step)
        counts = np.diff(starts, append=shown.shape[axis])
        shown = np.add.reduceat(shown, starts, axis) / np.expand_dims(counts, 1 - axis)
    paths: dict[int, list[str]] = {}
    # Rounding up, so that nothing visible vanishes.
    for y, row in enumerate(np.ceil(shown * _SHADES).astype(int).tolist()):
        x = 0
        for shade, run in itertools.groupby(row):
            width = len(list(run))
            paths.setdefault(shade, []).append(f"M{x} {y}h{width}v1h-{width}z")
            x += width
    rows, columns = (max(extent, 1) for extent in shown.shape)
    scale = size / max(rows, columns)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{columns * scale:g}"'
        f' height="{rows * scale:g}" viewBox="0 0 {columns} {rows}" shape-rendering="crispEdges">'
        f'<rect width="{columns}" height="{rows}" fill="#eef1f5"/>'
        + "".join(
            f'<path fill="#1f5fa8" fill-opacity="{shade / _SHADES:g}" d="{"".join(parts)}"/>'
            for shade, parts in sorted(paths.items())
            if shade > 0
        )
        + "</svg>"
    )
