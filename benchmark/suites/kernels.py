"""Gram matrices."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import simulators
from qdp.encodings import IQPEmbedding, ZZFeatureMap
from testing import oracle
from testing.samples import rows_for

#: An entry is a sum over a whole state in float32.
TOLERANCE = 1e-4


def _workload(device: str, method: Any, qubits: int, count: int, with_peer: bool = True) -> Workload:
    rows = rows_for(method, qubits, count)
    chosen = np.linspace(0, count - 1, 16 if with_peer else 3).astype(int)
    states = oracle.states(method, rows[chosen], qubits, device)
    exact = ((states @ states.mH).abs() ** 2).cpu()
    engine = qdp.QdpEngine(backend=device)

    def product_alone() -> Contender:
        ready = engine.encode(rows, qubits, method).to_torch()
        return Contender(lambda: ready @ ready.mH)

    def with_qiskit() -> Contender:
        from qiskit.circuit.library import zz_feature_map
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel

        return Contender(
            functools.partial(FidelityStatevectorKernel(feature_map=zz_feature_map(qubits)).evaluate, rows)
        )

    def with_pennylane() -> Contender:
        encode = simulators.pennylane(method, qubits)
        return Contender(lambda: np.abs((made := encode(rows).numpy()) @ made.conj().T) ** 2)

    def error(matrix: Any) -> float:
        entries = torch.as_tensor(matrix)[chosen][:, chosen].cpu()
        return float(
            ((entries.abs() ** 2 if entries.is_complex() else entries) - exact).abs().max().nan_to_num(1)
        )

    contenders: dict[str, Callable[[], Contender]] = {
        OURS: lambda: Contender(lambda: qdp.fidelity_kernel(rows, None, method, engine=engine))
    }
    if with_peer and device == "cuda":
        contenders["pytorch"] = product_alone
    elif with_peer:
        contenders |= (
            {"qiskit": with_qiskit} if isinstance(method, ZZFeatureMap) else {"pennylane": with_pennylane}
        )
    return Workload(contenders, error, TOLERANCE)


def gram_matrices(setup: Setup) -> Iterator[Case]:
    """On a GPU, the peer is the full matrix product alone, of states that are ready."""
    cases = [
        ("cpu", ZZFeatureMap(), 8, 500, 150),
        ("cpu", IQPEmbedding(2), 8, 500, 10),
        ("cuda", ZZFeatureMap(), 16, 8192, 1),
    ]
    for device, method, qubits, count, must in cases[: 3 if setup.device == "cuda" else 2]:
        qubits, count = (4, 32) if setup.quick else (qubits, count)
        prepare = functools.partial(_workload, device, method, qubits, count)
        yield Case(
            f"{type(method).__name__}, {qubits} qubits, {count} rows, {device}", prepare, Target("peer", must)
        )
    if setup.device == "cuda" and not setup.quick:
        count = 2 * torch.cuda.get_device_properties().total_memory // (8 << 24) + 1
        prepare = functools.partial(_workload, "cuda", ZZFeatureMap(), 24, count, False)
        yield Case(f"ZZFeatureMap, 24 qubits, {count} rows (twice the GPU's memory), cuda", prepare)
