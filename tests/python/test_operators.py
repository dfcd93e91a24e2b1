"""What PyTorch asks of an operator, for every sample."""

import io
import os
import sys
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import structjit
from sample_checks import (
    Model,
    Recorder,
    assert_same,
    exported,
    loss,
    operator_calls,
    results_and_gradients,
)
from samples import SAMPLES
from structjit._schema import OPERATIONS
from support import assert_accurate, run_code


def test_the_samples_reach_every_operator():
    reached = {
        operator.overloadpacket.__name__
        for sample in SAMPLES.values()
        for operator, *_ in operator_calls(sample, sample.tensors("meta"))
    }
    assert reached == {operation.name for operation in OPERATIONS}


def test_opcheck(device, sample):
    differentiable = {
        operation.name: [
            bool(operation.differentiate) or p.has_gradient or p.name == "bias"
            for p in operation.inputs
        ]
        for operation in OPERATIONS
        if operation.forward is operation
    }
    for operator, arguments, options in operator_calls(sample, sample.tensors(device)):
        needs_grad = differentiable.get(operator.overloadpacket.__name__)
        leaves = [
            a.detach().requires_grad_(bool(needs_grad and needs_grad[i] and a.is_floating_point()))
            if isinstance(a, torch.Tensor)
            else a
            for i, a in enumerate(arguments)
        ]
        assert set(torch.library.opcheck(operator, tuple(leaves), options).values()) == {"SUCCESS"}


def test_plain_eager_calls_skip_the_dispatcher_and_get_its_bits(device, sample, monkeypatch):
    tensors = sample.tensors(device)
    with Recorder() as recorder:
        expected = results_and_gradients(sample, tensors)
    assert recorder.calls
    monkeypatch.setattr(torch.ops, "structjit", None)
    assert all(map(torch.equal, results_and_gradients(sample, tensors), expected))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert all(map(torch.equal, sample(*tensors), expected))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "trace", [lambda f, tensors: make_fx(f)(*tensors), torch.jit.trace], ids=["make_fx", "jit"]
)
def test_tracers_see_a_call_without_gradients(device, sample, trace):
    first, second = ([t.detach() for t in sample.tensors(device)] for _ in range(2))
    traced = trace(lambda *tensors: sample(*tensors), first)
    assert_same(traced(*second), sample(*second))


def test_compiles_whole_and_once_for_all_sizes(device, sample):
    compiled = torch.compile(sample, fullgraph=True, dynamic=True)
    results_and_gradients(compiled, sample.tensors(device, size=7))
    with torch.compiler.set_stance("fail_on_recompile"):
        for size in (7, 16, 301):
            tensors = sample.tensors(device, size=size)
            expected = results_and_gradients(sample, tensors)
            assert_same(results_and_gradients(compiled, tensors), expected)


def test_compiling_keeps_the_autocast_rule(device, sample):
    first, *others = sample.tensors(device)
    tensors = [first, *(tensor.bfloat16() for tensor in others)]
    compiled = torch.compile(sample, fullgraph=True, backend="aot_eager")
    with torch.autocast(device, torch.bfloat16):
        assert_same(compiled(*tensors), sample(*tensors))


def test_an_exported_program_keeps_the_autocast_rule(device, sample):
    tensors = sample.tensors(device)
    program = exported(sample, tensors)
    with torch.autocast(device, torch.bfloat16):
        assert_same(program(*tensors), sample(*tensors))


def test_the_very_first_call_can_be_compiled(cpu):
    run_code("""
        import structjit, torch
        scan = torch.compile(structjit.linear_recurrence, fullgraph=True, backend="aot_eager")
        assert scan(torch.ones(3), torch.ones(3)).tolist() == [1, 2, 3]
        with torch.compiler.set_stance("fail_on_recompile"):
            scan(torch.ones(3), torch.ones(3))
    """)


def test_compiling_does_not_walk_the_imported_modules(cpu, sample, monkeypatch):
    """Another thread may be importing, which would change the dictionary under the compiler."""
    build = torch._dynamo.variables.builder.VariableBuilder.__call__

    def build_unless_modules(builder, value):
        assert value is not sys.modules
        return build(builder, value)

    monkeypatch.setattr(
        torch._dynamo.variables.builder.VariableBuilder, "__call__", build_unless_modules
    )
    tensors = sample.tensors(cpu)
    assert_same(torch.compile(sample, fullgraph=True, backend="eager")(*tensors), sample(*tensors))


def test_an_exported_program_is_saved_and_loaded(device, sample):
    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(sample), tuple(sample.tensors(device))), file)
    tensors = sample.tensors(device)
    assert_same(torch.export.load(file).module()(*tensors), sample(*tensors))


def test_a_saved_program_runs_in_a_new_process(cpu, tmp_path):
    layer, x = structjit.nn.SparseLinear(32, 16, tile=16), torch.randn(3, 32)
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "program.pt2")
    torch.save((x, layer(x).detach()), tmp_path / "example.pt")
    run_code(f"""
        import torch, structjit.nn
        x, y = torch.load({str(tmp_path / "example.pt")!r})
        assert torch.export.load({str(tmp_path / "program.pt2")!r}).module()(x).equal(y)
    """)


