"""A call as `torch.compile` sees it: one node, whose arguments are tensors and plain values.

This module is slow to import, and so is imported only while compiling.
"""

import torch
from torch import Tensor

from qdp import _methods, readouts
from qdp._circuit.shots import with_shots
from qdp._torch import calls


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(
    x: Tensor,
    weights: Tensor | None,
    qubits: int | None,
    stamp: str,
    readout: str | None,
    validate: bool,
    shots: int | None,
) -> Tensor:
    return calls.call(
        x,
        weights,
        qubits,
        _methods.from_stamp(stamp),
        with_shots(readouts._from_literal(readout), shots) if readout else None,
        validate,
    )
