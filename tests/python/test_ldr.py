"""The Krylov products, and the layers of low displacement rank."""

import importlib

import pytest
import torch

import structjit
from structjit import nn
from support import assert_accurate, exact

KINDS = ["u", "c", "f", "lr", "t", "tc", "h", "v", "sd", "sdc", "td", "tdc"]


def dense(subdiag, diag=None, superdiag=None, top_right=0.0, bottom_left=0.0):
    a = torch.diag(subdiag, -1)
    if diag is not None:
        a = a + torch.diag(diag) + torch.diag(superdiag, 1)
    corner = torch.zeros_like(a)
    corner[0, -1] = 1
    return a + top_right * corner + bottom_left * corner.T


def krylov(a, v):
    """[r, n, n]."""
    columns = [v]
    while len(columns) < len(a):
        columns.append(columns[-1] @ a.T)
    return torch.stack(columns, -1)


def shift(n, corner=0.0):
    return dense(torch.ones(n - 1, dtype=torch.float64), top_right=corner)


def operator_of(kind, p, side):
    n = p["G"].shape[-1]
    if kind in ("tc", "h"):
        return shift(n, 1.0 if side == "A" else -1.0)
    if kind == "v" and side == "A":
        return torch.diag(p["diag"])
    if kind in ("t", "v"):
        return shift(n)
    if kind in ("sd", "sdc"):
        return dense(p[f"subd_{side}"], top_right=p.get(f"corner_{side}", 0.0))
    bands = (p[f"{band}_{side}"] for band in ("subd", "diag", "supd"))
    return dense(*bands, *p.get(f"corners_{side}", ()))


def plain_layer(kind, p, x):
    """Without the bias."""
    matrix = (
        krylov(operator_of(kind, p, "A"), p["G"]) @ krylov(operator_of(kind, p, "B"), p["H"]).mT
    ).sum(0)
    return x @ (matrix.flip(0) if kind == "h" else matrix).T


@torch.no_grad()
def perturbed(layer):
    for parameter in layer.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    return layer


def check_against(reference, layer, x):
    """`reference` takes the parameters by name, and the input."""
    named = dict(layer.named_parameters())
    wide = {name: exact(tensor).requires_grad_() for name, tensor in named.items()}
    x, wide_x = x.requires_grad_(), exact(x).requires_grad_()
    y, expected = layer(x), reference(wide, wide_x)
    assert_accurate(y, expected)
    grad = torch.randn_like(y)
    gradients = torch.autograd.grad(y, [x, *named.values()], grad)
    references = torch.autograd.grad(expected, [wide_x, *wide.values()], exact(grad))
    for gradient, expected in zip(gradients, references, strict=True):
        assert_accurate(gradient, expected)


@pytest.mark.parametrize("f", [None, 0.0, -1.5])
def test_krylov_products(arrays, f):
    n = 140
    v, u, w = (arrays.random(s, seed=len(s)) for s in [(2, n), (4, 3, n), (4, 3, 2, n)])
    if f is None:
        subdiag = 1 + arrays.random((n - 1,)) / 10
        matrices = krylov(dense(exact(subdiag)), exact(v))
        y = structjit.krylov_multiply(subdiag, v, w)
        z = structjit.krylov_transpose_multiply(subdiag, v, u)
    else:
        matrices = krylov(shift(n, f), exact(v))
        y = structjit.toeplitz_krylov_multiply(v, w, f)
        z = structjit.toeplitz_krylov_transpose_multiply(v, u, f)
    assert type(y) is type(z) is type(v)
    assert_accurate(y, torch.einsum("rik,...rk->...i", matrices, exact(w)))
    assert_accurate(z, torch.einsum("rik,...i->...rk", matrices, exact(u)))


def test_a_batch_that_is_not_evenly_spaced(device):
    layer = perturbed(nn.LDRSubdiagonalC(layer_size=8).to(device))
    x = torch.randn(3, 5, 8, device=device).transpose(0, 1)
    check_against(lambda p, x: plain_layer("sdc", p, x) + p["b"], layer, x)