def test_an_exported_program_refuses_the_same_derivatives(device, sample):
    for position in sample.first_order:
        tensors = sample.tensors(device)
        results = exported(sample, tensors)(*tensors)
        (grad,) = torch.autograd.grad(loss(results), tensors[position], create_graph=True)
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            grad.square().sum().backward()


def test_meta_tensors_give_the_shapes(cpu, sample):
    def layouts(device):
        tensors = results_and_gradients(sample, sample.tensors(device))
        assert {tensor.device.type for tensor in tensors} == {device}
        return [(tensor.shape, tensor.dtype) for tensor in tensors]

    assert layouts("meta") == layouts("cpu")


def test_shapes_are_checked_only_with_real_tensors(cpu):
    x, weight = torch.ones(3, 7), torch.ones(2, 5, 4)
    assert structjit.blockdiag_multiply(x.to("meta"), weight.to("meta")).shape == (3, 10)
    with pytest.raises(ValueError, match="takes 8 features"):
        structjit.blockdiag_multiply(x, weight)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
@pytest.mark.parametrize(("theirs", "ours", "shares"), [(1, 0, False), (2, 0, True), (2, 1, False)])
def test_pytorchs_number_of_threads_applies_unless_ours_is_set(cpu, theirs, ours, shares):
    run_code(f"""
        import os, torch, structjit
        torch.set_num_threads({theirs})
        structjit.configure(num_threads={ours}, tune="off")
        x = torch.ones(512, 4096) / 2
        structjit.linear_recurrence(x[:1, :1], x[:1, :1])
        before = set(os.listdir("/proc/self/task"))
        for _ in range(10):
            structjit.linear_recurrence(x, x)
        assert bool(set(os.listdir("/proc/self/task")) - before) is {shares}
    """)


def test_deterministic_algorithms_turn_tuning_off(device, tmp_path):
    structjit.configure(cache_dir=tmp_path, tune="quick")
    x = torch.rand(512, 1024, device=device)
    tunings = structjit.stats()["tunings"]
    torch.use_deterministic_algorithms(True)
    y = structjit.linear_recurrence(x, x)
    assert structjit.stats()["tunings"] == tunings

    torch.use_deterministic_algorithms(False)
    assert_accurate(structjit.linear_recurrence(x, x), y)
    assert structjit.stats()["tunings"] == tunings + 1


def ssd_inputs(x):
    wide = torch.cat([x, x], -1)
    return wide, x[..., 0], -x.new_ones(x.shape[-2]), wide, wide


OPTIONS = {
    "scale": lambda x, value: structjit.attention(x, x, x, scale=value),
    "softcap": lambda x, value: structjit.attention(x, x, x, softcap=value),
    "f": lambda x, value: structjit.toeplitz_krylov_multiply(x[0, 0], x[0], value),
    "scale of hadamard": lambda x, value: structjit.hadamard_transform(x, scale=value),
    "fs": lambda x, value: structjit.welch(x, fs=value, nperseg=8)[1],
    "scale of linear_attention": lambda x, value: structjit.linear_attention(
        *[x.repeat(1, 1, 1, 2)] * 3, scale=value
    ),
    "scale of linear_attention_step": lambda x, value: structjit.linear_attention_step(
        x.new_ones(1, 4, 16, 16), *[x[0].repeat(1, 1, 2)] * 3, scale=value
    ),
    r"dt_limit\[0\]": lambda x, value: structjit.ssd(*ssd_inputs(x), dt_limit=(value, 1.0)),
    r"dt_limit\[1\]": lambda x, value: structjit.ssd_step(
        x.new_ones(1, 4, 16, 16), *ssd_inputs(x[0]), dt_limit=(0.0, value)
    ),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_that_is_not_one_number_is_named(cpu, name):
    for value, fault in (
        (torch.ones(2), r"has shape \[2\], but must be one number"),
        (torch.ones(0).numpy(), r"has shape \[0\], but must be one number"),
        ([1.0, 2.0], "has type list, but must be a real number"),
    ):
        with pytest.raises(TypeError, match=f"{name.split()[0]} {fault}"):
            OPTIONS[name](torch.randn(1, 1, 4, 8), value)


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_that_needs_a_derivative_is_an_error(device, name):
    call, value = partial(OPTIONS[name], torch.randn(1, 1, 4, 8, device=device)), torch.tensor(0.25)
    assert call(value).equal(call(0.25))
    for attempt in (
        lambda: call(torch.nn.Parameter(value)),
        lambda: torch.func.grad(lambda own: call(own).sum())(value),
        lambda: torch.func.jvp(call, (value,), (value,)),
    ):
        with pytest.raises(
            TypeError, match=f"{name.split()[0]} is a tensor that needs a derivative"
        ):
            attempt()


def test_a_tensor_whose_storage_was_freed_is_an_error(device, sample):
    for offset in (0, 4):
        first, *others = sample.tensors(device)
        freed = first.new_empty(first.numel() + offset)[offset:].view_as(first)
        freed.untyped_storage().resize_(0)
        with pytest.raises((ValueError, RuntimeError), match=r"storage|null"):
            sample(freed, *others)
