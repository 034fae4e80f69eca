"""What stands for a row's state in a kernel.

The fidelity of two rows is the product, over their factors, of the squared magnitude of an inner product. An
entangled state is its own single factor. The other encodings have factors about as small as the row.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, assert_never

import numpy as np

from qdp._driver import BATCH
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, UnsupportedTypeError, renumbering
from qdp._inputs.selection import EVERYTHING
from qdp._inputs.sources import on_host
from qdp._program.program import Normalise, OneHot, Program, Zero

#: So many qubits of a product state are multiplied out into one factor, which suits a matrix product.
_GROUP = 4
_ZERO_PADDED = Program("amplitude", Normalise(pad=0))


def qubit_count(program: Program, width: int, stated: int | None) -> int:
    """Where no whole state is made, there may be more qubits than a state can have."""
    if program.is_entangled or isinstance(program.start, Normalise):
        return program.fit_qubits(width, stated)
    return program.fit_qubits(width, stated or (64 if program.takes_indices else width))


def _outer(a: Any, b: Any) -> Any:
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


class Factors:
    """Makes the factors of rows of one width, as NumPy arrays or, off the CPU back end, as torch tensors."""

    def __init__(self, engine: QdpEngine, program: Program, width: int, stated: int | None) -> None:
        program = program if program.has_gates else program.fitted(width, stated)
        self._engine, self._width, self._qubits = engine, width, qubit_count(program, width, stated)
        # Its width has been checked, and a factor's rows may have another.
        self._program = (
            program
            if program.features is None or program.has_gates
            else dataclasses.replace(program, features=None)
        )
        self._make: Callable[[Any], list[Any]]
        match program.start:
            case _ if program.is_entangled:
                self._make, amplitudes = self._whole, 1 << self._qubits
            case Zero() | OneHot(bits=True):
                self._make, amplitudes = self._groups, 8 * width
            case OneHot():
                self._make, amplitudes = self._indices, 8 * width
            case Normalise(pad):
                self._make, amplitudes = functools.partial(self._normalised, pad), 4 * width
            case _:
                assert_never(program.start)
        #: An upper bound on the memory that making a row's factors takes.
        self.row_bytes = amplitudes * 2 * np.dtype(engine.precision).itemsize

    def of(self, rows: Any, first: int) -> list[Any]:
        """The rows are numbered from `first` in errors."""
        with renumbering(lambda row: first + row):
            return self._make(rows)

    def _states(self, rows: Any, qubits: int | None, program: Program) -> Any:
        states = self._engine._driver.encode(rows, (program, qubits, EVERYTHING), BATCH, None, True)
        return states.to_numpy() if self._engine.backend == "cpu" else states.to_torch()

    def _whole(self, rows: Any) -> list[Any]:
        return [self._states(rows, self._qubits, self._program)]

    def _groups(self, rows: Any) -> list[Any]:
        with renumbering(lambda value: value // self._width):
            qubits = self._states(rows.reshape(-1, 1), 1, self._program).reshape(len(rows), -1, 2)
        groups = (range(start, min(start + _GROUP, self._width)) for start in range(0, self._width, _GROUP))
        return [functools.reduce(_outer, (qubits[:, k] for k in group)) for group in groups]

    def _normalised(self, pad: complex | None, rows: Any) -> list[Any]:
        """Zeros add nothing to an inner product, and other padding acts as one more feature."""
        program, padding = self._program if pad is None else _ZERO_PADDED, (1 << self._qubits) - self._width
        if pad and padding:
            rows = np.column_stack([on_host(rows), np.full(len(rows), abs(pad) * math.sqrt(padding))])
        return [self._states(rows, None, program)[:, : rows.shape[1]]]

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