def test_bad_arguments(device):
    v, w = torch.ones(2, 8, device=device), torch.ones(3, 2, 8, device=device)
    with pytest.raises(ValueError, match=r"subdiag has shape \[8\], but needs \[7\]"):
        structjit.krylov_multiply(v[0], v, w)
    with pytest.raises(TypeError, match="subdiag has type NoneType"):
        structjit.krylov_multiply(None, v, w)
    with pytest.raises(ValueError, match=r"w has shape \[8\]"):
        structjit.toeplitz_krylov_multiply(v, v[0])
    with pytest.raises(ValueError, match=r"v has shape \[\]"):
        structjit.toeplitz_krylov_transpose_multiply(v[0, 0], v)
    with pytest.raises(TypeError, match="v is f16, but must be f32 or f64"):
        structjit.toeplitz_krylov_transpose_multiply(v.half(), v.half())
    with pytest.raises(ValueError, match=r"needs \(2, batch, 8\)"):
        nn.LDR("t", 2, 1, 1, 8)(w)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.FastFood(12), "power of two"),
        (lambda: nn.ToeplitzLike(0), "layer_size is 0"),
        (lambda: nn.LDRSubdiagonal(layer_size=4, r=0), "r is 0"),
        (lambda: nn.StructuredLinear("x", layer_size=4), "one of unconstrained, u,"),
        (lambda: nn.LDR("td", 1, 1, 1, 4), "displacement is 'td'"),
    ],
)
def test_bad_layers(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_of_another_size_is_named(kind):
    with pytest.raises(ValueError, match=r"x has shape \[3, 8\], but needs \[\.\.\., 4\]"):
        nn.StructuredLinear(kind, layer_size=4)(torch.ones(3, 8))


@pytest.mark.parametrize("kind", KINDS[4:])
def test_layers_with_every_gradient(device, kind):
    layer = perturbed(nn.StructuredLinear(kind, layer_size=19, r=2).to(device))
    x = torch.randn(2, 3, 19, device=device)
    check_against(lambda p, x: plain_layer(kind, p, x) + p["b"], layer, x)


@pytest.mark.parametrize("kind", KINDS)
def test_one_element_and_no_bias(device, kind):
    layer = nn.StructuredLinear(kind, layer_size=1, bias=False).to(device)
    scalars = [p for name, p in layer.named_parameters() if name in ("W", "c", "S", "G", "B", "H")]
    y = layer(torch.full((1,), 3.0, device=device))
    assert_accurate(y, 3 * torch.cat([exact(p).flatten() for p in scalars]).prod()[None])
    y.backward()


@pytest.mark.parametrize("kind", ["t", "tc", "sd"])
def test_channels(device, kind):
    def reference(p, x):
        def product(c, o):
            return plain_layer(kind, {k: v[c, o] for k, v in p.items() if k != "bias"}, x[c])

        return torch.stack([product(0, o) + product(1, o) for o in range(3)]) + p["bias"]

    layer = perturbed(nn.LDR(kind, 2, 3, 2, 10).to(device))
    check_against(reference, layer, torch.randn(2, 4, 10, device=device))


def test_a_mask_prunes_for_good(device):
    layer, mask = nn.Unconstrained(2, 3).to(device), [[1, 0, 1], [0, 0, 1]]
    layer.set_mask(mask)
    x = torch.randn(4, 2, device=device)
    assert layer.W.ne(0).tolist() == mask
    check_against(lambda p, x: x @ (p["W"] * torch.tensor(mask)) + p["b"], layer, x)


@pytest.mark.parametrize("strict", [True, False])
def test_fastfood_demands_its_permutation(strict):
    layer = nn.FastFood(8)
    before = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    state = nn.FastFood(8).state_dict()
    with pytest.raises(RuntimeError, match="each of 0 to 7 once"):
        layer.load_state_dict(state | {"P": torch.zeros(8)}, strict)
    del state["P"]
    with pytest.raises(RuntimeError, match="P is missing"):
        layer.load_state_dict(state, strict)
    assert all(map(torch.equal, before.values(), layer.state_dict().values()))


def test_missing_corners_are_read_as_zero():
    layer = perturbed(nn.LDRTridiagonalC(layer_size=4))
    state = nn.LDRTridiagonal(layer_size=4).state_dict()
    layer.load_state_dict(state)
    assert layer.corners_A.tolist() == layer.corners_B.tolist() == [0, 0]
    assert "corners_A" not in state


def upstream(module):
    pytest.importorskip("torch_structured")
    return importlib.import_module(f"torch_structured.structured.{module}")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tied", [False, True])
def test_parameters_are_those_of_torch_structured(kind, tied):
    options = {"layer_size": 512, "r": 2, "tie_operators": tied}
    theirs = upstream("layers").StructuredLinear(kind, **options)
    ours = nn.StructuredLinear(kind, **options)
    assert (type(ours).__name__, ours.name()) == (type(theirs).__name__, theirs.name())
    added = {"f": ["P"], "tdc": ["corners_A", "corners_B"]}.get(kind, [])
    assert list(ours.state_dict()) == list(theirs.state_dict()) + added
    for (name, own), (other_name, other) in zip(
        ours.named_parameters(), theirs.named_parameters(), strict=False
    ):
        assert (name, own.shape) == (other_name, other.shape)
        size = float(other.detach().square().mean().sqrt())
        assert float(own.detach().square().mean().sqrt()) == pytest.approx(size, rel=0.2)
        assert float((own - other).detach().mean().abs()) <= 0.3 * size


# Its layers with cyclic shifts call functions that PyTorch has removed.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("tc", "h")])
def test_its_checkpoints_give_its_results(cpu, kind):
    theirs = perturbed(upstream("layers").StructuredLinear(kind, layer_size=16, r=2))
    ours = nn.StructuredLinear(kind, layer_size=16, r=2)
    ours.load_state_dict(theirs.state_dict() | ({"P": theirs.P} if kind == "f" else {}))
    x = torch.randn(3, 16)
    assert_accurate(ours(x), theirs(x))


@pytest.mark.parametrize("kind", ["t", "tc", "sd"])
def test_channels_have_the_parameters_of_torch_structured(kind):
    theirs, ours = (module.LDR(kind, 2, 3, 4, 5) for module in (upstream("ldr"), nn))
    ours.load_state_dict(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    assert ours.name() == theirs.name()
    assert_accurate(ours.loss(), theirs.loss())


def test_a_corner_is_refused_by_a_layer_that_has_none():
    with pytest.raises(ValueError, match="only LDRSubdiagonalC has corners"):
        nn.LDRSubdiagonal(layer_size=8, corner=True)
