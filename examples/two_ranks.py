"""Trains one model on several ranks, each of which encodes its own share of the rows.

    torchrun --nproc-per-node 2 examples/two_ranks.py

A rank takes a GPU of its own where there are enough, and otherwise they all use the CPU and gloo.
"""

import os

import torch
import torch.distributed as distributed
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import qdp

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
backend, local_rank = "cuda" if on_gpus else "cpu", int(os.environ["LOCAL_RANK"])
device = torch.device("cuda", local_rank) if on_gpus else torch.device("cpu")
distributed.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
rank, world_size = distributed.get_rank(), distributed.get_world_size()

train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)
loader = qdp.QuantumDataLoader(local_rank, batch_size=32).backend(backend).source(train_x, labels=train_y)
loader.shuffle().seed(0).shard(rank, world_size)

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 10, device=device))
optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
for epoch in range(8):
    loader.set_epoch(epoch)
    for states, labels in loader.as_torch_dataset():
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(states.real), labels).backward()
        optimiser.step()

if rank == 0:
    states = qdp.QdpEngine(local_rank, backend=backend).encode(test_x).to_torch()
    accuracy = (model.module(states.real).argmax(1).cpu() == torch.tensor(test_y)).double().mean()
    print(f"test accuracy {accuracy:.3f}")
distributed.destroy_process_group()
