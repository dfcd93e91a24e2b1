"""The package as a user gets it: built by pip, and run far from the checkout."""

import os
import subprocess
import sys
import venv
import zipfile

import pytest

import structjit
from support import ROOT

pytestmark = pytest.mark.package

# The release build's depth of folder and name of compiler, so that ccache can reuse its objects.
BUILD_FOLDER = "--config-settings=build-dir=build/wheel"
COMPILER = {"CXX": "c++"}

PROGRAM = """
import importlib.metadata, sys, numpy, structjit
assert structjit.__file__.startswith(sys.prefix)
assert structjit.__version__ == importlib.metadata.version("structjit")
print(structjit.linear_recurrence(numpy.ones(4), numpy.array(0.5)).tolist())
"""


def run(*command, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(
        command, cwd=folder, env=COMPILER | inherited | environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install_and_use(source, folder):
    programs = folder / "venv" / "bin"
    venv.create(programs.parent, with_pip=True)
    here = {"folder": folder, "TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)}
    run(programs / "pip", "install", BUILD_FOLDER, source, **here)

    installed = {line.split()[0] for line in run(programs / "pip", "freeze", **here).splitlines()}
    assert {name.partition("==")[0] for name in installed} == {"numpy", "structjit"}
    assert run(programs / "python", "-c", PROGRAM, **here) == "[1.0, 1.5, 1.75, 1.875]\n"
    assert structjit.__version__ in run(programs / "structjit", "info", **here)


def test_a_wheel(cpu, tmp_path):
    build = ("-m", "pip", "wheel", "--no-deps", BUILD_FOLDER, "--wheel-dir", tmp_path, ROOT)
    run(sys.executable, *build, folder=tmp_path)
    (wheel,) = tmp_path.glob("structjit-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("structjit/") for name in archive.namelist()}
    assert {"py.typed", "_native.pyi"} <= names
    assert sum(name.startswith("lib/") for name in names) == 3
    assert sum(name.startswith("_native.") for name in names) == 2
    install_and_use(wheel, tmp_path)


def test_a_git_url(cpu, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git repository")
    commit = run("git", "rev-parse", "HEAD", folder=ROOT).strip()
    install_and_use(f"git+{ROOT.as_uri()}@{commit}", tmp_path)
