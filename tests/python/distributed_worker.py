"""One of two processes that share a batch: distributed_worker.py ddp|fsdp2 RANK FOLDER"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

import structjit

way, rank, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
layers, batch = torch.load(folder / "job", weights_only=False)
dist.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)

if way == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(layers)
else:
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(batch.device.type, (2,))
    for layer in layers:
        fully_shard(layer, mesh=mesh)
    model = fully_shard(layers, mesh=mesh)

model(batch.chunk(2)[rank]).square().mean().backward()
gradients = [p.grad if way == "ddp" else p.grad.full_tensor() for p in model.parameters()]
torch.save({"gradients": gradients, "stats": structjit.stats()}, folder / f"report{rank}")
dist.barrier()
dist.destroy_process_group()
