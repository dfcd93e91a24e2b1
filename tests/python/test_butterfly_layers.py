"""The butterfly layers and the functions that combine them."""

import importlib

import pytest
import torch

from structjit import nn
from support import assert_accurate, exact, plain_butterfly


def matrix_of(layer, size=None):
    """Column k is the layer's result for the kth unit vector."""
    parameter = next(layer.parameters())
    identity = torch.eye(size or layer.in_size, dtype=parameter.dtype, device=parameter.device)
    return exact(layer(identity)).T


def plain(size, device, **options):
    return nn.Butterfly(size, size, bias=False, **options).to(device)


@pytest.mark.parametrize(
    ("name", "arguments", "shape", "call"),
    [
        ("Butterfly", (20, 70), (3, 2, 20), {}),
        ("Butterfly", (32, 9, False, False, False, "ortho", 3), (32,), {"transpose": True}),
        ("Butterfly", (32, 40, True, True), (3, 5), {"conjugate": True, "subtwiddle": True}),
        ("ButterflyUnitary", (12, 20), (3, 12), {"transpose": True}),
        ("ButterflyBmm", (7, 19, 3), (2, 3, 7), {}),
        ("ButterflyBase4", (29, 40, True, False, False, "randn", 2), (3, 29), {}),
        ("ButterflyBase4", (16, 16), (3, 16), {}),
    ],
)
def test_checkpoints_of_torch_structured_load_unchanged(device, name, arguments, shape, call):
    theirs = getattr(pytest.importorskip("torch_structured"), name)(*arguments)
    ours = getattr(nn, name)(*arguments).to(device)
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(shape, dtype=torch.complex64 if theirs.complex else torch.float32)
    expected, y = theirs(x, **call), ours(x.to(device), **call)
    assert_accurate(y, expected)

    for result in (expected, y):
        result.abs().square().sum().backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        if own.numel() > 0:
            assert_accurate(own.grad, other.grad)


@pytest.mark.parametrize("increasing", [True, False])
@pytest.mark.parametrize("init", ["fft_no_br", "ifft_no_br"])
def test_the_fourier_initializers(device, init, increasing):
    layer = plain(16, device, complex=True, init=init, increasing_stride=increasing, nblocks=2)
    transform = torch.fft.fft if init == "fft_no_br" else torch.fft.ifft
    expected = transform(torch.eye(16, dtype=torch.complex128), norm="ortho")
    order = [int(f"{k:04b}"[::-1], 2) for k in range(16)]
    assert_accurate(
        matrix_of(layer), expected[:, order] if increasing else expected[order], "complex64"
    )


@pytest.mark.parametrize("complex", [False, True])
def test_the_other_initializers(device, complex):
    identity = torch.eye(64, dtype=torch.complex128 if complex else torch.float64)
    assert matrix_of(plain(64, device, complex=complex, init="identity")).equal(identity)
    orthogonal = matrix_of(plain(64, device, complex=complex, init="ortho"))
    assert_accurate(orthogonal @ orthogonal.mH, identity, "float32")

    layer = nn.Butterfly(1024, 1024, complex=complex)
    assert layer.twiddle.abs().square().mean().item() == pytest.approx(0.5, rel=0.05)
    assert 0.9 / 32 < layer.bias.real.abs().max() <= 1 / 32
    copied = nn.Butterfly(1024, 1024, complex=complex, init=layer.twiddle)
    assert copied.twiddle.equal(layer.twiddle)
    assert copied.twiddle.data_ptr() != layer.twiddle.data_ptr()


def test_layers_behave_like_other_modules(device):
    x = torch.randn(2, 4, device=device)
    assert nn.Butterfly(4, 6).to(device)(x).is_contiguous()
    assert nn.ButterflyUnitary(4, 4).to(device).double()(x.double()).dtype == torch.complex128

    base4 = plain(8, device).to_base4()
    copied = nn.ButterflyBase4(8, 8, init=(base4.twiddle4, base4.twiddle2)).to(device)
    assert copied.twiddle4.equal(base4.twiddle4)
    assert base4.twiddle4._is_structured
    assert nn.perm2butterfly([1, 0]).twiddle._is_structured
    with pytest.raises(TypeError, match="init has type NoneType"):
        nn.Butterfly(4, 4, complex=True, init=None)


