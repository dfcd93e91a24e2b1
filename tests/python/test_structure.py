"""The source's folders are floors, and the package's modules import each other in one order."""

import ast
import graphlib
import re

import pytest

from support import ROOT

#: From the ground up. Each may include itself and those before it.
FLOORS = [
    "core",
    "kernel_templates",
    "cache",
    "runtime/cpu runtime/cuda runtime",
    "runtime/engine",
    "runtime/formats",
    "runtime/ops",
    "autotune",
    "c_api",
]
FLOOR_OF = {folder: level for level, floor in enumerate(FLOORS) for folder in floor.split()}


def floor_of(path):
    return next(FLOOR_OF[str(folder)] for folder in path.parents if str(folder) in FLOOR_OF)


def included_by(file):
    for name in re.findall(r'^#include "(\S+\.hpp)"', file.read_text(), re.MULTILINE):
        folder = ROOT if (ROOT / name).exists() else ROOT / "kernel_templates"
        yield (folder / name).relative_to(ROOT)


@pytest.mark.parametrize("top", sorted({folder.split("/")[0] for folder in FLOOR_OF}))
def test_includes_run_down_the_floors(top):
    files = list((ROOT / top).rglob("*.[ch]pp"))
    assert files
    for file in files:
        own = floor_of(file.relative_to(ROOT))
        assert [str(name) for name in included_by(file) if floor_of(name) > own] == [], file


def test_the_bindings_use_only_the_public_headers():
    for file in (ROOT / "python" / "bindings").iterdir():
        assert {name.parts[0] for name in included_by(file)} <= {"python"}, file


def test_the_package_has_no_import_cycle():
    """Imports inside functions count too."""
    files = {}
    for file in (ROOT / "python" / "structjit").rglob("*.py"):
        parts = file.relative_to(ROOT / "python").with_suffix("").parts
        files[".".join(parts).removesuffix(".__init__")] = file

    def imported_by(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in files or name.endswith("._native") else node.module

    graph = {name: set(imported_by(file)) & files.keys() for name, file in files.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)
