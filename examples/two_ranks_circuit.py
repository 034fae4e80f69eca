"""Trains one circuit's weights on several ranks, with `DistributedDataParallel`.

    torchrun --nproc-per-node 2 examples/two_ranks_circuit.py

A rank takes a GPU of its own where there are enough, and otherwise they all use the CPU and gloo.
"""

import os

import torch
import torch.distributed as distributed
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import qdp.torch

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
distributed.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
rank, world_size = distributed.get_rank(), distributed.get_world_size()

parts = train_test_split(*load_digits(return_X_y=True), random_state=0)
train_x, test_x, train_y, test_y = (torch.tensor(part, device=device) for part in parts)

circuit = qdp.Circuit(6, num_features=64, num_weights=24, start="amplitude")
for layer in circuit.weights.reshape(4, 6):
    for qubit, weight in enumerate(layer):
        circuit.ry(weight, qubit)
    circuit.cx(range(5), range(1, 6))

torch.manual_seed(rank)  # The wrapper gives every rank the first one's weights.
quantum = qdp.torch.QuantumLayer(circuit, qdp.readouts.Probabilities())
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(quantum, nn.LayerNorm(64), nn.Linear(64, 10)).to(device)
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(12):
    order = torch.randperm(len(train_x), generator=torch.Generator().manual_seed(epoch))
    for rows in order[: len(order) // world_size * world_size][rank::world_size].split(32):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(train_x[rows].float()), train_y[rows]).backward()
        optimiser.step()

everyones = [torch.empty_like(quantum.weight) for _ in range(world_size)]
distributed.all_gather(everyones, quantum.weight.detach())
assert all(torch.equal(own, quantum.weight) for own in everyones)
if rank == 0:
    print(f"test accuracy {(model.module(test_x.float()).argmax(1) == test_y).double().mean():.3f}")
distributed.destroy_process_group()
