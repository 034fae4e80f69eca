"""One state that is larger than the device, a page at a time."""

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from testing.oracle import TOLERANCE
from testing.samples import rows_for

#: Amplitudes of each page that are compared with their formula.
SAMPLED = 64


def _angle_state(setup: Setup, qubits: int, page_qubits: int) -> Workload:
    x, engine = rows_for("angle", qubits, 1), qdp.QdpEngine(backend=setup.device)
    page = torch.empty(2 << page_qubits, device=setup.device)

    def pages() -> Iterator[torch.Tensor]:
        return (page.to_torch() for page in engine.encode_pages(x, qubits, "angle", page_qubits=page_qubits))

    def error(_: Any) -> float:
        """Of the norm, and of sampled amplitudes relative to their size. The pages are made again."""
        squares, found, exact, random = 0.0, [], [], np.random.default_rng(0)
        for number, [amplitudes] in enumerate(pages()):
            squares += (
                float(torch.linalg.vector_norm(torch.view_as_real(amplitudes), dtype=torch.float64)) ** 2
            )
            chosen = random.integers(0, len(amplitudes), SAMPLED)
            bits = (chosen + (number << page_qubits))[:, None] >> np.arange(qubits) & 1
            found.append(amplitudes[chosen].cpu().numpy())
            exact.append(np.where(bits, np.sin(x), np.cos(x)).prod(1))
        relative = np.array(found) / exact - 1
        return max(abs(math.sqrt(squares) - 1), float(np.sqrt((abs(relative) ** 2).mean())))

    return Workload(
        {OURS: lambda: Contender(lambda: collections.deque(pages(), 0))},
        error,
        TOLERANCE[torch.complex64],
        lambda: [page.fill_(1) for _ in range(1 << qubits - page_qubits)],
    )


def whole_states(setup: Setup) -> Iterator[Case]:
    on_gpu = setup.device == "cuda"
    qubits, page_qubits = (16, 13) if setup.quick else (35, 27) if on_gpu else (30, 24)
    prepare = functools.partial(_angle_state, setup, qubits, page_qubits)
    yield Case(
        f"angle, {qubits} qubits in pages of {page_qubits}", prepare, Target("floor", 1.3) if on_gpu else None
    )
