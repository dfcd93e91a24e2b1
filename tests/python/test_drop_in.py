"""Each linear layer in the place of an `nn.Linear`, in PyTorch's encoder and in T5."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch.nn import functional

from structjit import nn
from structjit.compat import void
from structjit.nn._ldr import CLASSES
from support import ROOT, assert_accurate, exact

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


def of_void(layer, inputs, outputs, **options):
    with torch.device("cpu"):
        weight = void.dense_to_void(torch.randn(outputs, inputs) / inputs, tile_size=16)
    return layer(inputs, outputs, weight, **options)


WIDTH = 16
RECTANGULAR = {
    "Butterfly": nn.Butterfly,
    "ButterflyBase4": nn.ButterflyBase4,
    "MonarchLinear": nn.MonarchLinear,
    "BlockdiagLinear": nn.BlockdiagLinear,
    "one block": partial(nn.BlockdiagLinear, nblocks=1),
    "SparseLinear": partial(nn.SparseLinear, tile=1),
    "VOID's": partial(of_void, void.SparseLinear),
    "Unconstrained": nn.Unconstrained,
} | {kind: partial(nn.make_linear, kind) for kind in ("butterfly", "monarch", "blockdiag")}
SQUARE = {
    layer.__name__: lambda n, _, layer=layer, **options: layer(layer_size=n, **options)
    for layer in CLASSES.values()
    if layer is not nn.Unconstrained
} | {"circulant": partial(nn.make_linear, "circulant")}
MAKERS = RECTANGULAR | SQUARE
IMPLICIT = [name for name in MAKERS if name not in ("BlockdiagLinear", "one block")]
#: One of each family, for the slow tests.
FEW = ["Butterfly", "MonarchLinear", "BlockdiagLinear", "SparseLinear", "ToeplitzLike", "blockdiag"]


def hidden_size(name):
    return 24 if name in RECTANGULAR else WIDTH


def dense_twin(layer):
    """A float64 `nn.Linear` with the same map."""
    rows = torch.eye(layer.in_features + 1, layer.in_features).to(layer.weight.device)
    images = exact(layer(rows))
    twin = torch.nn.Linear(layer.in_features, layer.out_features, dtype=torch.float64)
    twin.load_state_dict({"weight": (images[:-1] - images[-1]).T, "bias": images[-1]})
    return twin


def with_dense_twins(model):
    twin = copy.deepcopy(model).cpu().double()
    for own, other in zip(model.modules(), list(twin.modules()), strict=True):
        for key in ("linear1", "linear2", "wi", "wi_0", "wi_1", "wo"):
            if key in own._modules:
                setattr(other, key, dense_twin(getattr(own, key)))
    return twin


def encoder_layer(name=None, hidden=None, **options):
    hidden = hidden or hidden_size(name)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, hidden, 0, batch_first=True)
    return restructured(layer, name, **options) if name else layer


def restructured(layer, name, **options):
    layer.linear1 = MAKERS[name](WIDTH, hidden_size(name), **options)
    layer.linear2 = MAKERS[name](hidden_size(name), WIDTH, **options)
    return layer


@pytest.mark.parametrize("name", IMPLICIT)
def test_the_weight_describes_the_matrix(device, name):
    layer, shape = MAKERS[name](WIDTH, hidden_size(name)).to(device), (hidden_size(name), WIDTH)
    weight = layer.weight
    assert (layer.out_features, layer.in_features) == weight.shape == weight.size() == shape
    assert (weight.dtype, weight.device.type, weight.requires_grad) == (torch.float32, device, True)
    assert (weight.ndim, weight.numel(), len(weight)) == (2, shape[0] * WIDTH, shape[0])
    assert layer.bias.shape == shape[:1]
    assert str(shape) in repr(weight)
    weight = layer.to("meta", torch.float16).requires_grad_(False).weight
    assert (weight.dtype, weight.is_meta, weight.requires_grad) == (torch.float16, True, False)
    assert "weight" not in {*layer.state_dict(), *dict(layer.named_parameters())}


def test_the_weights_of_unusual_layers():
    fused = of_void(void.FusedSparseLinear, WIDTH, 24).weight
    assert (fused.shape, fused.requires_grad) == ((24, WIDTH), False)
    assert nn.ButterflyUnitary(5, 7).weight.dtype is torch.complex64
    assert nn.ButterflyBmm(5, 7, 3).weight.shape == (3, 7, 5)
    assert nn.Butterfly(2**20, 2**20, init="empty").weight.numel() == 2**40
    layer = nn.LDRSubdiagonal(layer_size=8).requires_grad_(False)
    layer.subd_B.requires_grad_()
    assert layer.weight.requires_grad


MISUSES = {
    "linear": lambda layer: functional.linear(torch.ones(WIDTH), layer.weight),
    "matmul": lambda layer: torch.ones(WIDTH) @ layer.weight,
    "transpose": lambda layer: layer.weight.T,
    "index": lambda layer: layer.weight[0],
    "data": lambda layer: layer.weight.data,
    "numpy": lambda layer: layer.weight.numpy(),
    "address": lambda layer: layer.weight.data_ptr(),
    "tensor": lambda layer: torch.asarray(layer.weight, copy=True),
    "pickle": lambda layer: pickle.dumps(layer.weight),
    "source": lambda layer: torch.empty(WIDTH, WIDTH).copy_(layer.weight),
    "initialise": lambda layer: torch.nn.init.normal_(layer.weight),
    "zero": lambda layer: torch.nn.init.zeros_(layer.weight),
    "freeze": lambda layer: layer.weight.requires_grad_(False),
    "set a flag": lambda layer: setattr(layer.weight, "requires_grad", False),
    "set data": lambda layer: setattr(layer.weight, "data", torch.ones(WIDTH, WIDTH)),
    "assign": lambda layer: setattr(layer, "weight", torch.ones(WIDTH, WIDTH)),
    "tie": lambda layer: setattr(layer, "weight", torch.nn.Linear(WIDTH, WIDTH).weight),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_the_weight_refuses_any_other_use(misuse):
    for name in IMPLICIT:
        with pytest.raises(RuntimeError, match="keeps no dense matrix"):
            MISUSES[misuse](MAKERS[name](WIDTH, WIDTH))


@pytest.mark.parametrize("trains", [False, True])
def test_compiled_code_sees_the_same_weight(trains):
    def inspect(layer):
        weight = layer.weight
        facts = weight.shape, weight.dtype, weight.device, weight.requires_grad
        return isinstance(weight, torch.Tensor), *facts, torch.ones(1)

    torch.compiler.reset()
    layer = nn.MonarchLinear(WIDTH, 24).requires_grad_(trains)
    assert torch.compile(inspect, fullgraph=True, backend="aot_eager")(layer) == inspect(layer)


def test_the_weight_outlives_a_graph_break():
    @torch.compile(backend="aot_eager")
    def use_later(layer, use):
        weight = layer.weight
        torch._dynamo.graph_break()
        return use(weight)

    torch.compiler.reset()
    layer = nn.MonarchLinear(WIDTH, 24)
    assert use_later(layer, lambda w: torch.ones(w.shape, dtype=w.dtype)).shape == (24, WIDTH)
    with pytest.raises(RuntimeError, match="keeps no dense matrix"):
        use_later(layer, lambda w: functional.linear(torch.ones(WIDTH), w))


@pytest.mark.parametrize("misuse", ["linear", "transpose", "data"])
def test_compiled_code_cannot_use_it_either(misuse):
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="keeps no dense matrix"):
        torch.compile(MISUSES[misuse], backend="aot_eager")(nn.MonarchLinear(WIDTH, WIDTH))


@pytest.mark.parametrize("name", MAKERS)
def test_in_an_encoder_layer(device, name):
    layer = encoder_layer(name).to(device)
    x, grad = torch.randn(2, 3, 5, WIDTH, device=device)
    wide = exact(x).requires_grad_()
    y, expected = layer(x.requires_grad_()), with_dense_twins(layer)(wide)
    y.backward(grad)
    expected.backward(exact(grad))
    assert_accurate(y, expected)
    assert_accurate(x.grad, wide.grad)
    assert all(p.grad is not None for p in layer.parameters() if p.requires_grad)
    for mode in (torch.no_grad, torch.inference_mode):
        for same in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            with mode():
                assert_accurate(same.eval()(x), expected)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("replaced", ["before", (0, 1), (1,)], ids=str)
@torch.no_grad()
def test_in_an_encoder_with_a_padding_mask(device, name, replaced):
    first = encoder_layer(name if replaced == "before" else None, hidden_size(name))
    encoder = torch.nn.TransformerEncoder(first, 2)
    for number in () if replaced == "before" else replaced:
        restructured(encoder.layers[number], name, bias=number == 1)
    x = torch.randn(3, 5, WIDTH, device=device)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [3]])
    y = encoder.to(device).eval()(x, src_key_padding_mask=padding.to(device))
    expected = with_dense_twins(encoder).train()(exact(x), src_key_padding_mask=padding)
    assert_accurate(y.cpu()[~padding], expected[~padding])


def test_a_jagged_input_is_refused():
    x = torch.nested.nested_tensor(
        [torch.ones(2, WIDTH), torch.ones(3, WIDTH)], layout=torch.jagged
    )
    with pytest.raises(TypeError, match=r"values\(\) of a jagged one"):
        nn.Butterfly(WIDTH, WIDTH)(x)


@pytest.mark.parametrize("name", FEW)
@torch.no_grad()
def test_an_encoder_layer_is_compiled_whole_and_exported(device, name):
    torch.compiler.reset()
    layer, x = encoder_layer(name).to(device).eval(), torch.randn(3, 5, WIDTH, device=device)
    expected = with_dense_twins(layer)(exact(x))
    assert_accurate(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), expected)
    assert_accurate(torch.export.export(layer, (x,), strict=False).module()(x), expected)


@pytest.mark.parametrize("name", FEW)
@torch.no_grad()
def test_an_encoder_layer_is_built_on_the_meta_device(device, name):
    with torch.device("meta"):
        layer = encoder_layer(name).eval()
        assert layer(torch.empty(3, 5, WIDTH)).shape == (3, 5, WIDTH)
    trained, x = encoder_layer(name).to(device).eval(), torch.randn(3, 5, WIDTH, device=device)
    layer.to_empty(device=device).load_state_dict(trained.state_dict())
    assert layer(x).equal(trained(x))


def t5_class(name):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.T5EncoderModel):
        def __init__(self, config):
            super().__init__(config)
            block = self.encoder.block[0].layer[-1].DenseReluDense
            for key, dense in list(block.named_children()):
                if isinstance(dense, torch.nn.Linear):
                    sizes = dense.in_features, dense.out_features
                    setattr(block, key, MAKERS[name](*sizes, bias=False))
            self.post_init()

    return Model


def t5(name, **options):
    model = t5_class(name)
    sizes = {"d_model": WIDTH, "d_ff": hidden_size(name), "d_kv": 8, "num_heads": 2}
    return model(model.config_class(vocab_size=9, num_layers=1, dropout_rate=0, **sizes, **options))


def feed_forward(model):
    return model.encoder.block[0].layer[-1].DenseReluDense


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("projection", ["relu", "gated-gelu"])
def test_in_t5(device, name, projection, tmp_path):
    model = t5(name, feed_forward_proj=projection).to(device)
    block, x = feed_forward(model), torch.randn(3, 5, WIDTH, device=device)
    assert_accurate(block(x), with_dense_twins(block)(exact(x)))

    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path).to(device)
    tokens = torch.randint(9, (3, 5), device=device)
    assert loaded(tokens)[0].equal(model.eval()(tokens)[0])


@pytest.mark.parametrize("name", [name for name in FEW if name in IMPLICIT])
def test_the_initialiser_of_t5_leaves_the_layer_alone(name):
    model = t5(name)
    block = feed_forward(model)
    before = copy.deepcopy(block.state_dict())
    model._init_weights(block)
    assert all(tensor.equal(before[key]) for key, tensor in block.state_dict().items())


@pytest.mark.parametrize("name", FEW)
def test_t5_casts_to_a_float32_output_layer(device, name):
    torch.compiler.reset()
    block, x = feed_forward(t5(name)).to(device), torch.randn(3, 5, WIDTH, device=device)
    block.wi = torch.nn.Linear(WIDTH, hidden_size(name), device=device, dtype=torch.float16)
    expected = dense_twin(block.wo)(exact(block.wi(x.half()).relu()))
    for run in (block, torch.compile(block, fullgraph=True, backend="aot_eager")):
        y = run(x.half())
        assert y.dtype is torch.float32
        assert_accurate(y, expected)


def test_layers_that_the_first_release_pickled(cpu):
    stored = torch.load(ROOT / "tests/fixtures/layers-1.pt", weights_only=False)
    x = torch.randn(3, 8)
    assert stored
    for name, (layer, state, order) in stored.items():
        new = MAKERS[name](8, 8)
        new.load_state_dict(state)
        assert [key for key, _ in new.named_parameters()] == order
        assert layer(x).equal(new(x))
        assert (layer.out_features, layer.in_features) == (8, 8)
        assert layer.weight.shape == new.weight.shape
