"""Streams, allocators and graphs, which only a GPU has."""

import gc

import pytest
import torch

import structjit
from samples import SAMPLES
from structjit import linear_recurrence
from support import assert_accurate, expected_recurrence

pytestmark = pytest.mark.gpu

#: Long enough that work on another stream would overtake it.
DELAY_CYCLES = 500_000_000

#: Few and long, so that the blocks of a sequence talk through scratch memory.
LONG = (2, 1 << 18)


def counting(shape):
    return torch.arange(1.0, shape[-1] + 1).expand(shape)


def test_runs_on_the_current_stream_without_waiting(gpu):
    x = torch.zeros(4, 64, device=gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        # Loading a kernel may wait for the device, so the first round only warms up.
        for value in (0, 1):
            torch.cuda.synchronize()
            torch.cuda._sleep(DELAY_CYCLES)
            y = linear_recurrence(x.fill_(value), x)
        assert not torch.cuda.current_stream().query()
        assert y.cpu().equal(counting(x.shape))


def test_runs_on_cupys_current_stream_without_waiting(cupy):
    x = cupy.zeros((4, 64), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for value in (0, 1):
            cupy.cuda.Device().synchronize()
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(DELAY_CYCLES)
            x.fill(value)
            y = linear_recurrence(x, x)
        assert not stream.done
        assert_accurate(y, counting(x.shape))


def test_scratch_is_pytorchs_and_nothing_is_copied(gpu):
    x = torch.ones(LONG, device=gpu)
    linear_recurrence(x, x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = linear_recurrence(x, x)
    kept = torch.cuda.memory_allocated() - before
    assert y.nbytes <= kept < torch.cuda.max_memory_allocated() - before < kept + y.nbytes / 2
    assert_accurate(y, counting(LONG))


def test_scratch_is_cupys(cupy):
    x = cupy.ones(LONG, "float32")
    linear_recurrence(x, x)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = linear_recurrence(x, x)
    assert y.nbytes == pool.used_bytes() < pool.total_bytes()
    assert_accurate(y, counting(LONG))


@pytest.mark.parametrize("name", ["scan", "convolution"])
def test_a_cupy_graph_writes_to_no_memory_that_it_gave_back(cupy, name):
    x = cupy.full((1, 1, 1 << 22), 0.5, "float32")
    taps = x[0, :, : 1 << 20] / 1024
    call = {
        "scan": lambda: linear_recurrence(x[0, :, ::-1], x[0]),
        "convolution": lambda: structjit.fftconv(x, taps),
    }[name]
    expected = call()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream() as stream:
        stream.begin_capture()
        y = call()
        graph = stream.end_capture()
        bystanders = [
            cupy.full(1 << power, 7, "int8") for power in range(27, 6, -1) for _ in "abcd"
        ]
        for _ in range(2):
            graph.launch(stream)
        assert all((array == 7).all() for array in bystanders)
        assert_accurate(y, expected)


def test_memory_in_pytorchs_cache_counts_as_free_for_tuning(gpu, tmp_path):
    structjit.configure(cache_dir=tmp_path, tune="quick")
    x = torch.rand(4096, 8192, device=gpu)
    tunings = structjit.stats()["tunings"]
    torch.cuda.empty_cache()
    torch.empty(torch.cuda.mem_get_info()[0] - (300 << 20), dtype=torch.int8, device=gpu)
    try:
        linear_recurrence(x, x)
    finally:
        torch.cuda.empty_cache()
    assert structjit.stats()["tunings"] == tunings + 1


def test_tensors_on_two_devices_are_named(gpu):
    with pytest.raises(ValueError, match=r"c is on cpu, but the .* is on cuda:0"):
        linear_recurrence(torch.ones(4, device=gpu), torch.ones(4))


def test_a_first_call_is_captured_with_its_scratch(gpu, tmp_path):
    structjit.configure(cache_dir=tmp_path)
    x, c = torch.zeros(LONG, device=gpu), torch.ones(LONG, device=gpu)
    graph, before = torch.cuda.CUDAGraph(), structjit.stats()
    with torch.cuda.graph(graph):
        y = linear_recurrence(x, c)
    assert structjit.stats()["compiles"] > before["compiles"]
    assert structjit.stats()["tunings"] == before["tunings"]
    for value in (1, 2, 3):
        x.fill_(value)
        graph.replay()
        assert_accurate(linear_recurrence(c, c), counting(LONG))
        assert_accurate(y, value * counting(LONG))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("way", ["make_graphed_callables", "reduce-overhead"])
def test_training_in_cuda_graphs(gpu, name, way):
    sample = SAMPLES[name]
    torch.compiler.reset()
    # Collecting an earlier test's graph would spoil this one's capture.
    gc.collect()
    if way == "reduce-overhead":
        graphed = torch.compile(sample, fullgraph=True, mode=way)
    else:
        graphed = torch.cuda.make_graphed_callables(sample, tuple(sample.tensors(gpu)))

    def step(function, tensors):
        results = function(*tensors)
        grads = torch.autograd.grad(sum(result.square().sum() for result in results), tensors)
        return [tensor.detach().clone() for tensor in (*results, *grads)]

    for _ in range(4):
        tensors = sample.tensors(gpu)
        for result, expected in zip(step(graphed, tensors), step(sample, tensors), strict=True):
            assert_accurate(result, expected)


def test_a_tensor_on_another_gpu_than_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is no second GPU")
    x = torch.rand(4, 64, device="cuda:1")
    y = linear_recurrence(x, x)
    assert (y.device, torch.cuda.current_device()) == (x.device, 0)
    assert_accurate(y, expected_recurrence(x, x)[0])
