"""What stands for a row's state in a kernel.

The fidelity of two rows is the product, over their factors, of the squared magnitude of an inner product. An
entangled state is its own single factor. The other encodings have factors about as small as the row.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qdp import _methods, encodings
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, UnsupportedTypeError, renumbering
from qdp._inputs.sources import on_host
from qdp.encodings import EncodingMethod

#: So many qubits of a product state are multiplied out into one factor, which suits a matrix product.
_GROUP = 4


def _is_entangled(method: EncodingMethod) -> bool:
    return method == "iqp" or isinstance(method, encodings.IQPEmbedding | encodings.ZZFeatureMap)


def _qubit_count(method: EncodingMethod, width: int, stated: int | None) -> int:
    if _is_entangled(method) or (_methods.takes_amplitudes(method) and stated is None):
        return _methods.fit_qubits(method, width, stated)
    return _methods.fit_qubits(method, width, stated or (64 if method == "basis" else width))


def _outer(a: Any, b: Any) -> Any:
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


class Factors:
    """Makes the factors of rows of one width, as NumPy arrays or, off the CPU back end, as torch tensors."""

    def __init__(self, engine: QdpEngine, method: EncodingMethod, width: int, stated: int | None) -> None:
        self._engine, self._method, self._width = engine, method, width
        self._qubits = _qubit_count(method, width, stated)
        self._make: Callable[[Any], list[Any]]
        if _is_entangled(method):
            self._make, amplitudes = (
                lambda rows: [self._states(rows, self._qubits, method)],
                1 << self._qubits,
            )
        elif _methods.takes_amplitudes(method):
            self._make, amplitudes = self._normalised, 4 * width
        else:
            self._make, amplitudes = self._indices if method == "basis" else self._groups, 8 * width
        #: An upper bound on the memory that making a row's factors takes.
        self.row_bytes = amplitudes * 2 * np.dtype(engine.precision).itemsize

    def of(self, rows: Any, first: int) -> list[Any]:
        """The rows are numbered from `first` in errors."""
        with renumbering(lambda row: first + row):
            return self._make(rows)

    def _states(self, rows: Any, qubits: int | None, method: EncodingMethod) -> Any:
        states = self._engine.encode_batch(rows, qubits, method)
        return states.to_numpy() if self._engine.backend == "cpu" else states.to_torch()

    def _groups(self, rows: Any) -> list[Any]:
        with renumbering(lambda value: value // self._width):
            qubits = self._states(rows.reshape(-1, 1), 1, self._method).reshape(len(rows), -1, 2)
        groups = (range(start, min(start + _GROUP, self._width)) for start in range(0, self._width, _GROUP))
        return [functools.reduce(_outer, (qubits[:, k] for k in group)) for group in groups]

    def _normalised(self, rows: Any) -> list[Any]:
        """Zeros add nothing to an inner product, and other padding acts as one more feature."""
        method, padding = self._method, (1 << self._qubits) - self._width
        pad = getattr(method, "pad_with", None)
        if pad is not None:
            method = "amplitude"
        if pad and padding:
            rows = np.column_stack([on_host(rows), np.full(len(rows), abs(pad) * math.sqrt(padding))])
        return [self._states(rows, None, method)[:, : rows.shape[1]]]

    def _indices(self, rows: Any) -> list[Any]:
        """They are compared for equality, and stay on the host."""
        indices = on_host(rows)[:, 0]
        if indices.dtype.kind == "c":
            raise UnsupportedTypeError("basis takes real values; only amplitude encoding takes complex ones")
        limit = 1 << min(self._qubits, 64)
        for row, index in enumerate(indices.tolist()):
            if not (0 <= index < limit and index == int(index)):
                raise InvalidInputError(
                    f"row {row}: the index must be a whole number from 0 to {limit - 1}", row
                )
        return [indices.astype(np.uint64)]


def fidelities(left: list[Any], right: list[Any]) -> Any:
    """The matrix between two sets of rows."""
    if left[0].ndim == 1:
        return left[0][:, None] == right[0]
    result = 1
    for a, b in zip(left, right, strict=True):
        overlap = a @ b.conj().T
        result = result * (overlap.real**2 + overlap.imag**2)
    return result
