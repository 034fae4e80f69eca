"""The loader over an epoch, and a forward and backward pass."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.dlpack import from_dlpack

import qdp
import qdp.torch
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import mahout, pytorch
from benchmark.suites import resident
from benchmark.verify import checker
from qdp.encodings import ZZFeatureMap
from testing import oracle
from testing.samples import rows_for

BATCH = 64
#: Gradients are sums of many float32 terms, and are compared relative to the largest.
GRADIENT_TOLERANCE = 1e-4


def _epoch(setup: Setup, method: str, qubits: int, with_model: bool, pinned: bool) -> Workload:
    """Float64 rows, which Mahout needs. All are in host memory when the clock starts."""
    count = BATCH * (
        4 if setup.quick else max(min(100, (1 << 20 if setup.device == "cuda" else 1 << 17) >> qubits), 4)
    )
    rows, path = rows_for(method, qubits, count), setup.scratch / "epoch.npy"
    tensor = torch.from_numpy(rows).pin_memory() if pinned else torch.from_numpy(rows)
    layer = torch.nn.Linear(1 << qubits, 16, device=setup.device)

    def consume(batches: Iterable[Tensor]) -> Tensor:
        @torch.no_grad()
        def step(states: Tensor) -> Tensor:
            if with_model:
                layer(states.abs().float())
            return states

        return collections.deque(map(step, batches), maxlen=1)[0]

    def ours() -> Contender:
        loader = qdp.QuantumDataLoader(0, qubits, BATCH, None, method).backend(setup.device).source(tensor)
        return Contender(lambda: consume(batch.to_torch() for batch in loader))

    def expert(compiled: bool) -> Contender:
        """Whole batches are sliced from the tensor, and copied without a wait."""
        data = TensorDataset(tensor)
        loader = DataLoader(
            data, None, sampler=[slice(start, start + BATCH) for start in range(0, count, BATCH)]
        )
        encode = pytorch.encoder(method, qubits, layer.weight.detach(), compiled)
        return Contender(
            lambda: consume(encode(x.to(setup.device, non_blocking=True).float()) for [x] in loader)
        )

    def with_mahout() -> Contender:
        """Its loader reads the whole file when an iterator is made, which is not timed."""
        np.save(path, rows)
        loader = mahout.loader(method, qubits, BATCH, count // BATCH, path, setup.device)
        made: list[Iterator[Any]] = []
        return Contender(
            lambda: consume(map(from_dlpack, made.pop())), before=lambda: made.append(iter(loader))
        )

    contenders = {
        OURS: ours,
        "pytorch": lambda: expert(False),
        "compiled": lambda: expert(True),
        "mahout": with_mahout,
    }
    error = checker(method, rows[-BATCH:], qubits, setup.device)
    return Workload(contenders, error, oracle.TOLERANCE[torch.complex64], vectors=count)


def loaders(setup: Setup) -> Iterator[Case]:
    for method, pinned in [("amplitude", False), ("amplitude", True), ("angle", False)]:
        if pinned and setup.device != "cuda":
            continue
        for qubits in [8] if setup.quick else range(10, 19, 2):
            for title, with_model in (("encode only", False), ("end to end", True)):
                prepare = functools.partial(_epoch, setup, method, qubits, with_model, pinned)
                yield Case(
                    f"{method}{', pinned' * pinned}, {qubits} qubits, {title}", prepare, Target("peer", 1)
                )


def _forward_and_backward(setup: Setup, method: Any, qubits: int) -> Workload:
    count = resident.state_bytes(setup) // 8 >> qubits
    x = resident.random_rows(method, qubits, count, torch.float32, setup.device).requires_grad_()
    incoming = torch.randn(count, 1 << qubits, dtype=torch.complex64, device=setup.device)

    def both(encode: Callable[[Tensor], Tensor]) -> Contender:
        return Contender(lambda: torch.autograd.grad(encode(x), x, incoming)[0])

    ends = x.detach()[[0, -1]].double().requires_grad_()
    [exact] = torch.autograd.grad(
        oracle.states(method, ends, qubits, setup.device), ends, incoming[[0, -1]].to(torch.complex128)
    )
    contenders = {
        OURS: lambda: both(lambda x: qdp.torch.encode(x, qubits, method)),
        "pytorch": lambda: both(pytorch.encoder(method, qubits, x.detach(), False)),
        "compiled": lambda: both(pytorch.encoder(method, qubits, x.detach(), True)),
    }

    def error(gradient: Tensor) -> float:
        return float(((gradient[[0, -1]] - exact).abs().max() / exact.abs().max()).nan_to_num(torch.inf))

    return Workload(
        contenders, error, GRADIENT_TOLERANCE, lambda: torch.view_as_real(torch.empty_like(incoming)).fill_(1)
    )


def gradients(setup: Setup) -> Iterator[Case]:
    for method in ("amplitude", "angle", "phase", "iqp-z", "iqp", ZZFeatureMap()):
        for qubits in [8] if setup.quick else [10, 16]:
            prepare = functools.partial(_forward_and_backward, setup, method, qubits)
            target = Target("peer", 2) if setup.device == "cuda" else None
            yield Case(f"{resident.title(method)}, {qubits} qubits", prepare, target)