def test_edge_sizes(device):
    layer, x = nn.Butterfly(1, 3).to(device), torch.randn(4, 1, device=device)
    assert_accurate(layer(x), exact(x) + exact(layer.bias))
    layer = nn.Butterfly(5, 11).to(device)
    layer(torch.empty(0, 2, 5, device=device)).sum().backward()
    assert not layer.twiddle.grad.any()


@pytest.mark.parametrize("size", [2, 16, 32])
@pytest.mark.parametrize("increasing", [True, False])
def test_to_base4_and_scaling(device, size, increasing):
    layer = plain(size, device, increasing_stride=increasing, nblocks=2)
    identity = torch.eye(size, dtype=torch.float64).unsqueeze(1)
    expected = plain_butterfly(exact(layer.twiddle), identity, increasing)[:, 0].T
    for same in (layer.to_base4(), layer):
        same *= 3
        assert_accurate(matrix_of(same), 3 * expected, "float32")


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize("increasing", [True, False])
def test_combining(device, increasing, blocks):
    first = plain(8, device, increasing_stride=increasing, nblocks=blocks)
    second = plain(8, device)
    a, b = matrix_of(first), matrix_of(second)
    assert_accurate(matrix_of(nn.butterfly_product(first, second)), b @ a, "float32")
    assert_accurate(matrix_of(nn.flip_increasing_stride(first), 8), a, "float32")

    diagonal = torch.randn(6, device=device)
    d = torch.cat([exact(diagonal), torch.ones(2)]).diag()
    for before, expected in ((True, a @ d), (False, d @ a)):
        folded = nn.diagonal_butterfly(first, diagonal, before, inplace=False)
        assert_accurate(matrix_of(folded), expected, "float32")
    assert matrix_of(first).equal(a)


@pytest.mark.parametrize("sizes", [(4, 2), (4, 3), (1, 8), (8, 1)])
@pytest.mark.parametrize("increasing", [True, False])
def test_kronecker_product(device, increasing, sizes):
    inner, outer = (plain(size, device, increasing_stride=increasing) for size in sizes)
    expected = torch.kron(matrix_of(outer).contiguous(), matrix_of(inner).contiguous())
    assert_accurate(matrix_of(nn.butterfly_kronecker(inner, outer)), expected, "float32")


@pytest.mark.parametrize("size", [1, 2, 13, 64])
@pytest.mark.parametrize("increasing", [True, False])
def test_a_permutation_as_a_butterfly(device, size, increasing):
    x = torch.randn(3, size, device=device)
    for _ in range(10):
        order = torch.randperm(size, device=device)
        assert nn.perm2butterfly(order, increasing_stride=increasing)(x).equal(x[:, order])


def test_bad_arguments_are_named():
    for words, make in {
        "in_size is 0": lambda: nn.Butterfly(0, 4),
        "init is 'fft'": lambda: nn.Butterfly(4, 4, init="fft"),
        "needs complex=True": lambda: nn.Butterfly(4, 4, init="fft_no_br"),
        r"needs \(1, 1, 2, 2, 2, 2\)": lambda: nn.Butterfly(4, 4, init=torch.ones(2, 2)),
        r"needs \[..., 4\]": lambda: nn.Butterfly(4, 4)(torch.ones(2, 5)),
        "at most 3": lambda: nn.Butterfly(8, 3)(torch.ones(2, 4), subtwiddle=True),
        "no bias": lambda: nn.butterfly_product(nn.Butterfly(4, 4), nn.Butterfly(4, 4)),
        "each of 0, 1": lambda: nn.perm2butterfly([0, 0, 2]),
    }.items():
        with pytest.raises(ValueError, match=words):
            make()


def test_the_digits_example_learns(device):
    pytest.importorskip("sklearn")
    outcome = importlib.import_module("digits").train(nn.Butterfly, device, epochs=6)
    assert outcome.accuracy > 0.93
    assert outcome.parameters < 25000


def test_a_fixed_permutation_refuses_what_is_none():
    with pytest.raises(ValueError, match="must hold each of 0 to 2 once"):
        nn.FixedPermutation([0, 0, 1])
    layer = nn.FixedPermutation([2, 0, 1])
    assert layer(torch.arange(3)).tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match=r"needs \[..., 3\]"):
        layer(torch.ones(4))
    with pytest.raises(RuntimeError, match="must hold each"):
        layer.load_state_dict({"permutation": torch.tensor([0, 0, 1])})
