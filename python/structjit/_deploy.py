"""What a service needs of the deploy chain in its own process."""

import multiprocessing.util
import os
from typing import Any

from structjit import _native
from structjit._places import HOST, choose_place, stream_on


def warm_up(device: Any, workload: str | os.PathLike[str] | None = None) -> int:
    """Loads every kernel that a workload needs, and returns the number of its problems.

    With the JIT on, it also compiles and tunes what is missing.

    Args:
        device: Such as "cpu" or "cuda:1".
        workload: A workload file. The default is that of each bundle in the settings.

    Raises:
        Error: It lists each problem that cannot run, and each bundle that does not serve.
    """
    if workload is not None and not os.fspath(workload):
        raise ValueError("workload is empty, but must be a file's path or None")
    report = _native.warm_up(stream_on(choose_place(HOST, device)), os.fspath(workload or ""))
    if faults := report.mismatches + report.misses:
        raise _native.Error("\n".join(faults))
    return report.ready


def _flush_when_worker_ends(_: object = None) -> None:
    """A forked worker of multiprocessing ends by os._exit, which runs no exit handler."""
    multiprocessing.util.Finalize(None, _native.flush_recording, exitpriority=0)


# A worker may import this itself. If it inherits it, it first drops its parent's finalizers.
_flush_when_worker_ends()
multiprocessing.util.register_after_fork(warm_up, _flush_when_worker_ends)
