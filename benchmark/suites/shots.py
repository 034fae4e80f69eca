"""Shots on the layered circuit. The floor is the time of its exact probabilities."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import circuits as peers
from benchmark.suites.circuits import Size
from qdp.readouts import BlochVectors, Expectations, Probabilities, Samples
from testing.circuits import distance, inputs, layered_spec

SHOTS = 1000
#: Each with how many times the floor it may take.
READOUTS = {Probabilities(): 3, Samples(): 3, Expectations(): 3, BlochVectors(): 8}


def _drawn(setup: Setup, size: Size, readout: Any, shots: int) -> Workload:
    """An error is in standard deviations of a fair coin's mean. Samples are checked by their first qubit."""
    spec = layered_spec(size.qubits, size.layers)
    circuit, (x, weights) = (
        spec.circuit(),
        (torch.tensor(each, device=setup.device) for each in inputs(spec, size.rows, size.real)),
    )

    def call(own: Any, count: int | None = None) -> Any:
        return qdp.torch.measure(x, None, circuit, readout=own, weights=weights, shots=count, validate=False)

    def error(result: Any) -> float:
        is_listed = readout == Samples()
        found = 1 - 2 * (result >> size.qubits - 1).float().mean(1, True) if is_listed else result
        return float(distance(found, call(Expectations("Z0") if is_listed else readout)) * shots**0.5)

    return Workload(
        {OURS: lambda: Contender(lambda: call(readout, shots))}, error, 6, lambda: call(Probabilities())
    )


def _on_a_device(setup: Setup, size: Size) -> Workload:
    import pennylane as qml

    spec = layered_spec(size.qubits, size.layers)
    x, weights = inputs(spec, size.rows)
    exact = torch.tensor(qdp.QdpEngine().measure(x, None, spec.circuit(), weights=weights))

    def on(name: str) -> Contender:
        node = qml.set_shots(peers.qnode(name, size.qubits, False), SHOTS)
        return Contender(lambda: np.transpose(node(x, weights.reshape(size.layers, -1, 3))))

    # A peer counts as wrong from 0.02 on, which is six standard deviations here.
    contenders: dict[str, Callable[[], Contender]] = {
        OURS: functools.partial(on, "qdp.qubit"),
        "pennylane": functools.partial(on, "default.qubit"),
    }
    return Workload(contenders, lambda result: distance(result, exact) * SHOTS**0.5 / 300, 0.02)


def cases(setup: Setup) -> Iterator[Case]:
    size = Size(3, 4, layers=1) if setup.quick else Size(12, 4096 if setup.device == "cuda" else 256)
    for readout, most in READOUTS.items():
        yield Case(
            f"{type(readout).__name__}, {size}",
            functools.partial(_drawn, setup, size, readout, SHOTS),
            Target("floor", most) if setup.device == "cuda" else None,
        )
    if not setup.quick:
        yield Case(f"a billion shots, {size}", functools.partial(_drawn, setup, size, Expectations(), 10**9))
        yield Case(
            f"Expectations, {Size(4, 32)}",
            functools.partial(_drawn, setup, Size(4, 32), Expectations(), SHOTS),
        )
    size = size._replace(rows=min(size.rows, 256))
    yield Case(f"qdp.qubit, {size}", functools.partial(_on_a_device, setup, size), Target("peer", 10))
