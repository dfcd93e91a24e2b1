"""What PyTorch asks of an operator, for every sample."""

import io
import os
import sys
import warnings
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import structjit
from samples import SAMPLES, Sample, scan_with_state
from structjit._butterfly import MULTIPLY
from structjit._schema import OPERATIONS
from support import assert_accurate, run_code


@pytest.fixture(params=SAMPLES)
def sample(request):
    torch.compiler.reset()
    return SAMPLES[request.param]


def loss(results):
    return sum(result.square().sum() for result in results)


def results_and_gradients(function, tensors):
    results = function(*tensors)
    return (*results, *torch.autograd.grad(loss(results), tensors))


def assert_same(results, expected):
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == reference.dtype
        assert_accurate(result, reference)


class Recorder(TorchDispatchMode):
    """Lists the (operator, arguments, options) of ours that are dispatched."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "structjit":
            self.calls.append((operator, args, kwargs))
        return operator(*args, **kwargs or {})


def operator_calls(sample, tensors):
    with Recorder() as recorder:
        results_and_gradients(sample, tensors)
    return recorder.calls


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


def check_by_differences(check, function, tensors, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not a double precision")
        assert check(function, tensors, **options)


def test_gradcheck(device, sample):
    check_by_differences(
        torch.autograd.gradcheck,
        sample,
        sample.tensors(device, sample.widest),
        **sample.differences,
    )


def smooth_tensors(sample, device):
    """Only those with every derivative need one."""
    tensors = sample.tensors(device, sample.widest, size=3)
    if len(sample.first_order) == len(tensors):
        pytest.skip("it has first derivatives only")
    return [t.detach() if i in sample.first_order else t for i, t in enumerate(tensors)]


def test_forward_mode_and_second_derivatives(device, sample):
    tensors = smooth_tensors(sample, device)
    options = {"fast_mode": sample.widest is torch.float64, **sample.differences}
    check_by_differences(
        torch.autograd.gradcheck,
        sample,
        tensors,
        check_forward_ad=True,
        check_backward_ad=False,
        **options,
    )
    check_by_differences(
        torch.autograd.gradgradcheck, sample, tensors, check_fwd_over_rev=True, **options
    )


def test_every_way_to_a_hessian_product_agrees(device, sample):
    tensors = smooth_tensors(sample, device)
    moving = [tensor for tensor in tensors if tensor.requires_grad]
    direction = tuple(torch.randn_like(tensor) for tensor in moving)
    zero = moving[0].new_zeros(())

    def along(step):
        steps = iter(direction)
        return loss(
            sample(*(t.detach() + step * next(steps) if t.requires_grad else t for t in tensors))
        )

    def forward(function):
        return lambda step: torch.func.jvp(function, (step,), (torch.ones_like(step),))[1]

    expected, *others = (
        outer(inner(along))(zero)
        for outer in (torch.func.grad, forward)
        for inner in (torch.func.grad, forward)
    )
    torch.testing.assert_close(others, [expected] * 3, rtol=1e-4, atol=1e-5)


COMPLEX = {
    "scan": Sample(scan_with_state, SAMPLES["scan with state"].shapes),
    "butterfly": SAMPLES["butterfly"],
    "base 4": Sample(
        lambda twiddle, x: MULTIPLY.call(twiddle, x, base4=True, output_size=8),
        lambda size: [(1, 2, 3, 4, 2, 2), (size, 1, 8)],
    ),
    "monarch": SAMPLES["monarch"],
    "diag_mult": SAMPLES["diag_mult"],
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_forward_mode_and_second_derivatives(device, name):
    sample = COMPLEX[name]
    tensors = sample.tensors(device, torch.complex128, size=3)
    assert torch.autograd.gradcheck(sample, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(sample, tensors, check_fwd_over_rev=True, fast_mode=True)


def test_a_gradient_penalty_reaches_a_subdiagonal(device):
    def penalty(subdiag, v, w):
        (grad_w,) = torch.autograd.grad(
            structjit.krylov_multiply(subdiag, v, w).square().sum(), w, create_graph=True
        )
        return grad_w.square().sum()

    assert torch.autograd.gradcheck(penalty, SAMPLES["krylov"].tensors(device, torch.float64, 2))


def test_any_other_derivative_is_an_error(device, sample):
    for position in sample.first_order:
        tensors = sample.tensors(device)
        (grad,) = torch.autograd.grad(loss(sample(*tensors)), tensors[position], create_graph=True)
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            grad.square().sum().backward()
        own = tensors[position].detach()
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
            sample(*tensors[:position], forward_ad.make_dual(own, own), *tensors[position + 1 :])


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def exported(function, tensors):
    return torch.export.export(Model(function), tuple(tensors), strict=False).module()


def test_forward_mode_is_the_same_when_compiled_or_exported(device, sample):
    first, *others = tensors = [tensor.detach() for tensor in sample.tensors(device)]

    def tangent(function):
        # The sum would give a tangent of its own to a result that had lost ours.
        return torch.func.jvp(lambda t: loss(function(t, *others)) + t.sum(), (first,), (first,))

    compiled = torch.compile(lambda: tangent(sample), backend="aot_eager")
    for call in (compiled, lambda: tangent(exported(sample, tensors))):
        if 0 in sample.first_order:
            with pytest.raises(RuntimeError, match="no forward-mode"):
                call()
        else:
            assert_same(call(), tangent(sample))


def test_a_gradient_by_torch_func_is_compiled(device, sample):
    tensors = sample.tensors(device)
    gradient = torch.func.grad(lambda tensors: loss(sample(*tensors)))
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    expected = torch.autograd.grad(loss(sample(*tensors)), tensors)
    grads = compiled(tensors)
    assert_same(grads, expected)
    if sample.first_order:
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            loss(grads).backward()


def test_batched_gradients_and_jacobians(device, sample):
    tensors = sample.tensors(device)
    results = sample(*tensors)
    grads = [torch.randn(2, *result.shape, device=device) for result in results]
    batched = torch.autograd.grad(results, tensors, grads, retain_graph=True, is_grads_batched=True)
    expected = torch.autograd.grad(results, tensors, [grad[1] for grad in grads])
    assert_same([grad[1] for grad in batched], expected)

    def two_outputs(*tensors):
        return sample(*tensors)[0].flatten()[-2:]

    jacobian = partial(torch.autograd.functional.jacobian, two_outputs, tuple(tensors))
    assert_same(jacobian(vectorize=True), jacobian())


def test_gradients_for_each_example_by_torch_func(device, sample):
    examples = [sample.tensors(device) for _ in range(2)]
    gradient = torch.func.grad(lambda tensors: loss(sample(*tensors)))
    batched = torch.vmap(gradient)([torch.stack(pair) for pair in zip(*examples, strict=True)])
    for index, tensors in enumerate(examples):
        expected = torch.autograd.grad(loss(sample(*tensors)), tensors)
        assert_same([grad[index] for grad in batched], expected)


#: The position of the tensor that vmap's examples need not share, where it is not the first.
DATA = {"krylov": 2, "toeplitz": 2, "circulant": 1, "butterfly": 1, "diag_mult": 1}
LOOPED = {"packed attention", "merged attention", "causal convolution", "selective scan"}
LOOPED |= {"linear attention", "ssd", "packed scan", "sosfilt"}
#: Their rule first checks one example's shapes with a call of its own.
CHECKED = {"spmv", "sampled_product"}
#: A function's own calls are looped, and those of its product or its mask are not.
PARTLY_LOOPED = {"epilogue", "attention with functions"}


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("name", SAMPLES)
def test_vmap_makes_one_call_for_all_the_examples(device, name, dim):
    sample, place = SAMPLES[name], DATA.get(name, 0)
    tensors = [tensor.detach() for tensor in sample.tensors(device)]

    def with_gradient(data):
        results, pull = torch.func.vjp(
            lambda own: sample(*tensors[:place], own, *tensors[place + 1 :]), data
        )
        return *results, *pull(results)

    examples = [torch.rand_like(tensors[place]) for _ in range(3)]
    with Recorder() as one:
        expected = [with_gradient(example) for example in examples]
    with Recorder() as all_three:
        results = torch.vmap(with_gradient, dim)(torch.stack(examples, dim))
    assert_same(results, [torch.stack(each) for each in zip(*expected, strict=True)])
    if name in PARTLY_LOOPED:
        assert len(all_three.calls) < len(one.calls)
        return
    calls = 3 if name in LOOPED else 2 if name in CHECKED else 1
    assert 3 * len(all_three.calls) == calls * len(one.calls)


OWN_WEIGHTS = """butterfly butterfly_linear blockdiag monarch diag_mult fftconv toeplitz circulant
    fastfood spmm spmv sparse_linear sampled_product"""


@pytest.mark.parametrize("shared", [False, True], ids=["ensemble", "per-example gradients"])
@pytest.mark.parametrize("name", OWN_WEIGHTS.split())
def test_vmap_does_not_loop_over_weights_or_their_gradients(device, name, shared):
    sample, data, calls = SAMPLES[name], DATA.get(name, 0), []
    gradient = torch.func.grad(lambda tensors: loss(sample(*tensors)))
    for count in (2, 5):
        examples = [sample.tensors(device, sample.widest) for _ in range(count)]
        dims = [None if shared and place != data else 0 for place in range(len(examples[0]))]
        columns = zip(zip(*examples, strict=True), dims, strict=True)
        batch = [own[0] if dim is None else torch.stack(own) for own, dim in columns]
        with Recorder() as recorder:
            found = torch.vmap(gradient, (dims,))(batch)
        calls.append(len(recorder.calls))
        expected = [
            gradient([t if dim is None else t[index] for t, dim in zip(batch, dims, strict=True)])
            for index in range(count)
        ]
        expected = [torch.stack(each) for each in zip(*expected, strict=True)]
        assert_same(found, expected)
        assert_same(*(torch.autograd.grad(loss(own), batch) for own in (found, expected)))
        detached = torch.vmap(gradient, (dims,))([tensor.detach() for tensor in batch])
        assert not any(tensor.requires_grad for tensor in detached)
    assert calls[0] == calls[1]


@pytest.mark.parametrize("name", OWN_WEIGHTS.split())
def test_nested_transforms_reach_the_weights(device, name):
    sample = SAMPLES[name]
    tensors = tuple(tensor.detach() for tensor in sample.tensors(device, sample.widest, size=2))
    places = tuple(range(len(tensors)))

    def total(*own):
        return loss(sample(*own))

    def flat(blocks):
        return [torch.cat([block.flatten() for block in tree_leaves(blocks)])]

    expected = torch.autograd.functional.hessian(total, tensors)
    assert_same(flat(torch.func.hessian(total, places)(*tensors)), flat(expected))

    gradient = torch.func.grad(total, places)
    grid = [
        torch.rand(2, 3, *t.shape, dtype=t.dtype, device=device).requires_grad_() for t in tensors
    ]
    found = torch.vmap(torch.vmap(gradient))(*grid)
    each = [gradient(*(t[i, j] for t in grid)) for i in range(2) for j in range(3)]
    expected = [torch.stack(own).unflatten(0, (2, 3)) for own in zip(*each, strict=True)]
    assert_same(found, expected)
    assert_same(*(torch.autograd.grad(loss(own), grid) for own in (found, expected)))

    results, pull = torch.func.vjp(sample, *tensors)
    cotangents = tuple(torch.stack([result, 2 * result]) for result in results)
    with torch.inference_mode():
        found = torch.vmap(pull)(cotangents)
    assert_same([grad[0] for grad in found], pull(results))


def test_vmap_takes_no_examples(device, sample):
    tensors = sample.tensors(device)
    batch = [tensor.detach()[None][:0].requires_grad_() for tensor in tensors]
    results = torch.vmap(sample)(*batch)
    for found, one in zip(results, sample(*tensors), strict=True):
        assert (found.shape, found.dtype) == ((0, *one.shape), one.dtype)
    each = torch.vmap(lambda own, grads: torch.func.vjp(sample, *own)[1](grads))(batch, results)
    for grads in (each, torch.autograd.grad(loss(results), batch)):
        assert [grad.shape for grad in grads] == [tensor.shape for tensor in batch]


@pytest.mark.parametrize("name", ["Butterfly", "SparseLinear"])
def test_per_example_gradients_of_a_layer_are_compiled(device, name):
    torch.compiler.reset()
    layer, rows = getattr(structjit.nn, name)(6, 16).to(device), torch.randn(3, 6, device=device)
    state = {name: parameter.detach() for name, parameter in layer.named_parameters()}
    gradient = torch.func.grad(lambda own, row: loss([torch.func.functional_call(layer, own, row)]))
    found = torch.compile(torch.vmap(gradient, (None, 0)), fullgraph=True)(state, rows)
    for index, row in enumerate(rows):
        assert_same([grad[index] for grad in found.values()], gradient(state, row).values())


def test_vmap_does_not_hide_a_missing_axis(cpu):
    rows = torch.rand(3, 8)
    for call in (
        lambda row: structjit.linear_recurrence(row, row, axis=-2),
        lambda row: structjit.linear_recurrence(row, rows),
        lambda row: structjit.fftconv(row, rows),
        lambda row: structjit.krylov_multiply(rows[0, 1:], rows, row),
        lambda row: structjit.hadamard_transform(row[0]),
    ):
        with pytest.raises(ValueError, match="has shape"):
            torch.vmap(call)(rows)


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
