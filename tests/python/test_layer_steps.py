"""The parts of a layer that torch-structured's users call one by one, and type promotion."""

import copy
import itertools
from functools import partial

import pytest
import torch

import structjit
from structjit import nn, special
from structjit.nn._ldr import CLASSES
from support import assert_accurate, exact, plain_butterfly

TYPES = [torch.int32, torch.float32, torch.float64, torch.complex64, torch.complex128]


@pytest.mark.parametrize(("sizes", "last"), [((5, 19), ()), ((9, 4), ()), ((5, 19, 3), (3,))])
def test_a_butterfly_step_by_step(device, sizes, last):
    layer = (nn.ButterflyBmm if last else nn.Butterfly)(*sizes).to(device)
    x = torch.randn(2, 4, *last, sizes[0], device=device)
    rows = layer.pre_process(x)
    assert rows.shape == (8, len(layer.twiddle), sizes[0])
    product = structjit.butterfly_multiply(layer.twiddle, rows)
    assert_accurate(product, plain_butterfly(exact(layer.twiddle), exact(rows), True))
    assert_accurate(layer.post_process(x, product), layer(x))
    assert_accurate(layer.post_process(x, product, out_size=2), layer(x)[..., :2])


@pytest.mark.parametrize(
    ("base", "step"), [(nn.Butterfly, "pre_process"), (nn.MonarchLinear, "forward_matmul")]
)
def test_an_override_that_would_have_no_effect_is_refused(base, step):
    def doubled(self, x):
        return 2 * x

    with pytest.raises(TypeError, match=f"Own overrides {step}"):
        type("Own", (base,), {step: doubled})
    assert type("Own", (base,), {step: doubled, "forward": doubled})(4, 4)(3) == 6


@pytest.mark.parametrize("make", [nn.BlockdiagLinear, nn.MonarchLinear])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_dense_initialiser_sets_the_scale_of_the_matrix(cpu, make, dtype):
    layer = make(256, 384, dtype=dtype)
    layer.set_weights_from_dense_init(partial(torch.nn.init.normal_, std=1e-4))
    matrix = exact(layer.float().convert_to_dense_weight())
    assert matrix.square().mean().sqrt() == pytest.approx(1e-4, rel=0.03)
    layer.set_weights_from_dense_init(dense_init_fn_=torch.nn.init.zeros_)
    assert not layer.convert_to_dense_weight().any()


def test_a_block_layer_pads_and_cuts():
    layer, x = nn.MonarchLinear(10, 7), torch.randn(3, 10)
    assert (layer.in_features_extended, layer.out_features_extended) == (12, 8)
    assert layer.preprocess(x).equal(torch.cat([x, torch.zeros(3, 2)], 1))
    assert layer.postprocess(x[:, :8]).equal(x[:, :7])


@pytest.mark.parametrize(
    ("dtype", "complex"), list(itertools.product(TYPES, [False, True])), ids=str
)
def test_a_butterfly_promotes(device, dtype, complex):
    layer = nn.Butterfly(8, 8, complex=complex).to(device)
    x = (4 * torch.randn(3, 8, dtype=torch.promote_types(dtype, torch.float32))).to(device, dtype)
    y = layer(x)
    assert y.dtype is torch.promote_types(dtype, layer.twiddle.dtype)
    twiddle = exact(layer.twiddle).requires_grad_()
    rows = x.cpu().cdouble()[:, None]
    expected = plain_butterfly(twiddle.cdouble(), rows, True)[:, 0] + exact(layer.bias)
    assert_accurate(y, expected)
    (y.abs().square().sum() + expected.abs().square().sum().to(device)).backward()
    assert_accurate(layer.twiddle.grad, twiddle.grad)


@pytest.mark.parametrize("kind", sorted({c.abbrev for c in CLASSES.values()} - {"u", "lr"}))
def test_a_structured_layer_promotes(device, kind):
    layer = nn.StructuredLinear(kind, layer_size=8).to(device)
    x = torch.randn(3, 8, dtype=torch.float64, device=device)
    y = layer(x)
    assert y.dtype is torch.float64
    assert_accurate(y, copy.deepcopy(layer).double()(x))
    y.sum().backward()
    assert {parameter.grad.dtype for parameter in layer.parameters()} == {torch.float32}


def test_a_transform_promotes(device):
    x = torch.randn(3, 16, dtype=torch.float64, device=device)
    y = special.fft(16).to(device)(x)
    assert y.dtype is torch.complex128
    assert_accurate(y, torch.fft.fft(x), "complex64")
