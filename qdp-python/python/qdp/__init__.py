"""The quantum data plane: classical data to batches of quantum state vectors, on the GPU or the CPU."""

import importlib as _importlib
import typing as _typing

from qdp import _os, encodings, readouts
from qdp._backend import Backend, force_backend, get_backend, is_cuda_available
from qdp._capture import graph_capture
from qdp._circuit.circuit import Circuit
from qdp._engine import MemoryStats, QdpEngine, estimate_memory
from qdp._errors import (
    DeviceError,
    FileFormatError,
    InvalidInputError,
    OutOfMemoryError,
    QdpError,
    UnsupportedTypeError,
)
from qdp._inputs.images import Images
from qdp._inputs.paths import CsvFile
from qdp._run.engines import empty_cache
from qdp._tensor import QuantumTensor

if _typing.TYPE_CHECKING:
    from qdp._benchmark import LatencyResult, QdpBenchmark, ThroughputResult
    from qdp._gram.call import fidelity_kernel
    from qdp._loader.loader import QuantumDataLoader
    from qdp._run.fisher import quantum_fisher

    BACKEND: Backend

# Handlers run before a fork in reverse order, so this one waits while none of our locks is held.
_os.at_fork(before=_os.wait_for_imports)

#: Mahout's name for it.
QdpTensor = QuantumTensor

__all__ = [
    "Backend",
    "Circuit",
    "CsvFile",
    "DeviceError",
    "FileFormatError",
    "Images",
    "InvalidInputError",
    "LatencyResult",
    "MemoryStats",
    "OutOfMemoryError",
    "QdpBenchmark",
    "QdpEngine",
    "QdpError",
    "QdpTensor",
    "QuantumDataLoader",
    "QuantumTensor",
    "ThroughputResult",
    "UnsupportedTypeError",
    "empty_cache",
    "encodings",
    "estimate_memory",
    "fidelity_kernel",
    "force_backend",
    "get_backend",
    "graph_capture",
    "is_cuda_available",
    "quantum_fisher",
    "readouts",
]

_LAZY = {
    "LatencyResult": "_benchmark",
    "QdpBenchmark": "_benchmark",
    "QuantumDataLoader": "_loader.loader",
    "ThroughputResult": "_benchmark",
    "fidelity_kernel": "_gram.call",
    "quantum_fisher": "_run.fisher",
}

# Pickles and tracebacks name the public path, so that private modules may move.
for _name in __all__:
    if isinstance(globals().get(_name), type):
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _typing.Any:
    """What is slow to import is imported when it is first used."""
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version(__name__)
    if name == "BACKEND":  # It is not in `__all__`, since looking it up starts the driver.
        return globals().setdefault(name, get_backend())
    if name in ("jax", "pennylane", "qiskit", "ray", "sklearn", "torch", "torch_ref"):
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY:
        module = _importlib.import_module(f"{__name__}.{_LAZY[name]}")
        # A class must have its public path before any of its objects is pickled.
        for each in _LAZY.keys() & vars(module):
            globals()[each] = vars(module)[each]
            globals()[each].__module__ = __name__
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
