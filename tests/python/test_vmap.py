"""Every sample under `torch.vmap`."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import structjit
from sample_checks import Recorder, assert_same, loss
from samples import SAMPLES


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
LOOPED |= {"linear attention", "ssd", "packed scan", "sosfilt", "monarch_keeping"}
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
