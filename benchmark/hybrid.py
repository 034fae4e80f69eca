"""What a user of `QuantumLayer` waits for: a first step, and the example's epochs beside PennyLane's."""

import copy
import runpy
import time
from pathlib import Path
from typing import Any

import torch

import qdp.torch
from benchmark.model import Setup
from testing.circuits import inputs, layered_spec

EXAMPLE = Path(__file__).parents[1] / "examples" / "hybrid_classifier.py"


def _seconds(setup: Setup, call: Any) -> tuple[float, Any]:
    setup.synchronize()
    start = time.perf_counter()
    result = call()
    setup.synchronize()
    return time.perf_counter() - start, result


def _first_step(setup: Setup, qubits: int) -> float:
    """From a circuit that has never run, to its gradients."""
    spec = layered_spec(qubits)
    circuit, x = spec.circuit(), torch.tensor(inputs(spec, 32, "float32")[0], device=setup.device)
    return _seconds(
        setup, lambda: qdp.torch.QuantumLayer(circuit).to(setup.device)(x).square().sum().backward()
    )[0]


def table(setup: Setup) -> list[str]:
    import pennylane as qml

    torch.ones(
        1, device=setup.device, requires_grad=True
    ).square().sum().backward()  # It starts CUDA and autograd.
    lines = ["### hybrid", "", "| First step of 32 rows | ms |", "|---|--:|"]
    lines += [
        f"| {qubits} qubits | {1e3 * _first_step(setup, qubits):.3g} |"
        for qubits in (4, 8, 12, 16)[: 1 if setup.quick else 4]
    ]

    example = runpy.run_path(str(EXAMPLE))
    ours, qubits = example["make_model"]().to(setup.device), example["QUBITS"]

    @qml.qnode(qml.device("default.qubit", wires=qubits), interface="torch")  # type: ignore[untyped-decorator]
    def node(inputs: Any, weights: Any) -> Any:
        example["circuit"](inputs, weights)
        return qml.probs(range(qubits))

    theirs = copy.deepcopy(ours)
    start = ours[0].weight.detach().reshape(example["SHAPE"]).clone()
    theirs[0] = qml.qnn.TorchLayer(node, {"weights": example["SHAPE"]}, {"weights": start})
    x, _, y, _ = (each[: 64 if setup.quick else None].to(setup.device) for each in example["digits"]())
    lines += [
        "",
        "| Epoch of the example | qdp, ms | PennyLane, ms | qdp's loss | PennyLane's loss |",
        "|---|--:|--:|--:|--:|",
    ]
    torch.optim.Adam(ours.parameters())  # The first optimiser of a process imports much of PyTorch.
    trainers = [example["epochs"](model, x, y) for model in (ours, theirs)]
    for epoch in range(1, 2 if setup.quick else 4):
        own, own_loss = _seconds(setup, trainers[0].__next__)
        with torch.device(setup.device):  # PennyLane makes tensors of its own.
            other, other_loss = _seconds(setup, trainers[1].__next__)
        lines.append(f"| {epoch} | {1e3 * own:.0f} | {1e3 * other:.0f} | {own_loss:.5f} | {other_loss:.5f} |")
    return lines
