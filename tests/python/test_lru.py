"""The linear recurrent unit, and the factory of its projections."""

import pytest
import torch

from structjit import nn
from structjit.compat import torch_structured
from support import assert_accurate, exact, plain_recurrence

KINDS = ["dense", "butterfly", "monarch", "blockdiag", "circulant"]


def assert_same_layer(theirs, ours, inputs, device):
    """Loads their checkpoint, and compares the results and all the gradients with float64."""
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    ours.to(device).load_state_dict(theirs.state_dict())
    wide = [exact(tensor).requires_grad_() for tensor in inputs]
    own = [tensor.detach().to(device).requires_grad_() for tensor in inputs]

    def results_and_gradients(layer, tensors):
        results = layer(*tensors)
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(result.square().sum() for result in results)
        return *results, *torch.autograd.grad(loss, [*tensors, *layer.parameters()])

    expected = results_and_gradients(theirs.double(), wide)
    for result, reference in zip(results_and_gradients(ours, own), expected, strict=True):
        assert_accurate(result, reference)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("sizes", "options"), [((2, 2), {}), ((16, 16), {"nblocks": 2})])
def test_make_linear_loads_the_checkpoints_of_torch_structured(device, kind, sizes, options):
    options = options if kind in ("monarch", "blockdiag") else {}
    theirs = pytest.importorskip("torch_structured").make_linear(kind, *sizes, **options)
    ours = nn.make_linear(kind, *sizes, **options)
    assert_same_layer(theirs, ours, [torch.randn(3, 4, sizes[0])], device)


def test_a_circulant_layer_takes_any_size(device):
    layer = nn.make_linear("circulant", 5, 5, bias=False).to(device)
    rows = torch.stack([exact(layer.col).roll(shift) for shift in range(5)])
    assert_accurate(layer(torch.eye(5, device=device)), rows)


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({}, None),
        ({"num_layers": 2, "bidirectional": True, "kind": "butterfly"}, torch.complex64),
        ({"batch_first": True, "bias": False, "kind_B": "monarch"}, torch.float32),
        ({"num_layers": 2, "kind_B": "blockdiag", "kind_C": "circulant"}, None),
    ],
)
def test_checkpoints_of_torch_structured_load_unchanged(device, monkeypatch, options, state):
    upstream = pytest.importorskip("torch_structured.recurrent.lru")
    monkeypatch.setattr(upstream, "_FORCE_NAIVE", True)  # Its other scan compiles for seconds.
    theirs, ours = (m.LRU(6, 8, r_max=0.9, **options) for m in (upstream, torch_structured))
    inputs = [torch.randn((3, 21, 6) if ours.batch_first else (21, 3, 6))]
    if state is not None:
        inputs.append(torch.randn(len(ours.layers), 3, 8, dtype=state))
    assert_same_layer(theirs, ours, inputs, device)


def test_it_follows_the_definition(device):
    lru = nn.LRU(6, 8, bidirectional=True).to(device, torch.float64)
    x = torch.randn(300, 2, 6, dtype=torch.float64, device=device)
    y, h_n = lru(x)
    for index, layer in enumerate(lru.layers):
        a = torch.exp(-layer.nu.exp() + 1j * layer.theta.exp())
        drive = (1 - a.abs() ** 2).sqrt() * (layer.B_re(x) + 1j * layer.B_im(x))
        h, final = plain_recurrence(drive, a, axis=0, reverse=index == 1)
        matrix = layer.C_re.weight + 1j * layer.C_im.weight
        assert_accurate(y.chunk(2, -1)[index], (h @ matrix.T).real + layer.out_bias)
        assert_accurate(h_n[index], final)


def test_the_final_state_resumes_the_sequence(device):
    lru, x = nn.LRU(6, 8, num_layers=2).to(device), torch.randn(40, 3, 6, device=device)
    y, h_n = lru(x)
    tail, state = lru(x[17:], lru(x[:17])[1])
    assert_accurate(tail, y[17:])
    assert_accurate(state, h_n)


def test_the_eigenvalues_start_in_their_ring():
    (layer,) = nn.LRU(1, 4096, kind="butterfly", r_min=0.5, r_max=0.9, max_phase=2).layers
    shares = torch.linspace(0, 1, 4096)
    squares = (-2 * layer.nu.exp()).exp().sort().values
    assert (squares - (0.25 + 0.56 * shares)).abs().max() < 0.02
    assert (layer.theta.exp().sort().values - 2 * shares).abs().max() < 0.06


def test_the_slowest_decay_has_finite_gradients(device):
    lru = nn.LRU(4, 4, r_min=1).to(device)
    lru(torch.randn(9, 2, 4, device=device))[0].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in lru.parameters())


def test_dropout_comes_between_the_layers_in_training(device):
    x = torch.randn(5, 2, 4, device=device)
    one, two = (nn.LRU(4, 4, count, bias=False, dropout=1).to(device) for count in (1, 2))
    assert one(x)[0].all()
    assert not two(x)[0].any()
    assert two.eval()(x)[0].all()


def test_an_empty_sequence_keeps_its_state(device):
    h_0 = torch.randn(1, 2, 4, device=device, dtype=torch.complex64)
    y, h_n = nn.LRU(3, 4).to(device)(torch.ones(0, 2, 3, device=device), h_0)
    assert y.shape == (0, 2, 4)
    assert h_n.equal(h_0)


def test_in_16_bits_and_compiled(device):
    lru = nn.LRU(6, 8, r_max=0.9).bfloat16().to(device, torch.float32)
    x = torch.randn(30, 2, 6, device=device)
    expected, _ = lru(x)
    assert_accurate(torch.compile(lru, fullgraph=True, backend="aot_eager")(x)[0], expected)
    with torch.autocast(device, torch.bfloat16):
        assert_accurate(lru(x)[0], expected, "bfloat16")
    y, h_n = lru.bfloat16()(x.bfloat16())
    assert (y.dtype, h_n.dtype) == (torch.bfloat16, torch.complex64)
    assert_accurate(y, expected)


def test_bad_arguments_are_named(cpu):
    lru, x = nn.LRU(3, 4), torch.ones(5, 2, 3)
    for call, words in [
        (lambda: nn.make_linear("ldr", 4, 4), "kind is 'ldr'"),
        (lambda: nn.make_linear("circulant", 4, 8), "sizes are 4 and 8"),
        (lambda: nn.LRU(3, 4, 0), "num_layers is 0"),
        (lambda: nn.LRU(3, 4, r_max=1.1), "r_max 1.1"),
        (lambda: lru(x[0]), r"needs \[time, batch, 3\]"),
        (lambda: lru(x, torch.ones(2, 4)), r"needs \[1, 2, 4\]"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="a dense layer has no option nblocks"):
        nn.make_linear("dense", 4, 4, nblocks=2)
