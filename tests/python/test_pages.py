"""A paged KV cache."""

import math

import numpy as np
import pytest
import torch

import structjit
from support import exact

FP8 = torch.float8_e4m3fn


def test_appending_writes_each_slot_and_no_other(arrays):
    cache = arrays.random((3, 2, 2, 4, 8))
    # FlashInfer's [pages, 2, heads, page size, d].
    k_pages, v_pages = (cache[:, half].swapaxes(1, 2) for half in range(2))
    k, v = arrays.random((3, 2, 8), seed=1), arrays.random((3, 2, 8), seed=2)
    expected = exact(cache)
    for token, page, row in ((0, 2, 3), (2, 0, 1)):
        expected[page, :, :, row] = torch.stack([exact(k)[token], exact(v)[token]])
    assert structjit.append_to_pages(k_pages, v_pages, k, v, arrays.make([11, -1, 1])) is None
    assert exact(cache).equal(expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_fp8_pages_round_as_pytorch_does_and_saturate(device, compiled):
    k, v = torch.randn(2, 8, 2, 16, device=device).bfloat16()
    k[0, 0, :3] = torch.tensor([math.inf, -1e4, math.nan])
    cache = torch.zeros(2, 2, 4, 2, 16, device=device).to(FP8)

    def append(cache, slots):
        structjit.append_to_pages(cache[0], cache[1], k, v, slots, k_scale=2**-8, v_scale=4.0)

    run = torch.compile(append, fullgraph=True) if compiled else append
    run(cache, torch.arange(8, device=device))
    expected = torch.stack([k.float() * 2**8, v.float() / 4]).clamp(-448, 448).to(FP8)
    torch.testing.assert_close(
        cache.float().flatten(1, 2), expected.float(), rtol=0, atol=0, equal_nan=True
    )


def test_autocast_gives_the_data_the_type_of_the_pages(device):
    pages, k = torch.zeros(1, 1, 1, 8, device=device).half(), torch.randn(1, 1, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        structjit.append_to_pages(pages, None, k, None, torch.tensor([0], device=device))
    assert pages[0].equal(k.half())


def test_a_write_is_never_lost_or_half_done(cpu):
    k, slots = np.ones((2, 1, 8), np.float32), np.array([0, 1])
    record = np.zeros((1, 2, 1, 8), [("k", np.float32), ("flag", np.int8)])
    for pages in (record["k"], np.zeros((1, 2, 1, 8), ">f4")):
        with pytest.raises(ValueError, match=r"k_pages .* cannot be used in place"):
            structjit.append_to_pages(pages, None, k, None, slots)
    pages = np.zeros((1, 2, 1, 8), np.float32)
    with pytest.raises(ValueError, match=r"slots\[1\] is 2147483647"):
        structjit.append_to_pages(pages, None, k, None, slots << 32)
    pages.flags.writeable = False
    with pytest.raises(ValueError, match="k_pages is read-only"):
        structjit.append_to_pages(pages, None, k, None, slots)
    assert not pages.any()


def test_only_pages_may_be_fp8(cpu):
    pages, k, slots = torch.zeros(1, 1, 1, 8), torch.zeros(1, 1, 8), torch.tensor([0])
    for call, name in (
        (lambda: structjit.append_to_pages(pages.to(FP8), None, k.to(FP8), None, slots), "k"),
        (lambda: structjit.hadamard_transform(k.to(FP8)), "x"),
        (
            lambda: structjit.append_to_pages(pages.to(torch.float8_e5m2), None, k, None, slots),
            "k_pages",
        ),
    ):
        with pytest.raises(TypeError, match=f"{name} holds torch.float8"):
            call()
