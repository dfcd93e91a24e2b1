"""How a call falls into independent parts, which DTensor's processes can compute apart."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Split(NamedTuple):
    """Inputs' axes count from the end. A tensor that lacks its axis is in every part."""

    data: str
    #: Takes the options, the data's rank and one of its axes. Returns the matching axis of each
    #: tensor that has one, or nothing if results depend on the whole of that axis.
    axes: Callable[[Mapping[str, Any], int, int], Mapping[str, int]]
    #: The tensors of which one element serves a run of adjacent ones, and the data's axis for that,
    #: counted from the front.
    groups: Mapping[str, int] = {}
    #: Those that may have 1 along an axis, and are then in every part too.
    broadcasts: tuple[str, ...] = ()


def leading_axes(broadcasts: tuple[str, ...] = (), /, **cores: int) -> Split:
    """As in a generalised ufunc, the axes before each tensor's core match. Data comes first."""
    data = next(iter(cores))

    def axes(options: Mapping[str, Any], rank: int, axis: int) -> dict[str, int]:
        shifted = {name: axis + cores[data] - core for name, core in cores.items()}
        return {name: own for name, own in shifted.items() if own < 0 and axis < -cores[data]}

    return Split(data, axes, broadcasts=broadcasts)


def other_axes(names: str, states: str = "", broadcasts: tuple[str, ...] = ()) -> Split:
    """All but the options `axes` or `axis`. The tensors in `states` lack the latter."""

    def axes(options: Mapping[str, Any], rank: int, axis: int) -> dict[str, int]:
        along = [own % rank - rank for own in options.get("axes") or [options["axis"]]]
        if axis in along:
            return {}
        return dict.fromkeys(names.split(), axis) | dict.fromkeys(
            states.split(), axis + (axis < along[0])
        )

    return Split(names.split()[0], axes, broadcasts=broadcasts)
