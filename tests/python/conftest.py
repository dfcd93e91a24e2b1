import functools
import math
import os

import numpy as np
import pytest
import torch

import structjit
from samples import SAMPLES
from structjit._numpy import NUMPY
from structjit._torch.tensors import TORCH
from support import Arrays, type_name

GPU = pytest.mark.gpu


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    """One set of caches for all the workers of a run, and for the processes that they start."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRUCTJIT_CACHE_DIR", str(folder / "kernels"))
        # PyTorch's cache does not notice a change to an operator's gradient.
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor"))
        structjit.configure(cache_dir=folder / "kernels")
        yield


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    settings = structjit.settings()
    yield
    structjit.configure(**settings)
    torch.use_deterministic_algorithms(False)


@functools.cache
def why_unusable(device):
    if device == "cuda":
        return None if torch.cuda.is_available() else "there is no GPU"
    try:
        structjit.linear_recurrence(np.ones(1), np.ones(1))
    except structjit.Error as error:
        if "back end is missing" not in str(error):
            raise
        return "there is no CPU back end"
    return None


def use(device, framework, monkeypatch):
    """Skips if the device is absent. Results start as NaN, so an unwritten element shows."""
    if reason := why_unusable(device):
        pytest.skip(reason)

    def poisoned(allocate, *arguments, **keywords):
        array = allocate(*arguments, **keywords)
        # Assigning to a tensor with no axes would copy from the host, which no graph can capture.
        fill = array.fill_ if isinstance(array, torch.Tensor) else array.fill
        fill(-1 if type_name(array) == "int32" else math.nan)
        return array

    for name in (
        "empty",
        "empty_of",
        "empty_like",
        "empty_matrix_like",
        "empty_on_cpu",
        "empty_on_gpu",
    ):
        if allocate := getattr(framework, name, None):
            monkeypatch.setitem(vars(framework), name, functools.partial(poisoned, allocate))
    return device


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request, monkeypatch):
    return use(request.param, TORCH, monkeypatch)


@pytest.fixture
def cpu(monkeypatch):
    return use("cpu", TORCH, monkeypatch)


@pytest.fixture
def gpu(monkeypatch):
    return use("cuda", TORCH, monkeypatch)


@pytest.fixture(params=SAMPLES)
def sample(request):
    torch.compiler.reset()
    return SAMPLES[request.param]


@pytest.fixture
def cupy(gpu, monkeypatch):
    module = pytest.importorskip("cupy")
    from structjit._cupy import CUPY

    use(gpu, CUPY, monkeypatch)
    return module


@pytest.fixture(
    params=["numpy", "cpu", pytest.param("cuda", marks=GPU), pytest.param("cupy", marks=GPU)]
)
def arrays(request, monkeypatch):
    """Each kind of array in turn."""
    if request.param == "numpy":
        use("cpu", NUMPY, monkeypatch)
        return Arrays(np, np.array)
    if request.param == "cupy":
        module = request.getfixturevalue("cupy")
        return Arrays(module, module.array)
    device = use(request.param, TORCH, monkeypatch)
    return Arrays(torch, lambda values: torch.tensor(values, device=device))
