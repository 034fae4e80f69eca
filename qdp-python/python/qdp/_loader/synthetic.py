"""The rows of a loader that has no source."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp import _methods, encodings

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp.encodings import EncodingMethod

#: The rows repeat themselves after this many.
_SYNTHETIC_ROWS = 1 << 22


def synthetic(method: EncodingMethod, qubits: int, count: int, precision: str, seed: int) -> NDArray[Any]:
    """Valid random rows. They are overlapping stretches of one sequence, so they take almost no memory."""
    width, random = _methods.widths(method, qubits)[1], np.random.default_rng(seed)
    length = width + min(count, _SYNTHETIC_ROWS) - 1
    values: NDArray[Any]
    if _methods.is_discrete(method):
        values = random.integers(0, 1 << qubits if method == "basis" else 2, length)
    elif method == encodings.AmplitudeEmbedding():
        values = (random.choice([-1, 1], length) / math.sqrt(width)).astype(precision)
    else:
        values = 1 - random.random(length, np.dtype(precision))
        values *= 1 if _methods.takes_amplitudes(method) else 2 * math.pi
    return np.lib.stride_tricks.sliding_window_view(values, width)
