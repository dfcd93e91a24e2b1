import pytest
import torch
from safetensors.torch import load_file

import structjit
from structjit import nn
from support import assert_accurate, data_or_skip, exact


def dense_monarch(w1, w2):
    blocks, outputs, inputs = w2.shape
    second = torch.block_diag(*w2).reshape(blocks, outputs, blocks, inputs).permute(1, 0, 3, 2)
    return second.reshape(blocks * outputs, -1) @ torch.block_diag(*w1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_products_match_the_dense_matrices(arrays, dtype):
    shapes = (2, 3, 21), (3, 10, 7), (5, 9, 6), (45,)
    x, w1, w2, bias = (arrays.random(shape, dtype, seed) for seed, shape in enumerate(shapes))
    first = torch.block_diag(*exact(w1))
    assert_accurate(structjit.blockdiag_multiply(x[0, 0], w1), first @ exact(x)[0, 0])
    # These leading axes cannot be merged.
    y = structjit.blockdiag_butterfly_multiply(x[:, :2], w1, w2, bias=bias)
    assert_accurate(y, exact(x)[:, :2] @ dense_monarch(exact(w1), exact(w2)).T + exact(bias))


@pytest.mark.parametrize("keep_middle", [None, False, True])
def test_a_kept_middle_is_saved_and_gives_the_same_gradients(device, keep_middle):
    shapes = (2, 128, 512), (2, 264, 256), (4, 24, 132)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = structjit.blockdiag_butterfly_multiply(*inputs, keep_middle=keep_middle)
    keeps = y.is_cuda if keep_middle is None else keep_middle
    assert [t.shape for t in saved] == [*shapes, *[(528, 256)] * keeps]
    x, w1, w2 = doubles = [t.detach().double().requires_grad_() for t in inputs]
    grad = torch.randn_like(y)
    expected = torch.autograd.grad(x @ dense_monarch(w1, w2).T, doubles, grad.double())
    for own, reference in zip(torch.autograd.grad(y, inputs, grad), expected, strict=True):
        assert_accurate(own, reference)


def test_a_layer_passes_keep_middle_on(cpu):
    layer = nn.MonarchLinear(8, 8, nblocks=2)
    layer.keep_middle = True
    y = layer(torch.ones(3, 8))
    assert y.grad_fn.saved_tensors[-1].shape == (8, 3)


def test_keep_middle_is_honoured_or_refused():
    x, w = torch.ones(4), torch.ones(2, 2, 2)
    with pytest.raises(TypeError, match="keep_middle is 'auto'"):
        structjit.blockdiag_butterfly_multiply(x, w, w, keep_middle="auto")
    with pytest.raises(ValueError, match="keep_middle is true"):
        structjit.blockdiag_butterfly_multiply(x, w, w, keep_middle=True, epilogue=lambda y, *_: y)


def test_blocks_that_do_not_chain_show_both_shapes():
    x, w1, w2 = torch.ones(2, 6), torch.ones(2, 4, 3), torch.ones(3, 5, 3)
    with pytest.raises(ValueError, match=r"\[2, 4, 3\].*\[3, 5, 3\]"):
        structjit.blockdiag_butterfly_multiply(x, w1, w2)
    with pytest.raises(ValueError, match=r"\[2, 6\].*takes 5 features"):
        nn.MonarchLinear(5, 5)(x)
    with pytest.raises(ValueError, match="nblocks is 0"):
        nn.BlockdiagLinear(5, 5, nblocks=0)


def test_the_projection_is_the_truncated_svd_of_each_slice(arrays):
    matrix = arrays.random((12, 18), "float64")
    w1, w2, residual = structjit.project_to_monarch(matrix, 3)
    assert type(w1) is type(w2) is type(matrix)
    slices = exact(matrix).reshape(4, 3, 3, 6).permute(1, 2, 0, 3)
    least = torch.linalg.svdvals(slices)[..., 2:].norm()
    assert (dense_monarch(exact(w1), exact(w2)) - exact(matrix)).norm() == pytest.approx(least)
    assert residual == pytest.approx(least / slices.norm())
    with pytest.raises(ValueError, match=r"nblocks is 4 by default.*\[12, 18\]"):
        structjit.project_to_monarch(matrix)
    with pytest.raises(ValueError, match="must be a pair"):
        structjit.project_to_monarch(matrix, shapes=(3, 6, 6))


def test_a_layer_is_recovered_from_its_dense_weight(device):
    layer = nn.MonarchLinear(16, 24, device=device, nblocks=2)
    linear = torch.nn.Linear(16, 24, device=device)
    linear.load_state_dict({"weight": layer.convert_to_dense_weight(), "bias": layer.bias})
    recovered, residual = nn.MonarchLinear.from_linear(linear, 2)
    x = torch.randn(5, 16, device=device)
    assert residual < 1e-5
    assert_accurate(recovered(x), linear.double()(x.double()))


@pytest.mark.parametrize(
    ("name", "options"),
    [("BlockdiagLinear", {}), ("BlockdiagLinear", {"shuffle": True}), ("MonarchLinear", {})],
)
def test_layers_agree_with_torch_structured(device, name, options):
    module = "monarch_linear" if name == "MonarchLinear" else "blockdiag_linear"
    upstream = pytest.importorskip(f"torch_structured.monarch.{module}")
    theirs = getattr(upstream, name)(202, 131, nblocks=3, **options).double()
    ours = getattr(nn, name)(202, 131, nblocks=3, **options)
    assert ours.saving == theirs.saving
    for (key, own), (other_key, other) in zip(
        ours.named_parameters(), theirs.named_parameters(), strict=True
    ):
        assert key == other_key
        assert own.std().item() == pytest.approx(other.std().item(), rel=0.15)
    ours.to(device, torch.float64).load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, 202, dtype=torch.float64)
    results = ours(x.to(device)), theirs(x)
    assert_accurate(*results)
    for result in results:
        result.square().sum().backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_accurate(own.grad, other.grad)


def test_the_reference_vector_of_the_layer(device):
    case = load_file(data_or_skip("vectors/structured/blockdiag_linear.safetensors"), device)
    layer = nn.BlockdiagLinear(22, 13, device=device, shuffle=True)
    layer.load_state_dict({name: case[f"param.{name}"] for name in ("weight", "bias")})
    x = case["input"].requires_grad_()
    y = layer(x)
    y.backward(case["grad_output"])
    assert_accurate(y, case["output"])
    for name, tensor in {"input": x, "weight": layer.weight, "bias": layer.bias}.items():
        assert_accurate(tensor.grad, case[f"grad.{name}"])


def test_autocast_takes_its_own_type(device):
    layer, x = nn.MonarchLinear(32, 32, device=device), torch.randn(3, 32, device=device)
    with torch.autocast(device, torch.float16):
        y = layer(x)
    assert y.dtype == torch.float16
    assert_accurate(y, layer.double()(x.double()))
