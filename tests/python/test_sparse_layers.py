"""The layers with a block-sparse weight. test_layers.py has what all layers share."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from structjit import BlockSparse
from structjit.nn import SparseLinear, SparseMatmul
from support import assert_accurate, exact


@pytest.mark.parametrize("batch", [(), (0,), (1,), (3, 8)])
def test_a_pruned_linear_layer_matches_the_masked_one(device, batch):
    linear = torch.nn.Linear(70, 50, device=device)
    layer = SparseLinear.from_linear(linear, 16, keep=0.5)
    assert len(layer.values) == 10
    mask = exact(layer.matrix.to_dense()) != 0
    x = torch.randn(*batch, 70, device=device, requires_grad=True)
    wide = [exact(tensor).requires_grad_() for tensor in (x, linear.weight, linear.bias)]
    expected = torch.nn.functional.linear(wide[0], wide[1] * mask, wide[2]).relu()
    # A model may well change a layer's result in place.
    y = layer(x).relu_()
    assert_accurate(y, expected)
    assert y.is_contiguous()

    y.square().sum().backward()
    expected.square().sum().backward()
    grad_weight = layer.matrix.with_values(layer.values.grad).to_dense()
    for grad, reference in zip((x.grad, grad_weight, layer.bias.grad), wide, strict=True):
        assert_accurate(grad, reference.grad)
    assert layer.values.grad.count_nonzero() == grad_weight.count_nonzero()


def test_neither_pass_copies_to_transpose(device):
    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert operator.overloadpacket.__name__ not in ("clone", "copy_", "_to_copy")
            return operator(*args, **kwargs or {})

    layer = SparseLinear(64, 96, device=device)
    x = torch.randn(2, 8, 64, device=device, requires_grad=True)
    with NoCopies():
        y = layer(x)
        grads = torch.autograd.grad(y, (x, layer.values), torch.ones_like(y))
    assert all(tensor.is_contiguous() for tensor in (y, *grads))


def test_a_new_layer():
    layer = SparseLinear(1000, 200, density=0.25)
    assert layer.values.shape == (7 * 8, 32, 32)
    assert layer.values.count_nonzero() == layer.matrix.to_dense().count_nonzero()
    assert float(layer.values.detach().abs().max()) == pytest.approx(1 / 16, rel=0.01)
    assert not layer.bias.any()
    assert SparseLinear(8, 8, bias=False).bias is None
    for options, words in [
        ({"density": 2}, "density is 2"),
        ({"tile": 0}, "tile is 0"),
        ({"activation": "elu"}, "activation is 'elu'"),
    ]:
        with pytest.raises(ValueError, match=words):
            SparseLinear(8, 8, **options)
    with pytest.raises(ValueError, match="must end in 1000"):
        layer(torch.ones(2, 500))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("options", [{"seed": 1}, {"tile": 16, "density": 0.6}])
def test_a_state_dict_brings_its_pattern(device, options, assign):
    saved = torch.nn.Sequential(SparseLinear(130, 70, **options)).to(device)
    model = torch.nn.Sequential(SparseLinear(130, 70)).to("meta" if assign else device)
    parameter = model[0].values
    state = safetensors.torch.load(safetensors.torch.save(saved.state_dict()))
    model.load_state_dict({key: value.to(device) for key, value in state.items()}, assign=assign)
    x = torch.randn(8, 130, device=device)
    assert model(x).equal(saved(x))
    assert assign or model[0].values is parameter


def test_a_state_dict_that_does_not_fit_changes_nothing():
    layer = SparseLinear(128, 64)
    before, state = layer.matrix.to_dense(), SparseLinear(128, 64, density=0.5).state_dict()
    for wrong, words in [
        (SparseLinear(127, 64).state_dict(), r"their matrix is \[64, 127\]"),
        (state | {"block_rows": state["block_rows"] + 5}, "outside the grid"),
        (state | {"values": state["values"][1:]}, "they have shape"),
        ({"values": layer.values + 1}, "mean nothing without"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            layer.load_state_dict(wrong, strict=False)
        assert layer.matrix.to_dense().equal(before)


def test_a_compiled_layer_is_one_graph_and_follows_a_new_pattern(device):
    torch.compiler.reset()
    layer = SparseLinear(64, 96, activation="gelu", density=0.5).to(device)
    compiled = torch.compile(layer, fullgraph=True)
    x = torch.randn(2, 8, 64, device=device)
    for seed in (1, 2):
        layer.load_state_dict(SparseLinear(64, 96, density=0.5, seed=seed).state_dict())
        results = compiled(x), layer(x)
        assert_accurate(*results)
        assert_accurate(*(torch.autograd.grad(y.sum(), layer.values)[0] for y in results))
    with torch.no_grad():
        assert_accurate(compiled(x), results[1])
        assert_accurate(torch.export.export(layer, (x,)).module()(x), results[1])


@pytest.mark.parametrize(
    "layout",
    [lambda a: a[:, ::-1], lambda a: a.astype(">f4"), lambda a: np.broadcast_to(a, a.shape)],
    ids=["reversed", "big-endian", "read-only"],
)
def test_a_layer_takes_numpy_arrays_that_pytorch_cannot_share(layout):
    values = layout(np.random.default_rng(0).random((1, 16, 16), np.float32))
    weight = BlockSparse.from_tiles((16, 16), [0], [0], values)
    layer, x = SparseLinear.from_matrix(weight, values[0, :, 0]), torch.randn(3, 16)
    assert_accurate(layer(x), x.double() @ exact(values[0]).T + exact(values[0, :, 0]))


def test_what_is_no_matrix_or_no_tile_size_is_named():
    with pytest.raises(TypeError, match=r"torch\.Tensor, but must be a structjit\.BlockSparse"):
        SparseLinear.from_matrix(torch.ones(4, 4))
    with pytest.raises(ValueError, match="tile is 'auto'"):
        SparseLinear(8, 8, tile="auto")
    with pytest.raises(TypeError, match="BlockSparse"):
        np.ones((2, 8)) @ SparseLinear(8, 8).matrix


def test_the_plain_product_learns_its_tiles(device):
    target = BlockSparse.from_dense(np.random.default_rng(0).normal(size=(40, 48)), 16, keep=0.5)
    module = SparseMatmul(target.with_values(np.zeros_like(target.values))).to(device)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    identity, dense = torch.eye(48, device=device), torch.tensor(target.to_dense(), device=device)
    (module(identity) - dense).square().sum().backward()
    optimizer.step()
    assert_accurate(module.matrix.to_dense(), dense)


def test_the_example_matches_the_masked_distilgpt2(device):
    pytest.importorskip("transformers")
    import prune_gpt2

    try:
        model, tokenizer = prune_gpt2.load()
    except OSError as error:
        pytest.skip(f"{prune_gpt2.MODEL} could not be fetched: {error}")
    outcome = prune_gpt2.compare(model.to(device), tokenizer, keep=0.5)
    assert outcome.error <= 1e-5
    assert outcome.sparse_weights == outcome.dense_weights // 2
    assert outcome.loss_after != outcome.loss_before
