"""Settings, counters and logging, for the whole process."""

import os
from enum import Enum
from typing import Any, Literal, TypeVar

from structjit import _native
from structjit._arrays import borrow_stream

_Choice = TypeVar("_Choice", bound=Enum)


def stats() -> dict[str, int]:
    """Returns this process's counts of "compiles", "disk_hits", "tunings" and more."""
    return _fields(_native.stats())


def settings() -> dict[str, Any]:
    """Returns the current settings, as the keyword arguments of `configure`."""
    current = _native.settings()
    return _fields(current) | {"tune": current.tune.name}


def configure(**changes: Any) -> None:
    """Changes some settings for all later calls. If one is bad, none is changed.

    Each starts from its STRUCTJIT_* environment variable.

    Args:
        cache_dir: The folder of the disk cache. With "", nothing is kept on disk.
        cache_max_bytes: Past this size, the kernels used least recently are deleted.
        jit: When false, a kernel that is not cached is an error.
        tune: How hard a first call searches: "off", "quick" or "full".
        allow_code: Read workloads that hold users' functions.
        deterministic: Choose kernels without regard to timings.
        num_threads: CPU threads. 0 means PyTorch's number for tensors, and else all usable cores.
        nvrtc_library: The path of libnvrtc. With "", it is searched for.
        bundles: A list of preseeded folders.
        record_file: Every problem that is met is added to this workload file.
    """
    changed = _native.settings()
    current = _fields(changed)
    for name, value in changes.items():
        if name not in current:
            raise TypeError(f"{name} is not a setting; they are {', '.join(current)}")
        try:
            setattr(changed, name, _to_native(name, value))
        except TypeError:
            kind = type(current[name]).__name__
            raise TypeError(f"{name} is {value!r}, which is not a valid {kind} for it") from None
    _native.set_settings(changed)
    borrow_stream.cache_clear()


def set_log_level(level: Literal["debug", "info", "warning", "error", "off"]) -> None:
    """Sends the library's messages, from this level up, to standard error."""
    _native.set_log_level(_choose("level", level, _native.LogLevel))


def _fields(native: object) -> dict[str, Any]:
    return {name: getattr(native, name) for name in dir(native) if not name.startswith("_")}


def _to_native(name: str, value: Any) -> Any:
    if name == "tune":
        return _choose(name, value, _native.TuneMode)
    if isinstance(value, list | tuple):
        return [_to_native(name, item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _choose(name: str, value: object, choices: type[_Choice]) -> _Choice:
    for choice in choices:
        if choice.name == value:
            return choice
    raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(choices.__members__)}")
