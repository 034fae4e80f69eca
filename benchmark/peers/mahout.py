"""Apache Mahout QDP."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def encoder(method: Any, qubits: int, precision: str, device: str) -> Callable[[Any], Tensor]:
    if device != "cuda" or not isinstance(method, str):
        raise NotImplementedError("Mahout runs the six named encodings, on a GPU")
    from qumat_qdp import QdpEngine

    engine = QdpEngine(0, precision=precision)
    return lambda data: torch.from_dlpack(engine.encode(data, qubits, method))
