"""Every qubit count, and awkward inputs, against the floor. It shows cliffs between the suites' cases."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import qdp
from benchmark.model import Setup
from benchmark.suites.resident import random_rows, state_bytes
from qdp.encodings import ZZFeatureMap

#: The encoding, the input's dtype, and the share of a row that is given.
COLUMNS: dict[str, tuple[Any, torch.dtype, float]] = {
    "amplitude": ("amplitude", torch.float32, 1),
    "odd width": ("amplitude", torch.float32, 783 / 1024),
    "784 of 1024": ("amplitude", torch.float32, 784 / 1024),
    "the same, uint8": ("amplitude", torch.uint8, 784 / 1024),
    "float64": ("amplitude", torch.float64, 1),
    "angle": ("angle", torch.float32, 1),
    "angle, float64": ("angle", torch.float64, 1),
    "basis": ("basis", torch.int64, 1),
    "iqp": ("iqp", torch.float32, 1),
    "ZZ, 1 repeat": (ZZFeatureMap(reps=1), torch.float32, 1),
}
REPEATS = 7


def _seconds(call: Callable[[], object], setup: Setup) -> float:
    times = []
    for _ in range(REPEATS):
        setup.synchronize()
        start = time.perf_counter()
        call()
        setup.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _cell(
    setup: Setup,
    engine: qdp.QdpEngine,
    qubits: int,
    count: int,
    method: Any,
    dtype: torch.dtype,
    share: float,
) -> str:
    rows = random_rows(method, qubits, count, torch.float32, setup.device)
    rows = rows[:, : max(round(rows.shape[1] * share), 1)]
    rows = (rows * 20 + 99 if dtype == torch.uint8 else rows + (rows == 0)).to(dtype).contiguous()
    parts = torch.view_as_real(engine.encode(rows, qubits, method).to_torch())
    right = bool(
        (torch.linalg.vector_norm(parts[[0, -1]], dim=(1, 2), dtype=torch.float64) - 1).abs().max() < 2e-6
    )
    # Reading a byte takes about as long as writing one.
    floor = _seconds(lambda: parts.fill_(1), setup) * (1 + rows.nbytes / parts.nbytes)
    return (
        f"{_seconds(lambda: engine.encode(rows, qubits, method).to_torch(), setup) / floor:.2f}"
        + " wrong" * (not right)
    )


def table(setup: Setup) -> list[str]:
    """Each cell is a multiple of the time to fill as many bytes as the call reads and writes."""
    engine, most = qdp.QdpEngine(backend=setup.device), (state_bytes(setup) // 8).bit_length()
    sizes = [
        (qubits, max(1 << most - 1 >> qubits, 1)) for qubits in ([8] if setup.quick else range(1, most + 1))
    ]
    lines = ["### sweep", "", f"| Qubits | Rows | {' | '.join(COLUMNS)} |", "|--:" * (len(COLUMNS) + 2) + "|"]
    for qubits, count in sizes + [(qubits, 1) for qubits in range(4, most - 1, 4) if not setup.quick]:
        cells = (_cell(setup, engine, qubits, count, *column) for column in COLUMNS.values())
        lines.append(f"| {qubits} | {count} | {' | '.join(cells)} |")
    return lines
