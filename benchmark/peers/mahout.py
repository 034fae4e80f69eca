"""Apache Mahout QDP."""

import importlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.dlpack import from_dlpack


def _package(method: Any, device: str) -> Any:
    if device != "cuda" or not isinstance(method, str):
        raise NotImplementedError("Mahout runs the six named encodings, on a GPU")
    return importlib.import_module("qumat_qdp")


def encoder(method: Any, qubits: int, precision: str, device: str) -> Callable[[Any], Tensor]:
    engine = _package(method, device).QdpEngine(0, precision=precision)
    return lambda data: from_dlpack(engine.encode(data, qubits, method))


def loader(method: str, qubits: int, size: int, total: int, path: Path, device: str) -> Iterable[Any]:
    built: Iterable[Any] = (
        _package(method, device).QuantumDataLoader(0, qubits, size, total, method).source_file(str(path))
    )
    return built
