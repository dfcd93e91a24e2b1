"""One of the processes that share DTensors: dtensor_worker.py RANK FOLDER

It lists, for each case, what went wrong or else the collectives of its forward pass.
"""

import itertools
import json
import sys
import traceback
from copy import deepcopy
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.utils._python_dispatch import TorchDispatchMode

import structjit.nn
from samples import LAYER_INPUT, LAYERS, SAMPLES, Sample, sparse_matrix
from support import assert_accurate

HEADS = [(3, 4, 9, 8), (3, 2, 9, 8), (3, 2, 9, 8)]
LENGTHS, SLOPES = torch.tensor([9, 4, 7], dtype=torch.int32), torch.linspace(0.1, 0.5, 4)
BIASED = partial(structjit.attention, key_lengths=LENGTHS, alibi_slopes=SLOPES, return_lse=True)
PACKED = partial(structjit.attention, causal=True, offsets=torch.tensor([0, 2, 7]), return_lse=True)
BY_HEAD = structjit.BlockMask.from_blocks(torch.tensor([1, 0, 0, 1]).bool().view(4, 1, 1), 16)


def with_bias(q, k, v, bias, sinks):
    padding = {"key_starts": LENGTHS // 3, "query_lengths": LENGTHS}
    out, lse = BIASED(q, k, v, bias=bias, sinks=sinks, **padding)
    return out, lse.exp()


def scan(x, c, initial):
    return structjit.linear_recurrence(x, c, axis=1, initial=initial, return_final=True)


def butterfly(twiddle, x, bias):
    return structjit.butterfly_multiply(twiddle, x, bias=bias)


def spmm(b, bias):
    matrix = sparse_matrix("cpu")
    return structjit.spmm(matrix.with_values(torch.ones(3, 16, 16).tril()), b, bias=bias)


#: A function, its tensors' shapes, and the axis that each is sharded along.
LOCAL = {
    "attention by batch": (BIASED, HEADS, [0, 0, 0]),
    "attention by heads": (BIASED, HEADS, [1, 1, 1]),
    "heads that share one key head": (BIASED, [HEADS[0], *[(3, 1, 9, 8)] * 2], [1, None, None]),
    "packed attention by heads": (PACKED, [(7, 4, 8), (7, 2, 8), (7, 2, 8)], [1, 1, 1]),
    "a bias by batch": (with_bias, [*HEADS, (3, 1, 9, 9), (4,)], [0, 0, 0, 0, None]),
    "a bias by heads": (with_bias, [*HEADS, (3, 1, 9, 9), (4,)], [1, 1, 1, None, 0]),
    "merging by heads": (structjit.merge_attention, [(2, 3, 4, 5, 8), (2, 3, 4, 5)], [2, 2]),
    "merging by tokens": (structjit.merge_attention, [(2, 6, 4, 8), (2, 4, 6)], [1, 2]),
    "scan by batch": (scan, [(3, 6, 5), (5,), (3, 5)], [0, None, 0]),
    "scan by channels": (scan, [(3, 6, 5), (5,), (3, 5)], [2, 0, 1]),
    "butterfly by stacks": (butterfly, [(3, 1, 2, 2, 2, 2), (5, 1, 4), (3, 4)], [0, None, 0]),
    "fftconv by channels": (structjit.fftconv, [(2, 3, 8), (3, 8), (3,)], [1, 0, 0]),
    "fftconv by its filters": (structjit.fftconv, [(2, 3, 8), (3, 8), (3,)], [None, 0, None]),
    "fft by channels": (partial(structjit.dct, axis=0), [(6, 5)], [1]),
    "fft2 by batch": (lambda x: structjit.rfft2(x).abs(), [(3, 4, 4)], [0]),
    "stft by channels": (SAMPLES["stft"].function, [(3, 12), (3,), (3,)], [0, None, None]),
    "welch by channels": (lambda x: structjit.welch(x, nperseg=4)[1], [(3, 12)], [0]),
    "spmm by columns": (spmm, [(21, 5), (5,)], [1, 0]),
    "an empty shard": (structjit.hadamard_transform, [(1, 2, 8)], [1]),
}
GATHERED = {
    "groups that the shards would cut": (
        structjit.attention,
        [(1, 6, 5, 8), (1, 3, 5, 8), (1, 3, 5, 8)],
        [1, 1, 1],
    ),
    "a mask for each head": (partial(structjit.attention, mask=BY_HEAD), HEADS, [1, 1, 1]),
    "scan by time": (scan, [(3, 6, 5), (5,), (3, 5)], [1, None, None]),
}


class Collectives(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        self.count += "c10d" in operator.namespace
        return operator(*args, **kwargs or {})


def spread(tensor, axis, on=None):
    """Over the mesh's last axis."""
    on = on or mesh
    placements = [Replicate()] * (on.ndim - 1) + [Replicate() if axis is None else Shard(axis)]
    return distribute_tensor(tensor.detach(), on, placements).requires_grad_()


def compare(function, tensors, sharded_function, sharded):
    """Returns how many collectives the forward pass took."""
    expected = function()
    with Collectives() as collectives:
        sharded_function()
    results = [result.full_tensor() for result in sharded_function()]
    weights = [torch.randn_like(result) for result in expected]
    gradients = [grad.full_tensor() for grad in torch.autograd.grad(results, sharded, weights)]
    references = (*expected, *torch.autograd.grad(expected, tensors, weights))
    for found, reference in zip((*results, *gradients), references, strict=True):
        assert_accurate(found, reference)
    return collectives.count


def check_call(sample, axes):
    tensors = sample.tensors("cpu")
    sharded = [spread(tensor, axis) for tensor, axis in zip(tensors, axes, strict=True)]
    return compare(partial(sample, *tensors), tensors, partial(sample, *sharded), sharded)


def check_layer(make, on=None):
    layer, copy, x = make(), make(), torch.randn(LAYER_INPUT, requires_grad=True)
    copy.load_state_dict(layer.state_dict())
    distribute_module(copy, on or mesh)
    sharded = spread(x, 0, on)
    return compare(
        lambda: (layer(x),),
        [x, *(p for p in layer.parameters() if p.requires_grad)],
        lambda: (copy(sharded),),
        [sharded, *(p for p in copy.parameters() if p.requires_grad)],
    )


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check_second_derivatives(axes):
    """False stands for a plain tensor."""

    def penalised(*tensors):
        total = butterfly(*tensors).tanh().sum()
        grads = torch.autograd.grad(total, tensors, create_graph=True)
        losses = [total, *(grad.square().sum() for grad in grads)]
        return torch.autograd.grad(losses, tensors)

    tensors = Sample(butterfly, lambda size: [(2, 1, 2, 2, 2, 2), (4, 2, 4), (2, 4)]).tensors("cpu")
    sharded = [
        t if axis is False else spread(t, axis) for t, axis in zip(tensors, axes, strict=True)
    ]
    for found, expected in zip(penalised(*sharded), penalised(*tensors), strict=True):
        assert_accurate(whole(found), expected)
    return 0


def check_placed_gradient(axis, placement):
    """A gradient may come with any placement, whatever the result's was."""
    x, weights = torch.randn(4, 2, 8), torch.randn(4, 2, 8)
    sharded = spread(x, axis)
    if placement.is_partial():
        grad = DTensor.from_local(weights / 2, mesh, [placement])
    else:
        grad = distribute_tensor(weights, mesh, [placement])
    (found,) = torch.autograd.grad(structjit.hadamard_transform(sharded), sharded, grad)
    assert_accurate(found.full_tensor(), structjit.hadamard_transform(weights.double()))
    return 0


def check_modes(make):
    layer, x = make(), torch.randn(4, 16, requires_grad=True)
    expected = layer(x)
    (gradient,) = torch.autograd.grad(expected.square().sum(), x)
    for own in (layer, distribute_module(deepcopy(layer), mesh)):
        with torch.inference_mode():
            assert_accurate(own(spread(x, 0).detach()).full_tensor(), expected)
    sharded = spread(x, 0)
    y = torch.compile(layer, fullgraph=True, backend="aot_eager")(sharded)
    assert_accurate(y.full_tensor(), expected)
    assert_accurate(torch.autograd.grad(y.square().sum(), sharded)[0].full_tensor(), gradient)
    found = torch.func.grad(lambda own: layer(own).square().sum())(sharded.detach())
    assert_accurate(found.full_tensor(), gradient)
    return 0


def check_refusal(function, shapes, axes):
    """Each shard alone would have a shape that fits."""
    tensors = [spread(torch.rand(shape), axis) for shape, axis in zip(shapes, axes, strict=True)]
    with pytest.raises(ValueError, match="has shape"):
        function(*tensors)
    return 0


def check_what_needs_local_tensors():
    q, pages = spread(torch.rand(2, 2, 3, 8), 1), spread(torch.rand(2, 4, 2, 8), 2)
    table, lengths = torch.zeros(2, 1, dtype=torch.int32), torch.ones(2, dtype=torch.int32)
    for call in (
        partial(structjit.attention, q, q, q, dropout=0.1),
        partial(structjit.paged_attention, q[:, :, 0], pages, pages, table, lengths),
    ):
        with pytest.raises(NotImplementedError, match="local"):
            call()
    return 0


def cases():
    yield "any: local tensors", check_what_needs_local_tensors
    for pair in itertools.product((None, 0), (Replicate(), Partial(), Shard(0), Shard(1))):
        yield f"any: a placed gradient, {pair}", partial(check_placed_gradient, *pair)
    for axes in ([None, 0, None], [False, 0, False], [0, 1, 0], [False, 2, 1]):
        yield f"any: second derivatives, {axes}", partial(check_second_derivatives, axes)
    for make in (structjit.nn.Butterfly, partial(structjit.nn.SparseLinear, tile=16)):
        yield f"any: modes, {make}", partial(check_modes, partial(make, 16, 16))
    padding = [structjit.nn.Butterfly, partial(structjit.nn.MonarchLinear, nblocks=3)]
    # PyTorch 2.6 gives the second one's slice a gradient of another slice's shape, and raises.
    for make in padding[: 1 if torch.__version__ < "2.7" else 2]:
        yield f"any: two mesh axes, {make}", partial(check_layer, partial(make, 16, 20), plane)
    batches = [(2, 1, 4, 8), (1, 1, 4, 8), (1, 1, 4, 8)]
    yield "any: batches", partial(check_refusal, structjit.attention, batches, [0, None, None])
    yield "any: channels", partial(check_refusal, structjit.fftconv, [(2, 8), (1, 8)], [0, None])
    for kind, table in (("local", LOCAL), ("gathered", GATHERED)):
        for name, (function, shapes, axes) in table.items():
            sample = Sample(function, lambda size, shapes=shapes: shapes)
            yield f"{kind}: {name}", partial(check_call, sample, axes)
    for name, sample in SAMPLES.items():
        shapes = sample.shapes(5)
        for place, axis in itertools.product(range(len(shapes)), range(4)):
            if axis < len(shapes[place]):
                axes = [axis if own == place else None for own in range(len(shapes))]
                yield f"any: {name}, {axes}", partial(check_call, sample, axes)
    # PyTorch cannot differentiate the example's logsigmoid on DTensors.
    unserved = {"minGRU"}
    if torch.__version__ < "2.7":
        # It can neither unbind a DTensor nor take the whole of one as a slice.
        unserved |= {"ButterflyBmm", "LRU", "low displacement rank"}
    for name in sorted(LAYERS.keys() - unserved):
        yield f"layer: {name}", partial(check_layer, LAYERS[name])


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    meeting = (folder / "meeting").as_uri()
    dist.init_process_group(
        "gloo", init_method=meeting, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    mesh = dist.init_device_mesh("cpu", (2,))
    plane = dist.init_device_mesh("cpu", (1, 2))
    structjit.configure(tune="off", num_threads=1)
    report = {}
    for name, check in cases():
        torch.manual_seed(0)
        try:
            report[name] = check()
        except Exception:
            report[name] = traceback.format_exc()
    (folder / f"report{rank}").write_text(json.dumps(report))
    dist.barrier()
    dist.destroy_process_group()
