"""The rows of a loader that has no source."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, assert_never

import numpy as np

from qdp import _methods
from qdp._circuit.steps import Normalise, OneHot, Zero

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp.encodings import EncodingMethod

#: The rows repeat themselves after this many.
_SYNTHETIC_ROWS = 1 << 22


def synthetic(method: EncodingMethod, qubits: int, count: int, precision: str, seed: int) -> NDArray[Any]:
    """Valid random rows. They are overlapping stretches of one sequence, so they take almost no memory."""
    program, random = _methods.program_of(method), np.random.default_rng(seed)
    width = program.widths(qubits)[1]
    if not width:
        return np.empty((min(count, _SYNTHETIC_ROWS), 0))
    length = width + min(count, _SYNTHETIC_ROWS) - 1
    values: NDArray[Any]
    match program.start:
        case OneHot(bits):
            values = random.integers(0, 2 if bits else 1 << qubits, length)
        case Normalise(tolerance=None):
            values = 1 - random.random(length, np.dtype(precision))
        case Normalise():
            values = (random.choice([-1, 1], length) / math.sqrt(width)).astype(precision)
        case Zero() if program.qubits is not None:  # Between 0 and 1, every function of a circuit is defined.
            values = 1 - random.random(length, np.dtype(precision))
        case Zero():
            values = (1 - random.random(length, np.dtype(precision))) * (2 * math.pi)
        case _:
            assert_never(program.start)
    return np.lib.stride_tricks.sliding_window_view(values, width)
