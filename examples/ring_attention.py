"""Causal attention over a sequence that is spread over processes: torchrun --nproc-per-node 2 FILE

Keys and values travel round a ring, so no process holds more than two shares of them, in either
pass (Liu, Zaharia and Abbeel, "Ring Attention with Blockwise Transformers").
"""

import argparse
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from structjit import attention, merge_attention


def share_of(whole: Tensor) -> Tensor:
    """Of 2 R chunks, rank r takes r and 2 R - 1 - r. This zigzag gives all the same causal work."""
    count = 2 * dist.get_world_size()
    if whole.shape[2] % count:
        raise ValueError(f"the length is {whole.shape[2]}, but must be a multiple of {count}")
    chunks = whole.tensor_split(count, 2)
    return torch.cat([chunks[dist.get_rank()], chunks[-1 - dist.get_rank()]], 2)


def pass_on(tensor: Tensor) -> Callable[[], Tensor]:
    """Starts to send it to the next rank. Calling the result waits for the previous rank's."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if ranks == 1:
        return lambda: tensor
    received = torch.empty_like(tensor)
    transfers = dist.batch_isend_irecv(
        [
            dist.P2POp(dist.isend, tensor, (rank + 1) % ranks),
            dist.P2POp(dist.irecv, received, (rank - 1) % ranks),
        ]
    )

    def wait() -> Tensor:
        for transfer in transfers:
            transfer.wait()
        return received

    return wait


def round_the_ring(kv: Tensor) -> Iterator[tuple[Tensor, slice, slice, bool]]:
    """Each rank's keys and values, which queries see which of them, and whether only causally."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    half = kv.shape[-2] // 2
    for step in range(ranks):
        # The next share travels while this one is in use.
        following = pass_on(kv) if step + 1 < ranks else None
        source = (rank - step) % ranks
        queries = slice(half if source > rank else 0, None)
        keys = slice(half if source < rank else None)
        yield kv, queries, keys, source == rank
        if following is not None:
            kv = following()


class RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, own_kv: Tensor) -> Tensor:
        out = torch.zeros_like(q, dtype=torch.float32)
        lse = out.new_full(q.shape[:3], -torch.inf)
        for kv, rows, keys, causal in round_the_ring(own_kv):
            k, v = kv[..., keys, :]
            part, part_lse = attention(q[:, :, rows], k, v, causal=causal, return_lse=True)
            out[:, :, rows], lse[:, :, rows] = merge_attention(
                [out[:, :, rows], part], [lse[:, :, rows], part_lse]
            )
        ctx.save_for_backward(q, own_kv, out, lse)
        return out.to(q.dtype, copy=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        q, own_kv, out, lse = ctx.saved_tensors
        grad_q, grad_kv = (torch.zeros_like(t, dtype=torch.float32) for t in (q, own_kv))
        for kv, rows, keys, causal in round_the_ring(own_kv):
            # A part is computed again, since keeping it would keep every rank's keys.
            with torch.enable_grad():
                inputs = [t.detach().requires_grad_() for t in (q[:, :, rows], kv[..., keys, :])]
                part, part_lse = attention(inputs[0], *inputs[1], causal=causal, return_lse=True)
            # The gradients of the merge, from its result.
            grad_part = (part_lse - lse[:, :, rows]).exp()[..., None] * grad[:, :, rows]
            grad_lse = (grad_part * (part - out[:, :, rows])).sum(-1)
            of_q, of_kv = torch.autograd.grad((part, part_lse), inputs, (grad_part, grad_lse))
            grad_q[:, :, rows] += of_q
            grad_kv[..., keys, :] += of_kv
            # It follows its keys, and the last step brings it home.
            grad_kv = pass_on(grad_kv)()
        return grad_q, grad_kv


def ring_attention(q: Tensor, k: Tensor, v: Tensor) -> Any:
    """Takes this rank's `share_of` tensors of [batch, heads, length, d], and gives the result's."""
    return RingAttention.apply(q, torch.stack([k, v]).contiguous())  # type: ignore[no-untyped-call]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=2048, help="tokens in the whole sequence")
    length = parser.parse_args().length
    if "RANK" not in os.environ:
        parser.error("start it with torchrun")
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")

    # Only to check the result, every rank also computes the whole.
    torch.manual_seed(0)
    *whole, grad = torch.randn(4, 1, 4, length, 64, device="cuda" if has_gpus else "cpu")
    shares = [share_of(tensor).requires_grad_() for tensor in whole]
    out = ring_attention(*shares)
    expected = attention(*(tensor.requires_grad_() for tensor in whole), causal=True)
    pairs = zip(
        (out, *torch.autograd.grad(out, shares, share_of(grad))),
        map(share_of, (expected, *torch.autograd.grad(expected, whole, grad))),
        strict=True,
    )
    error = max(float((own - one).detach().norm() / one.detach().norm()) for own, one in pairs)
    print(f"Rank {dist.get_rank()} differs from one process by {error:.1e}, gradients included.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
