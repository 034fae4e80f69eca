"""The encodings under test, valid rows for each, and the comparison with the oracle."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdp import _methods, encodings
from testing import oracle

NAMED = list(_methods.NAMES)
OBJECTS = [
    encodings.AmplitudeEmbedding(pad_with=0.25 - 0.5j),
    encodings.AngleEmbedding(),
    encodings.BasisEmbedding(),
    encodings.IQPEmbedding(),
    encodings.IQPEmbedding(n_repeats=2),
    encodings.ZFeatureMap(reps=3),
    encodings.ZZFeatureMap(reps=1),
    encodings.ZZFeatureMap(reps=3, entanglement="circular"),
]
METHODS: list[Any] = [*NAMED, *OBJECTS]


def rows_for(method: Any, qubits: int, count: int, dtype: Any = np.float64, reach: float = 3) -> NDArray[Any]:
    """Seeded random rows, with values up to `reach` where they are continuous."""
    random, shape = np.random.default_rng([qubits, count]), (count, _methods.widths(method, qubits)[1])
    if method == "basis":
        return random.integers(0, 2**qubits, shape)
    if isinstance(method, encodings.BasisEmbedding):
        return random.integers(0, 2, shape).astype(dtype)
    return random.uniform(-reach, reach, shape).astype(dtype)


def assert_states(result: Any, method: Any, rows: Any, qubits: int | None = None) -> None:
    actual = result.to_torch()
    expected = oracle.states(method, rows, qubits or result.num_qubits, actual.device)
    error = oracle.error(actual, expected)
    assert error <= oracle.TOLERANCE[actual.dtype], f"{method}, {result}: error {error:.3g}"


def joined(batches: Any) -> NDArray[Any]:
    return np.concatenate([batch.to_numpy() for batch in batches])
