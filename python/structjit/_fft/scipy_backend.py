"""Lets SciPy's own functions run on ours."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from structjit._arrays import Array
from structjit._fft import several_axes, transforms
from structjit._numpy import WORKERS

_MOST_AXES = 8
#: The longest DST of type 1, which has the lowest limit.
_ALWAYS_TAKEN = 2**23 - 1
_OTHER_DIRECTION = {None: "forward", "backward": "forward", "forward": "backward"}

_signature = functools.cache(inspect.signature)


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


def _thread_count(workers: int | None) -> int:
    """SciPy's own rule, with its default and its errors."""
    import scipy.fft

    if workers is None:
        count = scipy.fft.get_workers()
    else:
        with scipy.fft.set_workers(workers):
            count = scipy.fft.get_workers()
    return int(min(count, os.cpu_count() or 1))


def _admitted(data: Any) -> Array | None:
    """None for long double, too many axes, and other libraries' arrays, which SciPy may keep."""
    if hasattr(type(data), "__dlpack__") and not isinstance(data, np.ndarray):
        return None
    x = np.asarray(data)
    if x.dtype.type in (np.longdouble, np.clongdouble) or x.ndim > _MOST_AXES:
        return None
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def _may_be_too_long(x: Array, options: Mapping[str, Any]) -> bool:
    asked = np.ravel(options.get("n", options.get("s"))).tolist()
    return any(isinstance(n, int) and n > _ALWAYS_TAKEN for n in (*x.shape, *asked))


class _Transforms:
    __ua_domain__ = "numpy.scipy.fft"

    def __ua_function__(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        import scipy.fft

        function = _find(method.__name__)
        if function is None:
            return NotImplemented
        options = _signature(method).bind(*args, **kwargs).arguments
        x = _admitted(options.pop("x"))
        if x is None:
            return NotImplemented
        # It only permits a write.
        options.pop("overwrite_x", None)
        if options.pop("plan", None) is not None:
            raise NotImplementedError("structjit takes no precomputed plan: it keeps its own")
        token = WORKERS.set(_thread_count(options.pop("workers", None)))
        try:
            return function(x, **options)
        except (TypeError, ValueError):
            if _may_be_too_long(x, options):
                return NotImplemented
        finally:
            WORKERS.reset(token)
        # The arguments are wrong, and a caller catches the error that SciPy has for that.
        with scipy.fft.set_backend("scipy", only=True):
            method(*args, **kwargs)
        return NotImplemented


class _ScipyBackend(_Transforms):
    """For `scipy.fft.set_backend` and its relatives. SciPy serves the calls that it declines."""

    def __ua_function__(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        import scipy.fft

        if method.__name__ not in ("fht", "ifht"):
            return super().__ua_function__(method, args, kwargs)
        data, *_ = _signature(method).bind(*args, **kwargs).args
        if _admitted(data) is None:
            return NotImplemented
        # A Hankel transform is SciPy's weights between our rfft and irfft.
        with scipy.fft.set_backend("scipy"), scipy.fft.set_backend(_Transforms()):
            return method(*args, **kwargs)

    def __repr__(self) -> str:
        return "structjit.scipy_backend"


scipy_backend = _ScipyBackend()
