"""`compress` on plain PyTorch models: the fits, what it leaves alone, and what it refuses."""

import copy
import itertools
import math
import time
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from structjit.nn import Butterfly, MonarchLinear, SparseLinear, compress
from structjit.nn._compress import calibration, fitting, report
from structjit.nn._compress import model as driver
from support import assert_accurate, exact

KINDS = {"sparse": {"tile": 16}, "monarch": {}, "butterfly": {"steps": 30}}


def force(model, kind="sparse", **options):
    return compress(model, kind, **{"force": True, "progress": False} | KINDS[kind] | options)


def mlp(device, bias=True):
    return nn.Sequential(nn.Linear(70, 40, bias), nn.ReLU(), nn.Linear(40, 24, bias)).to(device)


def correlated(device, rows=400, width=70):
    mixing = torch.randn(width, width) * torch.logspace(0, -2, width)[:, None]
    return (torch.randn(rows, width) @ mixing + torch.randn(width)).to(device)


def matrix_of(layer):
    layer = copy.deepcopy(layer).float()
    layer.bias = None
    return exact(layer(torch.eye(layer.in_features, device=layer.weight.device)).T)


def reasons(table):
    return {row.name: row.reason for row in table}


def test_without_samples_each_block_row_keeps_its_largest_tiles(device):
    model = mlp(device)
    weight, bias = exact(model[0].weight), exact(model[0].bias)
    row, _ = force(model, density=0.4)
    expected = torch.zeros_like(weight)
    for top in range(0, 40, 16):
        tiles = [(slice(top, top + 16), slice(left, left + 16)) for left in range(0, 70, 16)]
        for tile in sorted(tiles, key=lambda tile: weight[tile].norm())[-2:]:
            expected[tile] = weight[tile]
    x = torch.randn(5, 70, device=device)
    assert_accurate(model[0](x), exact(x) @ expected.T + bias)
    assert (row.name, row.dense_parameters, row.parameters) == ("0", 2840, 6 * 256 + 40)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("tile", [1, 16])
def test_the_kept_weights_solve_the_least_squares_problem(device, bias, tile):
    model, samples = mlp(device, bias), correlated(device)
    x, weight = exact(samples), exact(model[0].weight)
    y = exact(copy.deepcopy(model[0]).double()(samples.double()))
    force(model, targets="0", samples=samples.split(150), tile=tile)

    # The damping is a row for each input, which pulls its weight towards the dense one.
    squares = x.var(0, correction=0) if bias else x.square().mean(0)
    pull = torch.diag((len(x) * (fitting.DAMPING * squares + 1e-4 * squares.mean())).sqrt())
    ones = torch.cat([torch.ones(len(x), int(bias)), torch.zeros(70, int(bias))])
    expected = []
    for output, kept in enumerate(matrix_of(model[0]) != 0):
        design = torch.cat([torch.cat([x, pull])[:, kept], ones], 1)
        wanted = torch.cat([y[:, output], pull @ weight[output]])
        expected.append(design[: len(x)] @ torch.linalg.lstsq(design, wanted).solution)
    assert_accurate(model[0](samples), torch.stack(expected, 1))


def test_the_table_says_when_the_samples_are_too_few_for_its_error(device):
    few, many = (force(mlp(device), samples=[correlated(device, rows)]) for rows in (20, 400))
    assert "error understated: 20 sample rows for 70 inputs" in str(few)
    assert [row.note for row in many] == [None] * len(many)


def test_text_as_samples_and_a_list_of_targets_are_refused(device):
    with pytest.raises(TypeError, match="samples holds text"):
        force(mlp(device), samples=["a sentence"])
    with pytest.raises(ValueError, match="join several names"):
        force(mlp(device), targets=["0", "2"])


