"""Data that is already on the engine's device."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import qdp
from benchmark.model import OURS, STANDARD, Case, Contender, Setup, Target, Workload
from benchmark.peers import bound, mahout, pytorch, simulators
from benchmark.verify import checker
from qdp import _methods
from qdp.encodings import IQPEmbedding, ZZFeatureMap
from testing.oracle import TOLERANCE
from testing.samples import NAMED

#: Amplitudes that PennyLane is timed on, and rows that Qiskit is.
PENNYLANE_AMPLITUDES, QISKIT_ROWS = {"cuda": 1 << 20, "cpu": 1 << 18}, 8
TENSOR_CORE_BOUND = {torch.float32: 5e-6, torch.float64: 1e-11}


def random_rows(method: Any, qubits: int, count: int, real: torch.dtype, device: str) -> Tensor:
    torch.manual_seed(0)
    if method == "basis":
        return torch.randint(1 << qubits, (count, 1), device=device)
    return torch.rand(count, _methods.widths(method, qubits)[1], dtype=real, device=device) * 6 - 3


def workload(
    setup: Setup,
    method: Any,
    qubits: int,
    count: int,
    real: torch.dtype,
    validate: bool,
    tensor_cores: bool = False,
    is_small: bool = False,
) -> Workload:
    rows, precision = random_rows(method, qubits, count, real, setup.device), str(real).removeprefix("torch.")
    states = torch.empty(count, 1 << qubits, dtype=real.to_complex(), device=setup.device)
    parts = torch.view_as_real(states)

    def ours(call: str) -> Contender:
        encode = getattr(qdp.QdpEngine(backend=setup.device, precision=precision), call)
        return Contender(lambda: encode(rows, qubits, method, validate=validate).to_torch())

    def expert(compiled: bool) -> Contender:
        return Contender(functools.partial(pytorch.encoder(method, qubits, parts, compiled), rows))

    def with_mahout() -> Contender:
        return Contender(bound(mahout.encoder(method, qubits, precision, setup.device), rows))

    def on_some(encode: Callable[[Tensor], Tensor], most: int) -> Contender:
        some = rows[:most]
        return Contender(bound(encode, some), len(some) / count, smallest=bound(encode, rows[:1]))

    def with_pennylane() -> Contender:
        return on_some(
            simulators.pennylane(method, qubits), max(PENNYLANE_AMPLITUDES[setup.device] >> qubits, 4)
        )

    def with_qiskit() -> Contender:
        encode = simulators.qiskit(method, qubits)
        return on_some(lambda some: encode(some.double().cpu().numpy()).to(setup.device), QISKIT_ROWS)

    contenders = {
        OURS: lambda: ours("encode_batch_tc" if tensor_cores else "encode"),
        **({STANDARD: lambda: ours("encode")} if tensor_cores else {}),
        "pytorch": lambda: expert(False),
        "compiled": lambda: expert(True),
        "mahout": with_mahout,
        "pennylane": with_pennylane,
        "qiskit": with_qiskit,
    }
    error = checker(method, rows, qubits, setup.device, states.dtype)
    tolerance = TENSOR_CORE_BOUND[real] if tensor_cores else TOLERANCE[states.dtype]
    if method != "amplitude" or is_small:  # A small call is bound by no memory.
        return Workload(contenders, error, tolerance, lambda: parts.fill_(1))
    # Amplitude encoding also reads half as much as it writes.
    source = torch.ones_like(parts)
    return Workload(contenders, error, tolerance, lambda: parts.copy_(source), 0.75)


def state_bytes(setup: Setup) -> int:
    """1 GiB on a GPU, and 128 MiB on a CPU."""
    return 1 << (21 if setup.quick else 30 if setup.device == "cuda" else 27)


def title(method: Any) -> str:
    """An object is told by its first argument."""
    return method if isinstance(method, str) else str(method).split(",")[0].rstrip(")") + ")"


def _case(
    setup: Setup, method: Any, qubits: int, target: Target | None, real: torch.dtype = torch.float32
) -> Case:
    count = state_bytes(setup) // (2 * real.itemsize) >> qubits
    return Case(
        f"{title(method)}, {qubits} qubits",
        lambda: workload(setup, method, qubits, count, real, True),
        target,
    )


def _sizes(setup: Setup, *qubits: int) -> list[int]:
    return [8] if setup.quick else [n for n in qubits if setup.device == "cuda" or n <= 20]


def _gpu_must(method: str, qubits: int) -> float:
    if method == "iqp":
        return 2.5 if qubits <= 14 else 4.2 if qubits <= 20 else 6
    if method == "amplitude":
        return 1.4 if qubits == 4 else 1.25 if qubits <= 16 else 1.3
    return 1.8 if qubits == 4 else 1.2 if method == "basis" else 1.25


def single(setup: Setup) -> Iterator[Case]:
    for method in NAMED:
        for qubits in _sizes(setup, 4, 10, 14, 16, 20, 24):
            on_cpu = Target("floor", 4 if qubits == 4 else 3.5) if qubits == 4 or method == "iqp" else None
            on_gpu = Target("floor", _gpu_must(method, qubits))
            yield _case(setup, method, qubits, on_gpu if setup.device == "cuda" else on_cpu)


def double(setup: Setup) -> Iterator[Case]:
    for method in NAMED:
        for qubits in _sizes(setup, 10, 16, 20):
            target = Target("floor", 5 if method == "iqp" else _gpu_must(method, qubits))
            yield _case(setup, method, qubits, target if setup.device == "cuda" else None, torch.float64)


def feature_maps(setup: Setup) -> Iterator[Case]:
    for kind, keyword in ((IQPEmbedding, "n_repeats"), (ZZFeatureMap, "reps")):
        for repeats in (1, 2):
            for qubits in _sizes(setup, 10, 14, 16, 20, 24):
                target = Target("floor", 1.8 + (repeats - 1) * _gpu_must("iqp", qubits))
                options: dict[str, Any] = {keyword: repeats}
                yield _case(setup, kind(**options), qubits, target if setup.device == "cuda" else None)


def small_batches(setup: Setup) -> Iterator[Case]:
    """These are bound by the cost of a call. No peer checks basis indices, so there we do not either."""
    for method in NAMED:
        for qubits, count in (
            [(8, 32)] if setup.quick else [(4, 32), (8, 32), (10, 64), (14, 64), (16, 64), (18, 64)]
        ):
            prepare = functools.partial(
                workload,
                setup,
                method,
                qubits,
                count,
                torch.float32,
                method != "basis",
                is_small=qubits <= 10,
            )
            is_timed = setup.device == "cuda" and qubits == 10
            yield Case(
                f"{method}, {qubits} qubits, {count} rows",
                prepare,
                Target("floor", 2) if is_timed else Target("peer", 1),
            )


def tensor_cores(setup: Setup) -> Iterator[Case]:
    """iqp through `encode_batch_tc`, beside the standard path."""
    for real in (torch.float32, torch.float64) if setup.device == "cuda" else ():
        for qubits in [10] if setup.quick else [8, 10, 12, 16, 20, 24]:
            filling = state_bytes(setup) // (2 * real.itemsize) >> qubits
            for count in dict.fromkeys([128, filling]):
                prepare = functools.partial(workload, setup, "iqp", qubits, count, real, True, True)
                name = f"{str(real.to_complex()).removeprefix('torch.')}, {qubits} qubits, {count} rows"
                yield Case(name, prepare, Target("peer", 1) if qubits >= 10 else None)
