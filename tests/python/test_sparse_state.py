"""A sparse layer's pattern is state, which PyTorch may swap, overwrite or load in many ways."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.func import functional_call, stack_module_state

from structjit import spmm
from structjit.compat import void
from structjit.nn import SparseLinear
from support import assert_accurate, exact


def expected_of(layer, x):
    dense = torch.zeros(4, 4, 32, 32, dtype=torch.float64)
    dense[layer.block_rows.cpu(), layer.block_columns.cpu()] = exact(layer.values)
    return exact(x) @ dense.transpose(1, 2).reshape(128, 128).T + exact(layer.bias)


@pytest.fixture
def case(device):
    """Two layers of different patterns, of which the first has run, and an input."""
    torch.compiler.reset()
    a, b = (SparseLinear(128, 128, density=0.4, seed=seed).to(device) for seed in range(2))
    assert not a.block_columns.equal(b.block_columns)
    x = torch.randn(8, 128, device=device)
    a(x)
    return a, b, x


def test_a_functional_call(case):
    a, b, x = case
    for call in (functional_call, torch.compile(functional_call, backend="aot_eager")):
        assert_accurate(call(a, b.state_dict(), x), expected_of(b, x))
        assert_accurate(call(a, a.state_dict(), x), expected_of(a, x))


def test_an_ensemble_under_vmap(case):
    a, b, x = case
    state, frame = stack_module_state([a, b]), copy.deepcopy(a).to("meta")
    y = torch.vmap(lambda own: functional_call(frame, own, x))(state)
    y.square().sum().backward()
    for index, layer in enumerate((a, b)):
        assert_accurate(y[index], expected_of(layer, x))
        (expected,) = torch.autograd.grad(layer(x).square().sum(), layer.values)
        assert_accurate(state[0]["values"].grad[index], expected)


def test_an_ensemble_follows_and_checks_each_pattern(case):
    a, b, x = case
    (weights, pattern), frame = stack_module_state([a, b]), copy.deepcopy(a).to("meta")
    ensemble = torch.vmap(lambda *own: functional_call(frame, own, x))
    ensemble(weights, pattern)
    pattern["block_columns"].data[0] = a.block_columns = b.block_columns
    assert_accurate(ensemble(weights, pattern)[0], expected_of(a, x))
    none = [{key: tensor[:0] for key, tensor in part.items()} for part in (weights, pattern)]
    assert ensemble(*none).shape == (0, 8, 128)
    assert ensemble(*none).requires_grad

    pattern["shape"][1, 0] = 127
    with pytest.raises(ValueError, match=r"shape is \[127, 128\]"):
        ensemble(weights, pattern)
    # This tile would lie in the first example's columns.
    pattern["shape"][1, 0], pattern["block_columns"][1, 0] = 128, -1
    with pytest.raises(ValueError, match="outside the grid"):
        ensemble(weights, pattern)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("bias_shape", [(), (5,), (128, 1)], ids=str)
@pytest.mark.parametrize("own_values", [False, True])
def test_examples_with_their_own_bias_and_an_activation(case, transpose, bias_shape, own_values):
    a, _, x = case
    values, b, bias = (x.new_empty(3, *s).normal_() for s in (a.values.shape, (128, 5), bias_shape))

    def product(values, b, bias):
        matrix = a.matrix.with_values(values)
        return spmm(matrix, b, bias=bias, transpose=transpose, activation="relu")

    found = torch.vmap(product, (0 if own_values else None, 0, 0))(
        values if own_values else values[0], b, bias
    )
    for index in range(3):
        dense = exact(a.matrix.with_values(values[index * own_values]).to_dense())
        expected = (dense.T if transpose else dense) @ exact(b[index]) + exact(bias[index])
        assert_accurate(found[index], expected.relu())


def test_a_write_that_pytorch_does_not_see_is_followed(cpu):
    a, b = (SparseLinear(128, 128, density=0.4, seed=seed) for seed in range(2))
    x, columns = torch.randn(8, 128), a.block_columns.numpy()
    a(x)
    columns[:] = b.block_columns.numpy()
    assert_accurate(a(x), expected_of(a, x))


def test_a_pattern_whose_storage_was_freed_is_an_error(case):
    a, _, x = case
    a.block_columns = a.block_columns.clone()
    a(x)
    a.block_columns.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        a(x)


def copy_in_place(target, source, folder):
    for key, tensor in target.state_dict().items():
        tensor.copy_(source.state_dict()[key])


def copy_through_data(target, source, folder):
    for key, tensor in target.state_dict(keep_vars=True).items():
        tensor.data.copy_(source.state_dict()[key])


def load_a_distributed_checkpoint(target, source, folder):
    dcp.save(source.state_dict(), checkpoint_id=folder)
    dcp.load(target.state_dict(), checkpoint_id=folder)


def set_the_model_state(target, source, folder):
    set_model_state_dict(target, get_model_state_dict(source))


@pytest.mark.filterwarnings("ignore:.*torch.distributed is")
@pytest.mark.parametrize(
    "load", [copy_in_place, copy_through_data, load_a_distributed_checkpoint, set_the_model_state]
)
def test_every_way_to_load_brings_the_pattern(case, load, tmp_path):
    a, b, x = case
    compiled = torch.compile(a, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(a, (x,)).module()
    compiled(x), exported(x)
    load(a, b, tmp_path)
    assert_accurate(a(x), expected_of(b, x))
    assert_accurate(compiled(x), expected_of(b, x))
    exported.load_state_dict(b.state_dict())
    assert_accurate(exported(x), expected_of(b, x))


def test_a_pattern_that_was_overwritten_with_nonsense_is_an_error(case):
    a, _, x = case
    a.block_rows += 4
    with pytest.raises(ValueError, match="outside the grid"):
        a(x)


def test_the_layer_of_void(device):
    weights = (SparseLinear(128, 128, seed=seed).matrix.to_dense().detach() for seed in range(2))
    a, b = (void.SparseLinear(128, 128, void.dense_to_void(w)).to(device) for w in weights)
    x = torch.randn(8, 128, device=device)
    assert functional_call(a, get_model_state_dict(b), x).equal(b(x))


@pytest.mark.parametrize("options", [{}, {"density": 0.6}, {"tile": 16}], ids=str)
def test_from_pretrained(device, options, tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.layer = SparseLinear(128, 128, **options)
            self.post_init()

    saved, x = Model(transformers.PretrainedConfig()), torch.randn(8, 128, device=device)
    saved.layer = SparseLinear(128, 128, **options, seed=1)
    saved.save_pretrained(tmp_path)
    assert Model.from_pretrained(tmp_path).to(device).layer(x).equal(saved.to(device).layer(x))


@pytest.mark.gpu
def test_a_warm_step_does_not_wait_for_the_gpu(gpu):
    layer, x = SparseLinear(128, 128).to(gpu), torch.randn(8, 128, device=gpu)
    layer(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        y = layer(x)
        y.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_accurate(y, expected_of(layer, x))


@pytest.mark.gpu
@torch.no_grad()
def test_a_graph_never_puts_new_values_on_an_old_pattern(gpu):
    a, b = (SparseLinear(128, 128, density=0.4, seed=seed).to(gpu) for seed in range(2))
    x, graph = torch.randn(8, 128, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = a(x)
    a.values *= 2
    graph.replay()
    assert_accurate(y, expected_of(a, x))
    a.load_state_dict(b.state_dict())
    graph.replay()
    assert y.isnan().all()


@pytest.mark.gpu
@torch.no_grad()
def test_a_graph_of_an_ensemble_checks_each_pattern(gpu):
    a, b = (SparseLinear(128, 128, density=0.4, seed=seed).to(gpu) for seed in range(2))
    x, graph = torch.randn(8, 128, device=gpu), torch.cuda.CUDAGraph()
    state = stack_module_state([a, b])
    ensemble = torch.vmap(lambda own: functional_call(a, own, x))
    ensemble(state)
    with torch.cuda.graph(graph):
        y = ensemble(state)
    graph.replay()
    assert_accurate(y[1], expected_of(b, x))
    state[1]["block_columns"][1] = a.block_columns
    graph.replay()
    assert y.isnan().all()


@pytest.mark.gpu
@torch.no_grad()
def test_graphs_of_the_compiler_follow_a_loaded_pattern(gpu):
    torch.compiler.reset()
    layer, x = SparseLinear(128, 128, density=0.4).to(gpu), torch.randn(8, 128, device=gpu)
    graphed = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for seed in range(3):
        layer.load_state_dict(SparseLinear(128, 128, density=0.4, seed=seed).state_dict())
        for _ in range(3):
            assert_accurate(graphed(x), expected_of(layer, x))
