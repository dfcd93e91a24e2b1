"""Importing, settings, errors, threads and forks."""

import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import structjit
from structjit._arrays import borrow_stream
from structjit._torch.tensors import TORCH
from support import assert_accurate, expected_recurrence, finish, run_code, start_python


def test_importing_starts_nothing():
    run_code("""
        import pathlib, sys, structjit
        assert not {"torch", "cupy"} & sys.modules.keys()
        loaded = pathlib.Path("/proc/self/maps").read_text()
        assert "libstructjit.so" in loaded
        assert not any(name in loaded for name in ("libcuda", "libnvrtc", "libstructjit_"))
    """)


def test_the_layers_are_imported_on_demand_and_register_the_operators():
    run_code("import structjit; structjit.nn; import torch; torch.ops.structjit.linear_recurrence")


def test_everything_public_is_documented():
    assert all(getattr(structjit, name).__doc__ for name in structjit.__all__)


def test_the_module_runs_the_tool():
    assert structjit.__version__ in finish(start_python("-m", "structjit", "info"))


def test_settings_start_from_the_environment():
    code = "import structjit; assert structjit.settings()['tune'] == 'full'"
    run_code(code, STRUCTJIT_TUNE="full")


def test_settings_change_only_what_is_named(tmp_path):
    expected = structjit.settings() | {"cache_dir": str(tmp_path), "tune": "off", "num_threads": 1}
    structjit.configure(cache_dir=tmp_path, tune="off", num_threads=1)
    assert structjit.settings() == expected


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"tuning": "off"}, TypeError, "tuning is not a setting; they are .*tune"),
        ({"tune": "fast"}, ValueError, "tune is 'fast', but must be one of off, quick, full"),
        ({"jit": "off"}, TypeError, "jit is 'off', which is not a valid bool"),
        ({"cache_max_bytes": -1}, TypeError, "cache_max_bytes is -1"),
        ({"num_threads": -1}, ValueError, "num_threads is -1, but must be 0 or more"),
    ],
)
def test_a_bad_setting_changes_nothing(bad, error, message):
    before = structjit.settings()
    with pytest.raises(error, match=message):
        structjit.configure(deterministic=True, **bad)
    assert structjit.settings() == before


def test_the_cache_is_counted_and_a_miss_is_an_error(arrays, tmp_path):
    x = arrays.random((4, 8))
    structjit.configure(cache_dir=tmp_path / "warm")
    before = structjit.stats()
    structjit.linear_recurrence(x, x)
    structjit.configure(jit=False)
    structjit.linear_recurrence(x, x)
    assert structjit.stats()["compiles"] == before["compiles"] + 1
    assert structjit.stats()["disk_hits"] == before["disk_hits"] + 1

    structjit.configure(cache_dir=tmp_path / "cold")
    with pytest.raises(structjit.Error, match=r"the JIT is off.*linear_recurrence") as raised:
        structjit.linear_recurrence(x, x)
    assert pickle.loads(pickle.dumps(raised.value)).args == raised.value.args


def test_the_library_is_silent_until_a_log_level_is_set(cpu):
    call = "structjit.linear_recurrence(numpy.ones(1), numpy.ones(1))"
    assert run_code(f"import numpy, structjit; {call}") == ""
    assert "takes" in run_code(f"import numpy, structjit; structjit.set_log_level('info'); {call}")


def test_scratch_that_is_an_address_is_released(cpu, monkeypatch):
    x, c = torch.rand(64, 4096), torch.rand(4096, requires_grad=True)
    expected = torch.autograd.grad(structjit.linear_recurrence(x, c).sum(), c)
    live, released = {}, []

    def scratch(gpu, count):
        memory = torch.full((count,), torch.nan)
        live[memory.data_ptr()] = memory
        return memory.data_ptr()

    monkeypatch.setitem(vars(TORCH), "scratch", scratch)
    monkeypatch.setitem(vars(TORCH), "release", lambda address: released.append(live.pop(address)))
    borrow_stream.cache_clear()
    (found,) = torch.autograd.grad(structjit.linear_recurrence(x, c).sum(), c)
    borrow_stream.cache_clear()
    assert found.equal(*expected)
    assert released
    assert not live


