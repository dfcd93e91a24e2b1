"""The package as a user gets it: built by pip, and run far from the checkout."""

import os
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

import structjit
from support import ROOT

pytestmark = pytest.mark.package

EMBEDDED = "cli11 eigen fmt llvm MPL-2.0 nanobind nlohmann-json onetbb spdlog xxhash zstd"


def run(*command, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(
        command, cwd=folder, env=inherited | environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install_and_use(*source, folder):
    """Returns the files of the libraries that a program loaded."""
    programs = folder / "venv" / "bin"
    venv.create(programs.parent, with_pip=True)
    here = {"folder": folder, "TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)}
    run(programs / "pip", "install", *source, CXX=os.environ.get("CXX", "c++"), **here)

    lines = run(programs / "pip", "freeze", **here).splitlines()
    installed = {line.split()[0].partition("==")[0] for line in lines}
    assert installed == {"nanobind-backend", "numpy", "structjit"}
    no_compiler = {"PATH": str(programs), "STRUCTJIT_CACHE_DIR": str(folder / "cache")}
    assert structjit.__version__ in run("structjit", "info", **here, **no_compiler)
    loaded = run("python", ROOT / "tests" / "package" / "installed.py", **here, **no_compiler)
    return [Path(line) for line in loaded.splitlines()]


def test_the_wheel(cpu, tmp_path):
    run(ROOT / "scripts" / "wheel", "out", folder=tmp_path)
    (wheel,) = tmp_path.glob("out/structjit-*-cp310-abi3-manylinux_2_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"structjit/py.typed", "structjit/_native.pyi"} <= names
    assert {Path(name).name for name in names if "_native." in name} == {
        "_native.abi3.so",
        "_native.pyi",
    }
    licences = {Path(name).name for name in names if "/licenses/" in name and name[-1] != "/"}
    assert licences == {"LICENSE", *(f"{name}.txt" for name in EMBEDDED.split())}

    loaded = install_and_use(wheel, folder=tmp_path)
    for library in ("libtbb-", "libzstd-", "libstructjit_llvm"):
        (file,) = (own for own in loaded if own.name.startswith(library))
        assert file.is_relative_to(tmp_path)
    assert not [own for own in loaded if own.name.startswith(("libtbb.so", "libzstd.so"))]


def test_a_git_url(cpu, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git repository")
    commit = run("git", "rev-parse", "HEAD", folder=ROOT).strip()
    # At the release build's depth of folder, ccache can reuse its objects.
    build_folder = "--config-settings=build-dir=build/wheel"
    install_and_use(build_folder, f"git+{ROOT.as_uri()}@{commit}", folder=tmp_path)
