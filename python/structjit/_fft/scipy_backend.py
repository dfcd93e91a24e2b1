"""Lets SciPy's own functions run on ours."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from structjit._fft import several_axes, transforms

_MOST_AXES = 8
_OTHER_DIRECTION = {None: "forward", "backward": "forward", "forward": "backward"}


def _hermitian(real_transform: Callable[..., Any], *, conjugates_input: bool) -> Callable[..., Any]:
    """`hfft` is `irfft` of the conjugate, and `ihfft` is the conjugate of `rfft`."""

    def transform(x: Any, norm: Any = None, **options: Any) -> Any:
        options["norm"] = _OTHER_DIRECTION.get(norm, norm)
        if conjugates_input:
            return real_transform(x.conj() if x.dtype.kind == "c" else x, **options)
        return real_transform(x, **options).conj()

    return transform


def _find(name: str) -> Callable[..., Any] | None:
    if name.startswith(("hfft", "ihfft")):
        is_inverse = name.startswith("i")
        real = _find(("rfft" if is_inverse else "irfft") + name.partition("fft")[2])
        return real and _hermitian(real, conjugates_input=not is_inverse)
    return getattr(transforms, name, None) or getattr(several_axes, name, None)


class _ScipyBackend:
    """For `scipy.fft.set_backend` and its relatives. SciPy serves the calls that it declines."""

    __ua_domain__ = "numpy.scipy.fft"

    def __ua_function__(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        function = _find(method.__name__)
        if function is None:
            return NotImplemented
        options = inspect.signature(method).bind(*args, **kwargs).arguments
        x = options.pop("x")
        # It only permits a write.
        options.pop("overwrite_x", None)
        has_own_threads = options.pop("workers", None) not in (None, -1)
        has_plan = options.pop("plan", None) is not None
        is_array = isinstance(x, np.ndarray | list | tuple)
        if has_own_threads or has_plan or not is_array:
            return NotImplemented
        try:
            x = np.asarray(x)
            return function(x, **options) if x.ndim <= _MOST_AXES else NotImplemented
        except (TypeError, ValueError):
            # It is either beyond our limits, or an error that SciPy has its own words for.
            return NotImplemented

    def __repr__(self) -> str:
        return "structjit.scipy_backend"


scipy_backend = _ScipyBackend()
