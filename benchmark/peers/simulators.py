"""PennyLane's `default.qubit` and Qiskit's `Statevector`, which run the encodings as circuits."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp import encodings

#: Above this, a single row takes seconds.
MAX_QUBITS = 16


def _check_size(qubits: int) -> None:
    if qubits > MAX_QUBITS:
        raise TimeoutError(f"not run above {MAX_QUBITS} qubits")


def pennylane(method: Any, qubits: int) -> Callable[[Any], Tensor]:
    """Takes a batch, as an array or as a tensor on any device."""
    import pennylane as qml

    _check_size(qubits)
    wires, pairs = list(reversed(range(qubits))), list(itertools.combinations(range(qubits), 2))

    def named(x: Any) -> None:
        for k in range(qubits):
            qml.Hadamard(wires[k])
            qml.PhaseShift(x[:, k], wires[k])
        for column, (i, j) in enumerate(pairs if method == "iqp" else [], qubits):
            qml.ControlledPhaseShift(x[:, column], [wires[i], wires[j]])
        for wire in wires if method != "phase" else []:
            qml.Hadamard(wire)

    def circuit(x: Any) -> Any:
        if method == "amplitude":
            qml.AmplitudeEmbedding(
                x, range(qubits), pad_with=0 if x.shape[1] < 1 << qubits else None, normalize=True
            )
        elif method == "angle":
            qml.AngleEmbedding(2 * x, wires, "Y")
        elif method == "basis":
            for k in range(qubits):
                qml.RY(np.pi * (x[:, 0] >> k & 1), wires[k])
        elif isinstance(method, encodings.IQPEmbedding):
            qml.IQPEmbedding(x, range(qubits), method.n_repeats)
        elif isinstance(method, str):
            named(x)
        else:
            raise NotImplementedError("PennyLane has no such template")
        return qml.state()

    node = qml.QNode(circuit, qml.device("default.qubit", wires=qubits))

    def encode(x: Any) -> Tensor:
        with torch.device(x.device if isinstance(x, Tensor) else "cpu"):  # It makes tensors of its own.
            return torch.as_tensor(node(x)).reshape(len(x), -1)

    return encode


def qiskit(method: Any, qubits: int) -> Callable[[Any], Tensor]:
    """Takes a batch on the host, and goes row by row."""
    from qiskit.circuit import ParameterVector, QuantumCircuit, library
    from qiskit.quantum_info import Statevector

    _check_size(qubits)
    pairs = list(itertools.combinations(range(qubits), 2)) if method == "iqp" else []
    circuit, angles = QuantumCircuit(qubits), ParameterVector("x", qubits + len(pairs))
    if isinstance(method, encodings.ZZFeatureMap):
        circuit = library.zz_feature_map(qubits, **dataclasses.asdict(method))
    elif not isinstance(method, str):
        raise NotImplementedError("Qiskit has no such feature map")
    elif method == "angle":
        for k in range(qubits):
            circuit.ry(2 * angles[k], k)
    else:
        for k in range(qubits):
            circuit.h(k)
            circuit.p(angles[k], k)
        for angle, pair in zip(angles[qubits:], pairs, strict=True):
            circuit.cp(angle, *pair)
        if method != "phase":
            circuit.h(range(qubits))

    def state(row: Any) -> Any:
        if method == "amplitude":
            return Statevector(np.pad(row / np.linalg.norm(row), (0, (1 << qubits) - len(row))))
        if method == "basis":
            return Statevector.from_int(int(row[0]), 1 << qubits)
        return Statevector(circuit.assign_parameters(row))

    return lambda x: torch.from_numpy(np.stack([state(row).data for row in x]))
