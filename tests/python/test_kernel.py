"""Users' whole kernels. tests/user_kernel has their tuning and their deployment."""

import pickle

import numpy as np
import pytest
import torch

from structjit import Kernel
from support import assert_accurate, exact

POOL = Kernel(
    "pool",
    """
    for (i64 i = block * TILE + thread; i < min(m, (block + 1) * TILE); i += threads) {
      Real sum = 0;
      for (i64 j = i * width; j < min(n, (i + 1) * width); ++j) sum += widen(x[j]);
      y[i] = narrow<T>(gain * sum);
      counts[i] += 1;
    }""",
    inputs="T x[n]",
    outputs="T y[m]",
    in_place="int64 counts[m] < 100",
    numbers="size width, real gain = 1",
    candidates=[{"TILE": 128}, {"TILE": 512}],
    grid="ceil_div(m, TILE)",
)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_each_kind_of_array(arrays, dtype):
    x, counts = arrays.random((1800,), dtype)[::2], arrays.make(np.zeros(600, np.int64))
    y = POOL(x, counts=counts[::2], width=3, gain=0.5)
    assert y.dtype == x.dtype
    assert_accurate(y, exact(x).view(-1, 3).mean(1) * 1.5)
    assert exact(counts).tolist() == [1, 0] * 300


def test_an_extent_of_an_output_alone_is_given_by_name(cpu):
    repeat = Kernel("repeat", "y[block] = x[0];", inputs="T x[]", outputs="T y[m]", grid="m")
    assert pickle.loads(pickle.dumps(repeat))(torch.tensor(2.0), m=3).tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="needs the integer m"):
        repeat(torch.tensor(2.0))


def test_it_compiles_whole_and_once_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, counts: POOL(2 * x, counts, width=2) + 1, fullgraph=True, dynamic=True
    )
    for size, stance in ((7, "default"), (300, "fail_on_recompile")):
        x = torch.randn(2 * size, device=device)
        counts = torch.zeros(size, dtype=torch.int64, device=device)
        with torch.compiler.set_stance(stance):
            assert_accurate(compiled(x, counts), 2 * exact(x).view(-1, 2).sum(1) + 1)
        assert (counts == 1).all()


@pytest.mark.gpu
def test_in_a_cuda_graph(gpu):
    x, counts = torch.zeros(8, device=gpu), torch.zeros(4, dtype=torch.int64, device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = POOL(x, counts, width=2)
    x.fill_(3)
    graph.replay()
    assert (y.tolist(), counts.tolist()) == ([6] * 4, [1] * 4)


def test_mistakes_are_named(cpu):
    x, counts = torch.ones(4), torch.zeros(2, dtype=torch.int64)
    frozen = np.broadcast_to(np.zeros(2, np.int64), 2)
    for error, message, arrays, numbers in [
        (TypeError, "pool needs counts", [x], {}),
        (TypeError, "takes 2 arrays", [x, counts, x], {}),
        (ValueError, 'has no number "gian"', [x, counts], {"gian": 1.0}),
        (TypeError, "width must be an integer", [x, counts], {"width": 2.0}),
        (TypeError, "gain has type str", [x, counts], {"gain": "1"}),
        (TypeError, "counts is int32", [x, counts.int()], {}),
        (ValueError, r"is declared \[n\]", [x[None], counts], {}),
        (ValueError, "and n is 5", [x, counts], {"n": 5}),
        (ValueError, "counts is numpy's", [x, counts.numpy()], {}),
        (ValueError, "counts cannot be written", [x.numpy(), frozen], {}),
        (ValueError, "counts cannot be written", [x, counts.short()], {}),
        (NotImplementedError, "detach x", [x.clone().requires_grad_(), counts], {}),
    ]:
        with pytest.raises(error, match=message):
            POOL(*arrays, **{"width": 2} | numbers)
    assert counts.tolist() == [0, 0]