def test_the_samples_choose_the_tiles(device):
    """The largest weights meet inputs that are constant, or that other inputs repeat."""
    model, x = nn.Sequential(nn.Linear(64, 16)).to(device), torch.randn(900, 64, device=device)
    x[:, :16], x[:, 16:32] = 5, x[:, 32:48]
    model[0].weight.data *= torch.tensor([9, 2, 30, 1], device=device).repeat_interleave(16)
    (row,) = force(model, samples=[x], density=0.5)
    assert model[0].block_columns.tolist() == [2, 3]
    assert row.error < 0.02


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_table_has_the_true_errors_and_samples_lower_them(device, kind, dtype):
    dense, x = mlp(device).to(dtype), correlated(device).to(dtype)
    weight, errors = exact(dense[0].weight), []
    y = exact(x) @ weight.T + exact(dense[0].bias)
    for samples in (None, [x]):
        model = copy.deepcopy(dense)
        (row,) = force(model, kind, targets="^0$", samples=samples)
        assert {p.dtype for p in model.parameters()} == {model(x).dtype} == {dtype}
        assert row.parameters == sum(p.numel() for p in model[0].parameters())
        matrix = matrix_of(model[0])
        errors.append(
            (exact(x) @ matrix.T + exact(model[0].bias) - y).norm() / (y - y.mean(0)).norm()
        )
        expected = errors[-1] if samples else (matrix - weight).norm() / weight.norm()
        assert row.error == pytest.approx(float(expected), rel=1e-3)
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.parametrize("kind", ["monarch", "butterfly"])
def test_a_matrix_with_the_structure_is_recovered(device, kind, has_samples):
    source = MonarchLinear(30, 50) if kind == "monarch" else Butterfly(16, 32, init="ortho")
    model = nn.Sequential(nn.Linear(source.in_features, source.out_features)).to(device)
    expected = 7 * matrix_of(source.to(device))
    model[0].weight.data.copy_(expected)
    x = torch.randn(300, source.in_features, device=device)
    compress(model, kind, samples=[x] if has_samples else None, force=True)
    assert (matrix_of(model[0]) - expected).norm() < 1e-3 * expected.norm()


def test_a_small_memory_limit_takes_more_passes_for_the_same_result(device, monkeypatch):
    gathered, one_pass = [], calibration._one_pass
    monkeypatch.setattr(
        calibration, "_one_pass", lambda *call: gathered.append(len(call[1])) or one_pass(*call)
    )
    first, x = mlp(device), correlated(device)
    second, both = copy.deepcopy(first), 8 * (70**2 + 40**2)
    force(first, samples=[x], max_memory=both)
    force(second, samples=iter([(x,)]), max_memory=both - 1)
    assert gathered == [2, 1, 1]
    assert first(x).equal(second(x))


def test_a_slower_or_larger_layer_stays_dense_unless_forced(device, monkeypatch, capsys):
    timed = []

    def speedup(dense, structured, x):
        timed.append(len(x))
        return 0.9 if dense.in_features == 70 else 1.1

    monkeypatch.setattr(driver, "measure_speedup", speedup)
    model = mlp(device)
    table = compress(model, "sparse", tile=16, density=0.3, samples=correlated(device).split(300))
    assert [type(model[0]), type(model[2])] == [nn.Linear, SparseLinear]
    assert [(row.speedup, row.parameters) for row in table] == [(0.9, 2840), (1.1, 536)]
    progress = capsys.readouterr().err
    assert "Fitting 2 (1 of 1)" in progress
    assert all("stays dense: it would be slower" in text for text in (progress, str(table)))
    assert str(table).splitlines()[-1].split() == ["Total", "3,824", "3,376"]

    assert reasons(force(model, rows=7)) == {"0": None}
    assert timed == [300, 300, 7]
    assert capsys.readouterr().err == ""
    table = compress(mlp(device), "monarch", targets="2", nblocks=1)
    assert reasons(table) == {"2": "it would be no smaller, with 2,584 parameters"}


def test_the_speedup_is_the_dense_time_over_ours():
    slow, fast = (lambda x: time.sleep(0.005)), (lambda x: None)
    assert report.measure_speedup(slow, fast, torch.ones(1)) > 1
    assert report.measure_speedup(slow, lambda x: time.sleep(0.03), torch.ones(1)) < 1


