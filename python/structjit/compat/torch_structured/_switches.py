"""torch-structured's two settings."""

import structjit

_BACKENDS = ("auto", "cuda", "torch", "triton")


def set_backend(name: str) -> str:
    """Has no effect, since a tensor's device chooses the back end. Returns "structjit"."""
    if name not in _BACKENDS:
        raise ValueError(f"name is {name!r}, but must be one of {', '.join(_BACKENDS)}")
    return "structjit"


def set_deterministic(value: bool) -> bool:
    """Changes structjit's `deterministic` setting, and returns what it was."""
    before: bool = structjit.settings()["deterministic"]
    structjit.configure(deterministic=bool(value))
    return before
