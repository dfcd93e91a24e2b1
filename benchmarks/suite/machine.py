"""What the figures were measured with."""

import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path

import torch

import structjit

PACKAGES = (
    "torch",
    "triton",
    "accelerated-scan",
    "torch-structured",
    "pyfftw",
    "fla-core",
    "mamba-ssm",
)


def why_unusable(device: str) -> str | None:
    if device == "cuda" and not torch.cuda.is_available():
        return "PyTorch sees no GPU"
    try:
        structjit.linear_recurrence(torch.ones(1, device=device), torch.ones(1, device=device))
    except structjit.Error as error:
        return str(error)
    return None


def commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def hardware() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = {
        "cpu": f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} threads"
    }
    if torch.cuda.is_available():
        found["cuda"] = torch.cuda.get_device_name()
    return found


def software() -> dict[str, str]:
    versions = {"python": platform.python_version(), "structjit": structjit.__version__}
    for package in PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return versions
