"""An engine's device, as a kernel matrix uses it: in NumPy on the CPU back end, and else in PyTorch."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import numpy as np

from qdp import _backend
from qdp._arguments import optional_module
from qdp._circuit.measurements import Readout
from qdp._circuit.program import Program
from qdp._engine import QdpEngine
from qdp._extension import host_bytes
from qdp._gram.features import Features
from qdp._inputs.selection import EVERYTHING
from qdp._run.driver import BATCH, NativeDriver
from qdp._run.engines import shared

#: What a default engine keeps between calls. Any device is taken to have room for as much.
_SMALL_BYTES = 256 << 20
#: On the host, larger blocks gain nothing.
_HOST_BYTES = 4 << 30


@functools.cache
def _engine(backend: str, precision: str, device_id: int) -> QdpEngine:
    """On a GPU, PyTorch holds the matrix."""
    is_stranded = backend == "cuda" and importlib.util.find_spec("torch") is None
    return shared(
        QdpEngine(device_id, precision, "cpu" if is_stranded else backend, cache_limit=_SMALL_BYTES)
    )


def default_engine(precision: str = "float32", device_id: int = 0, backend: str = "auto") -> QdpEngine:
    return _engine(_backend.resolve(backend), precision, device_id)


@functools.cache
def _in_pytorch(backend: str, device: Any) -> tuple[Any, Any, bool]:
    if backend == "cpu":
        return None, None, False
    torch = optional_module("torch", "torch")
    name = torch.device("cuda", device) if backend == "cuda" else device
    return torch, name, name.type == "cuda"


def _fill_traces(left: Any, right: Any, out: Any, mirror: Any) -> None:
    """NumPy makes the product of a matrix with its own transpose exactly symmetric."""
    np.matmul(left, (left if right is None else right).T, out=out).clip(0, 1, out=out)
    if mirror is not None:
        mirror[...] = out.T


class Device:
    def __init__(self, engine: QdpEngine) -> None:
        self.engine, self._driver = engine, engine._driver
        #: PyTorch and its name for the device, off the CPU back end, and whether that is CUDA's.
        self.torch, self.name, self.is_gpu = _in_pytorch(
            engine.backend, getattr(self._driver, "device", engine.device_id)
        )
        #: Whether it can run circuits without whole states.
        self.has_core = isinstance(self._driver, NativeDriver)
        self.itemsize = 8 if engine.precision == "float64" else 4

    def room(self, wanted: int) -> int:
        """The bytes that features may take."""
        if wanted <= _SMALL_BYTES:
            return wanted
        if not self.is_gpu:
            return min(host_bytes() // 4, _HOST_BYTES)
        return int(self.torch.cuda.mem_get_info(self.name)[0]) + self.engine.memory_stats().cached_bytes

    def _simulate(
        self, driver: Any, rows: Any, program: Program, qubits: int | None, readout: Readout | None
    ) -> Any:
        if readout is None:
            parts = [driver.encode(rows, (program, qubits, EVERYTHING), BATCH, None, True)]
        else:
            parts = [*driver.measure(rows, (program, qubits, EVERYTHING), readout, None, True)]
        if self.torch is None:
            return (
                parts[0].to_numpy()
                if len(parts) == 1
                else np.concatenate([part.to_numpy() for part in parts])
            )
        return parts[0].to_torch() if len(parts) == 1 else self.torch.cat([part.to_torch() for part in parts])

    def make(self, features: Features, rows: Any, first: int) -> Any:
        if features.bond and self.itemsize == 4:
            # Sites that are alike would round alike, and their errors would add up along the qubits.
            wide = _engine(self.engine.backend, "float64", self.engine.device_id)._driver
            made = features.of(functools.partial(self._simulate, wide), rows, first)
            return made.astype(np.complex64) if self.torch is None else made.to(self.torch.complex64)
        made = features.of(functools.partial(self._simulate, self._driver), rows, first)
        if features.are_points and isinstance(made, np.ndarray):
            made = made.astype(self.engine.precision, copy=False)
            return made if self.torch is None else self.torch.from_numpy(made).to(self.name)
        return made

    def compare(self, features: Features, left: Any, right: Any, out: Any, mirror: Any) -> bool:
        """Fills a tile with the core's kernel, if it has one. Without `right` the tile is symmetric."""
        if features.are_mixed:
            if self.torch is None:
                _fill_traces(left, right, out, mirror)
            return self.torch is None
        return (
            isinstance(self._driver, NativeDriver)
            and (features.are_bounded or not self.is_gpu)
            and self._driver.fidelities(features.are_points, features.bond, (left, right, out, mirror))
        )