def test_a_lack_of_scratch_memory_is_an_error(device, monkeypatch):
    x = torch.rand(3, 8, device=device)
    # The gradient of a c that sequences share is summed in scratch memory.
    y = structjit.linear_recurrence(x, x[0].requires_grad_())
    allocate = TORCH.scratch
    monkeypatch.setitem(vars(TORCH), "scratch", lambda gpu, count: allocate(gpu, 1 << 50))
    borrow_stream.cache_clear()
    with pytest.raises(structjit.Error, match="bytes of scratch memory"):
        y.sum().backward()


def longest_stall(work):
    """The share of `work`'s time, on another thread, for which this one could not run."""
    thread = threading.Thread(target=work)
    ticks = [time.perf_counter()]
    thread.start()
    while thread.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    return np.diff([*ticks, time.perf_counter()]).max() / (time.perf_counter() - ticks[0])


def test_other_threads_run_during_a_compile_and_a_cpu_kernel(cpu, tmp_path):
    structjit.configure(cache_dir=tmp_path, tune="off", num_threads=1)
    small, large = np.ones((2, 2)), np.ones((1 << 12, 1 << 13))
    assert longest_stall(lambda: structjit.linear_recurrence(small, small)) < 0.5
    structjit.linear_recurrence(large, large)
    assert longest_stall(lambda: structjit.linear_recurrence(large, large)) < 0.5


def test_calls_from_many_threads(arrays):
    inputs = [arrays.random((2, 64 + 8 * seed), seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(structjit.linear_recurrence, inputs, inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_accurate(y, expected_recurrence(x, x)[0])


def test_forking_while_another_thread_tunes(cpu, tmp_path):
    code = """
        import os, threading, numpy as np, structjit
        x = np.ones((512, 1024), np.float32)
        thread = threading.Thread(target=structjit.linear_recurrence, args=(x, x))
        thread.start()
        while thread.is_alive():
            if os.fork() == 0:
                os._exit(int(structjit.linear_recurrence(x[0, :3], x[0, :3])[-1] != 3))
            assert os.wait()[1] == 0
        assert structjit.stats()["tunings"] == 1
    """
    run_code(code, STRUCTJIT_CACHE_DIR=str(tmp_path), STRUCTJIT_TUNE="quick")


@pytest.mark.parametrize("stage", ["compiling", "running"])
def test_exit_while_a_daemon_thread_is_inside_a_call(cpu, stage, tmp_path):
    code = f"""
        import threading, time, numpy as np, structjit
        x = np.ones((256, 4096), np.float32)
        if "{stage}" == "running":
            structjit.linear_recurrence(x, x)
        def work():
            while True:
                structjit.linear_recurrence(x, x)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """
    assert run_code(code, STRUCTJIT_CACHE_DIR=str(tmp_path)) == ""


def test_threads_that_openmp_has_bound_still_use_every_core(cpu):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one core")
    code = """
        import os, torch, structjit
        torch.ones(1 << 20).sum()
        before, x = set(os.listdir("/proc/self/task")), torch.empty(256, 4096).numpy()
        structjit.linear_recurrence(x, x)
        workers = set(os.listdir("/proc/self/task")) - before
        print(sorted(len(os.sched_getaffinity(int(worker))) for worker in workers))
    """
    settings = {"STRUCTJIT_TUNE": "off"}
    assert run_code(code, OMP_PROC_BIND="close", **settings) == run_code(code, **settings)


def test_flushing_subnormals_holds_for_the_callers_own_calls_only(cpu):
    code = """
        import numpy as np, torch, structjit
        x = np.full((256, 4096), 1e-40, np.float32)
        for flushes in (True, False, True):
            torch.set_flush_denormal(flushes)
            bits = structjit.linear_recurrence(x, x).view(np.int32)[:, 1:]
            assert ((bits == 0) == flushes).all()
    """
    run_code(code, STRUCTJIT_NUM_THREADS="2")


def test_a_missing_file_is_pythons_own_error(tmp_path):
    matrix = structjit.BlockSparse
    for read in (matrix.load, matrix.from_matrix_market, structjit.LearnedButterfly.load):
        with pytest.raises(FileNotFoundError, match="absent"):
            read(tmp_path / "absent")
