"""A program that runs every sample, forward and backward: every_sample.py DEVICE OUTPUT"""

import sys

import torch

import structjit
from samples import SAMPLES

device, output = sys.argv[1:]
torch.manual_seed(0)
results = {}
for name, sample in SAMPLES.items():
    tensors = sample.tensors(device)
    values = sample(*tensors)
    gradients = torch.autograd.grad(values, tensors, [torch.randn_like(v) for v in values])
    results[name] = [*values, *gradients]

torch.save({"results": results, "stats": structjit.stats()}, output)
