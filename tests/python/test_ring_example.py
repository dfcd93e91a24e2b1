"""Ring attention in two processes gives what attention's definition gives in one."""

import textwrap

import torch

from attention_reference import plain_attention, random_inputs
from support import assert_accurate, exact, finish, start_python

WORKER = """
    import sys, pathlib, torch, torch.distributed as dist
    from ring_attention import ring_attention, share_of
    rank, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
    meeting = (folder / "meeting").as_uri()
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    *shares, grad = (share_of(t).requires_grad_() for t in torch.load(folder / "inputs"))
    out = ring_attention(*shares)
    torch.save([out, *torch.autograd.grad(out, shares, grad)], folder / f"rank{rank}")
    dist.destroy_process_group()
"""


def test_two_processes_give_the_result_and_the_gradients_of_one(cpu, tmp_path):
    inputs = random_inputs(cpu, queries=76, keys=76)
    grad = torch.randn_like(inputs[0])
    torch.save([*inputs, grad], tmp_path / "inputs")
    code = textwrap.dedent(WORKER)
    ranks = [start_python("-c", code, rank, tmp_path, GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    try:
        for process in ranks:
            finish(process)
    finally:
        ranks[1].kill()

    wide = [exact(tensor).requires_grad_() for tensor in inputs]
    out, _ = plain_attention(*wide, causal=True)
    expected = out, *torch.autograd.grad(out, wide, exact(grad))
    shares = (torch.load(tmp_path / f"rank{rank}") for rank in range(2))
    for outer, inner, whole in zip(*shares, expected, strict=True):
        assert_accurate(torch.cat([outer[:, :, :19], inner, outer[:, :, 19:]], 2), whole)