def test_load_on_most_rounds_does_not_change_the_speedup(monkeypatch):
    now, calls = [0.0], itertools.count()

    def advance(seconds):
        now[0] += seconds

    def interrupted(x):
        advance(0.001 if next(calls) % 4 == 0 else 0.01)

    monkeypatch.setattr(report, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    speedup = report.measure_speedup(lambda x: advance(0.002), interrupted, torch.ones(1))
    assert speedup == pytest.approx(2)


@pytest.mark.parametrize("targets", [None, "2"])
def test_a_second_call_says_that_its_layers_are_compressed(targets):
    model = mlp("cpu")
    force(model, targets=targets)
    with pytest.raises(ValueError, match="are already compressed"):
        force(model, targets=targets)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        plain = "tied transposed hooked clipped patched normed scaled read peeked idle inspected"
        for name in plain.split():
            setattr(self, name, nn.Linear(32, 32))
        self.doubled, self.attention = Doubled(32, 32), nn.MultiheadAttention(32, 2)
        self.embedding = nn.Embedding(32, 32)
        self.tied.weight = self.embedding.weight
        self.hooked.register_forward_hook(lambda layer, x, y: -y)
        self.clipped.weight.register_hook(torch.tanh)
        self.patched.forward = lambda x: x
        nn.utils.parametrizations.weight_norm(self.normed)
        self.scaled.register_buffer("scale", torch.ones(()))
        self.alias = self.inspected

    def forward(self, x):
        if self.training:
            x = x @ self.read.weight
        layer = self.peeked
        x = layer(x) @ layer.weight.T
        return self.inspected(self.read(x).to(self.inspected.weight.dtype))


def test_what_cannot_be_replaced_stays_and_a_shared_layer_stays_shared(device):
    model, x = Awkward().to(device), torch.randn(50, 32, device=device)
    model.mirror = nn.Parameter(model.transposed.weight.T)
    before = dict(model.named_modules())
    assert reasons(force(model, samples=[{"x": x}])) == {
        "tied": "it is tied to another module",
        "transposed": "it is tied to another module",
        "hooked": "it has hooks",
        "clipped": "it has hooks",
        "patched": "it has its own forward",
        "normed": "it is parametrised",
        "scaled": "it holds more than a weight and a bias",
        "read": "another module reads its weight",
        "peeked": "another module reads its weight",
        "idle": "no sample reaches it",
        "inspected": None,
        "doubled": "it has its own forward",
        "attention.out_proj": "another module reads its weight",
    }
    assert [name for name, m in model.named_modules() if m is not before[name]] == ["inspected"]
    assert model.alias is model.inspected
    assert model(x).isfinite().all()


def test_one_name_of_a_shared_layer_chooses_it(device):
    model = Awkward().to(device)
    assert reasons(force(model, targets="alias")) == {"inspected": None}
    assert isinstance(model.alias, SparseLinear)
    assert model.alias is model.inspected


@pytest.mark.parametrize(
    ("layer", "kind", "reason"),
    [
        (lambda: nn.Linear(32, 32, dtype=torch.float64), "sparse", "cannot hold torch.float64"),
        (lambda: nn.Linear(32, 32, dtype=torch.complex64), "monarch", "cannot hold"),
        (lambda: nn.Linear(32, 32, device="meta"), "sparse", "not a plain parameter"),
        (lambda: nn.LazyLinear(32), "sparse", "hooks"),
        (lambda: nn.Linear(1, 32), "butterfly", "too small"),
        (lambda: nn.Linear(8, 8).apply(lambda m: m.weight.data.zero_()), "monarch", "is zero"),
    ],
)
def test_weights_that_no_structured_layer_can_take(layer, kind, reason):
    model = nn.Sequential(dense := layer())
    assert reason in force(model, kind)[0].reason
    assert model[0] is dense


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("has_samples", [False, True])
def test_in_the_encoder_of_pytorch(device, has_samples):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).to(device).eval(), torch.randn(2, 9, 32).to(device)
    padding = torch.arange(9, device=device) >= torch.tensor([[9], [5]], device=device)
    batch = {"src": x, "src_key_padding_mask": padding}
    expected = copy.deepcopy(model).double()(**batch | {"src": x.double()})
    table = force(model, density=1, samples=[batch] if has_samples else None)
    assert [row.name for row in table if row.reason] == ["layers.0.self_attn.out_proj"]
    with torch.no_grad():
        assert_accurate(model(**batch)[~padding], expected[~padding])


