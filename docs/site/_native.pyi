"""The extension's one public name. This stands in for the stub that a build writes."""

class Error(RuntimeError):
    """A missing back end, a failed compile, a cache miss or a failing device."""
