"""What training code does with a layer, for every layer."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import min_gru
import recall
from samples import LAYER_INPUT, LAYERS
from support import assert_accurate, finish, start_python


@pytest.fixture(params=LAYERS)
def make_layer(request):
    return LAYERS[request.param]


def gradients(layer, output):
    return torch.autograd.grad(output.square().mean(), list(layer.parameters()))


def test_built_on_the_meta_device(device, make_layer):
    with torch.device("meta"):
        layer = make_layer()
        meta_output = layer(torch.empty(LAYER_INPUT))
    trained, x = make_layer().to(device), torch.randn(LAYER_INPUT, device=device)
    layer.to_empty(device=device).load_state_dict(trained.state_dict())
    assert meta_output.shape == trained(x).shape
    assert layer(x).equal(trained(x))


def test_compiled_whole(device, make_layer):
    torch.compiler.reset()
    layer, x = make_layer().to(device), torch.randn(LAYER_INPUT, device=device)
    y, expected = torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x)
    assert_accurate(y, expected)
    for pair in zip(gradients(layer, y), gradients(layer, expected), strict=True):
        assert_accurate(*pair)


def test_the_gradient_for_its_input_is_compiled_while_it_trains(device, make_layer):
    torch.compiler.reset()
    layer, x = make_layer().to(device), torch.randn(LAYER_INPUT, device=device)
    gradient = torch.func.grad(lambda z: layer(z).square().sum())
    assert_accurate(torch.compile(gradient, fullgraph=True, backend="aot_eager")(x), gradient(x))


def test_exported_and_run_under_autocast(device, make_layer):
    layer, x = make_layer().to(device), torch.randn(LAYER_INPUT, device=device)
    program = torch.export.export(layer, (x,), strict=False).module()
    with torch.autocast(device, torch.bfloat16):
        assert_accurate(program(x), layer(x), "bfloat16")


def test_called_with_the_state_of_another(device, make_layer):
    layer, other = make_layer().to(device), make_layer().to(device)
    x = torch.randn(LAYER_INPUT, device=device)
    layer(x)
    state = dict(other.named_parameters()), dict(other.named_buffers())
    assert torch.func.functional_call(layer, state, x).equal(other(x))


def test_pickled_and_copied_after_use(device, make_layer):
    layer, x = make_layer().to(device), torch.randn(LAYER_INPUT, device=device)
    expected = layer(x)
    assert pickle.loads(pickle.dumps(layer))(x).equal(expected)
    assert copy.deepcopy(layer)(x).equal(expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed(device, make_layer, reentrant):
    layer = make_layer().to(device)
    x = torch.randn(LAYER_INPUT, device=device, requires_grad=True)
    checkpoint(layer, x, use_reentrant=reentrant).square().mean().backward()
    for parameter, expected in zip(layer.parameters(), gradients(layer, layer(x)), strict=True):
        assert parameter.grad.equal(expected)


@torch.no_grad()
def test_nothing_derived_from_a_weight_is_kept(device, make_layer):
    layer, other = make_layer().to(device), make_layer().to(device)
    x = torch.randn(LAYER_INPUT, device=device)
    layer(x)
    # Writing through .data leaves no trace in a tensor's version.
    for name, values in layer.state_dict(keep_vars=True).items():
        values.data.copy_(other.state_dict()[name])
    assert layer(x).equal(other(x))


def train_in_two_processes(way, device, folder):
    """Checks each process's gradients against one process's. Returns the number of compiles."""
    layers = torch.nn.Sequential(*(make() for make in LAYERS.values())).to(device)
    batch = torch.randn(LAYER_INPUT, device=device)
    torch.save((layers, batch), folder / "job")
    worker = Path(__file__).with_name("distributed_worker.py")
    environment = {"STRUCTJIT_CACHE_DIR": str(folder / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    processes = [start_python(worker, way, rank, folder, **environment) for rank in range(2)]
    try:
        for process in processes:
            finish(process)
    finally:
        processes[1].kill()

    expected = gradients(layers, layers(batch))
    reports = [torch.load(folder / f"report{rank}") for rank in range(2)]
    for report in reports:
        for grad, reference in zip(report["gradients"], expected, strict=True):
            assert_accurate(grad, reference)
    return [report["stats"] for report in reports]


def test_distributed_data_parallel_on_one_empty_cache(device, tmp_path):
    first, second = train_in_two_processes("ddp", device, tmp_path)
    kernels = first["compiles"] + first["disk_hits"]
    assert first["compiles"] + second["compiles"] == kernels > 0


def test_sharded_by_fsdp2(cpu, tmp_path):
    if not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("this PyTorch cannot run FSDP2 on the CPU")
    train_in_two_processes("fsdp2", cpu, tmp_path)


def test_the_example_learns_to_remember(device):
    assert min_gru.train(device, steps=150) > 0.95


def test_the_gated_delta_example_learns_to_overwrite(device):
    assert recall.train(device, steps=150) > 0.95
