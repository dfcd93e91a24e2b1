"""The `structjit` command, which is the C++ tool that ships in this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores this signal, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    tool = Path(__file__).with_name("lib") / "structjit"
    os.execv(tool, [tool.name, *sys.argv[1:]])


if __name__ == "__main__":
    main()
