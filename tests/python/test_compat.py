"""The calls in the READMEs of linrec and torch-structured, with only the import changed."""

import importlib
import inspect
import pkgutil

import pytest
import torch

import structjit
from structjit.compat import linrec, torch_structured
from structjit.compat.torch_structured import Butterfly
from structjit.compat.torch_structured.butterfly.special import fft, hadamard
from structjit.compat.torch_structured.monarch.blockdiag_butterfly_multiply import (
    blockdiag_butterfly_multiply,
)
from structjit.compat.torch_structured.monarch.blockdiag_linear import BlockdiagLinear
from structjit.compat.torch_structured.structured.hadamard import hadamard_transform_torch
from structjit.compat.torch_structured.structured.layers import LDRSubdiagonal, ToeplitzLike
from support import assert_accurate, exact, expected_recurrence

PREFIX = "structjit.compat."
MODULES = [torch_structured.__name__] + [
    module.name
    for module in pkgutil.walk_packages(torch_structured.__path__, f"{PREFIX}torch_structured.")
    if "._" not in module.name
]


def both(module):
    """Ours, and the real one."""
    pytest.importorskip("torch_structured")
    return map(importlib.import_module, (module, module.removeprefix(PREFIX)))


def test_linrec(device):
    inputs, coeffs = torch.randn(3, 50, device=device), torch.rand(3, 50, device=device)
    for reverse in (False, True):
        expected, _ = expected_recurrence(inputs, coeffs, reverse=reverse)
        assert_accurate(linrec.linrec(inputs, coeffs, reverse), expected)
    expected, _ = expected_recurrence(inputs, -coeffs, axis=0, log_coefficients=True)
    assert_accurate(linrec.linrec(inputs, -coeffs, logc=True, dim=0), expected)


def test_the_quickstart_of_torch_structured(device):
    x = torch.randn(4, 16, device=device)
    for layer in (
        Butterfly(in_size=16, out_size=16),
        BlockdiagLinear(in_features=16, out_features=16, nblocks=4),
        ToeplitzLike(layer_size=16, r=2),
        LDRSubdiagonal(layer_size=16, r=2),
    ):
        assert layer.to(device)(x).shape == x.shape
    assert_accurate(fft(16).to(device)(x.cfloat()), torch.fft.fft(exact(x)))
    assert_accurate(hadamard(16).to(device)(hadamard_transform_torch(x)), 16 * x)
    w1, w2 = torch.randn(2, 4, 4, 4, device=device)
    expected = torch.einsum("bkp,kqp,qsk->bsq", *map(exact, (x.view(4, 4, 4), w1, w2)))
    assert_accurate(blockdiag_butterfly_multiply(x, w1, w2), expected.flatten(1))


def test_its_switches():
    assert torch_structured.set_deterministic(True) is False
    assert structjit.settings()["deterministic"]
    assert torch_structured.set_deterministic(False) is True
    assert torch_structured.set_backend("triton") == "structjit"
    with pytest.raises(ValueError, match="auto, cuda, torch, triton"):
        torch_structured.set_backend("opencl")


def positional_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    # Its layer_size has a default, which it then refuses.
    return [p.empty if p.name == "layer_size" else p.default for p in positional]


@pytest.mark.parametrize("module", MODULES)
def test_each_name_has_its_place_and_its_positional_arguments(module):
    ours, theirs = both(module)
    for name in getattr(ours, "__all__", ()):
        own, other = getattr(ours, name), getattr(theirs, name)
        if callable(own):
            expected = positional_defaults(other)
            assert positional_defaults(own)[: len(expected)] == expected, name


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


@pytest.mark.parametrize("module", MODULES)
def test_each_name_takes_its_keywords(module):
    ours, theirs = both(module)
    for name in getattr(ours, "__all__", ()):
        own, other = getattr(ours, name), getattr(theirs, name)
        # Its dispatchers take *args, and pass them to the function of this name.
        other = getattr(theirs, f"{name}_torch", other)
        if callable(own):
            assert keywords(own) >= keywords(other), name
        if inspect.isclass(own) and issubclass(own, torch.nn.Module):
            assert keywords(own.forward) >= keywords(other.forward), name


@pytest.mark.parametrize(
    ("module", "name", "shapes", "options"),
    [
        ("krylov", "subdiag_mult", [(15,), (15,), (2, 16), (2, 16), (3, 16)], ()),
        ("krylov", "krylov_multiply", [(15,), (2, 16), (3, 2, 16)], ()),
        ("toeplitz", "toeplitz_mult", [(2, 16), (2, 16), (3, 16)], (False,)),
        ("circulant", "circulant_multiply", [(16,), (3, 16)], ()),
        ("fastfood", "fastfood_multiply", [(16,), (16,), (16,), None, (3, 16)], ()),
    ],
)
def test_its_functions_give_its_results(cpu, module, name, shapes, options):
    tensors = [torch.randn(shape) if shape else torch.randperm(16) for shape in shapes]
    modules = both(f"{PREFIX}torch_structured.structured.{module}")
    assert_accurate(*(getattr(own, name)(*tensors, *options) for own in modules))


@pytest.mark.parametrize("sizes", [None, (2, 6)])
def test_its_projection_gives_its_matrix(cpu, sizes):
    modules = both(f"{PREFIX}torch_structured.monarch.blockdiag_butterfly_projection")
    matrix = torch.randn(12, 12, dtype=torch.float64)
    ours, theirs = (module.blockdiag_butterfly_project(matrix, sizes) for module in modules)
    assert [w.shape for w in ours] == [w.shape for w in theirs]
    assert_accurate(
        *(
            blockdiag_butterfly_multiply(torch.eye(12), w1.float(), w2.float())
            for w1, w2 in (ours, theirs)
        )
    )


def test_its_cyclic_toeplitz_product_is_its_slow_one(cpu):
    ours, theirs = both(f"{PREFIX}torch_structured.structured.toeplitz")
    tensors = torch.randn(3, 2, 16)
    assert_accurate(ours.toeplitz_mult(*tensors), theirs.toeplitz_mult_slow(*tensors))