@pytest.mark.parametrize("kind", KINDS)
def test_modes_frozen_parameters_statistics_and_the_generator_are_kept(device, kind):
    model = nn.Sequential(*mlp(device), nn.BatchNorm1d(24, device=device), nn.Dropout())
    model[0].weight.requires_grad_(False)
    model[2].eval().bias.requires_grad_(False)
    x = correlated(device)
    generator = torch.get_rng_state()
    with torch.inference_mode():
        force(model, kind, samples=[x])
    assert torch.get_rng_state().equal(generator)
    assert [module.training for module in model] == [True, True, False, True, True]
    assert model[3].num_batches_tracked == 0
    model(x).square().sum().backward()
    for layer, trains in ((model[0], False), (model[2], True)):
        for name, parameter in layer.named_parameters():
            assert (parameter.grad is not None) == (trains != (name == "bias"))


@pytest.mark.parametrize("fault", ["weight", "sample", "shape", "interrupt", "late"])
def test_a_failure_leaves_the_model_unchanged(device, fault, monkeypatch):
    model, samples, error = mlp(device), [correlated(device)], ValueError
    calls, fit = itertools.count(), driver.fit

    def interrupt(*call):
        if fault == "interrupt" and not next(calls):
            return fit(*call)
        raise KeyboardInterrupt

    if fault == "weight":
        model[2].weight.data[0, 0], message = math.inf, "compress 2: its weight is not finite"
    elif fault == "sample":
        samples[0][0, 0], message = math.nan, "compress 0: its inputs on the samples"
    elif fault == "shape":
        samples, message = [*samples, samples[0][:, 1:]], r"samples\[1\] fails .* shapes"
    else:
        monkeypatch.setattr(driver, "fit" if fault == "interrupt" else "describe", interrupt)
        error, message = KeyboardInterrupt, None
    layers, state = list(model), copy.deepcopy(model.state_dict())
    with pytest.raises(error, match=message):
        force(model, samples=samples)
    assert list(model) == layers
    assert all(tensor.equal(state[key]) for key, tensor in model.state_dict().items())
    assert all(m.training and not m._forward_hooks and not m._forward_pre_hooks for m in layers)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "lowrank"}, ValueError, "kind is 'lowrank'"),
        ({"nblocks": 2}, TypeError, "takes density and tile, not nblocks"),
        ({"density": 0}, ValueError, "density is 0"),
        ({"density": math.nan}, ValueError, "density is nan"),
        ({"tile": 8}, ValueError, "tile is 8"),
        ({"kind": "monarch", "nblocks": 2.0}, ValueError, "nblocks is 2.0"),
        ({"steps": 5}, ValueError, "steps is given"),
        ({"kind": "monarch", "steps": 5}, ValueError, "steps is given"),
        ({"max_memory": 2**20}, ValueError, "max_memory is given"),
        ({"rows": 0}, ValueError, "rows is 0"),
        ({"targets": "("}, ValueError, "not a regular expression"),
        ({"targets": ["0"]}, ValueError, "not a regular expression"),
        ({"targets": "mlp"}, ValueError, "matches no dense linear layer, such as 0, 2"),
        ({"samples": []}, ValueError, "samples is empty"),
        ({"samples": torch.ones(2, 70)}, TypeError, "list of batches"),
        (
            {"samples": [[torch.ones(2, 70), torch.ones(2)]]},
            ValueError,
            r"model\(float32\[2, 70\] on cpu, float32\[2\] on cpu\).*leave out labels",
        ),
        ({"samples": [torch.ones(2, 70).numpy()]}, ValueError, "takes a tensor, not ndarray"),
        ({"model": nn.Linear(4, 4)}, ValueError, "nn.Sequential"),
        ({"model": nn.ReLU()}, ValueError, "no dense linear layer"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        compress(**{"model": mlp("cpu"), "kind": "sparse"} | options)


def test_a_model_that_is_already_distributed_stays_dense(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        table = force(nn.parallel.DistributedDataParallel(mlp("cpu")))
    finally:
        torch.distributed.destroy_process_group()
    assert ["compress first" in row.reason for row in table] == [True, True]
