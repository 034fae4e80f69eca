"""Measures the loader on synthetic rows."""

import sys
import time
from dataclasses import dataclass
from typing import Self

from qdp._arguments import integer_in_range
from qdp._loader.loader import QuantumDataLoader
from qdp.encodings import EncodingMethod

_MAX_PREFETCH = 1024


@dataclass(frozen=True)
class ThroughputResult:
    duration_sec: float
    vectors_per_sec: float


@dataclass(frozen=True)
class LatencyResult:
    duration_sec: float
    latency_ms_per_vector: float


class QdpBenchmark:
    """Times batches from host memory to finished states. Each setter returns the benchmark.

    By default it runs 100 batches of 64 amplitude rows on 16 qubits, with no warm-up.
    """

    def __init__(self, device_id: int = 0) -> None:
        self._loader = QuantumDataLoader(device_id)
        self._total, self._size, self._warmup = 100, 64, 0

    def qubits(self, n: int) -> Self:
        self._loader.qubits(n)
        return self

    def encoding(self, method: EncodingMethod) -> Self:
        self._loader.encoding(method)
        return self

    def batches(self, total: int, size: int = 64) -> Self:
        self._total, self._size = integer_in_range("total", total, 1), integer_in_range("size", size, 1)
        return self

    def warmup(self, n: int) -> Self:
        """Batches to run before the timed ones."""
        self._warmup = integer_in_range("warmup", n, 0)
        return self

    def prefetch(self, n: int) -> Self:
        """Batches that are under way at once. The default is two."""
        self._loader._prefetch = integer_in_range("prefetch", n, 0, _MAX_PREFETCH)
        return self

    def dtype(self, name: str) -> Self:
        self._loader.dtype(name)
        return self

    def backend(self, name: str) -> Self:
        self._loader.backend(name)
        return self

    def _seconds(self, total: int) -> float:
        self._loader.batches(total, self._size)._prepare()
        start = time.perf_counter()
        devices = {batch.device for batch in self._loader}
        # The core's batches are finished when they are yielded, and PyTorch's only queued.
        if self._loader._engine().backend == "pytorch" and devices != {"cpu"}:
            sys.modules["torch"].accelerator.synchronize(*devices)
        return time.perf_counter() - start

    def _run(self) -> tuple[float, int]:
        if self._warmup:
            self._seconds(self._warmup)
        return self._seconds(self._total), self._total * self._size

    def run_throughput(self) -> ThroughputResult:
        seconds, vectors = self._run()
        return ThroughputResult(seconds, vectors / seconds)

    def run_latency(self) -> LatencyResult:
        seconds, vectors = self._run()
        return LatencyResult(seconds, 1e3 * seconds / vectors)
