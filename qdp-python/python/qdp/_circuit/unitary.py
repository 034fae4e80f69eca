"""A constant unitary matrix as one-qubit gates with controls."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from qdp._arguments import refuse_trainable
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs.tensors import on_host
from qdp._program.gates import Matrix

MAX_UNITARY_QUBITS = 4
#: How far an entry of U†U may be from the identity's. A matrix in single precision passes.
_TOLERANCE = 1e-6

#: A matrix, the bit that it acts on, and the values that all other bits must have.
_Rotation: TypeAlias = tuple[Matrix, int, int]


def checked_unitary(matrix: Any, qubits: int) -> bytes:
    """Its entries, row by row, as little-endian complex128."""
    if not 1 <= qubits <= MAX_UNITARY_QUBITS:
        raise InvalidInputError(f"unitary acts on 1 to {MAX_UNITARY_QUBITS} qubits, not {qubits}")
    refuse_trainable("the matrix", matrix)
    try:
        array = on_host(matrix).astype("<c16")
    except (TypeError, ValueError) as error:
        raise UnsupportedTypeError(f"unitary takes a constant matrix of numbers ({error})") from None
    if array.shape != (1 << qubits,) * 2:
        raise InvalidInputError(
            f"a matrix on {qubits} qubits has the shape {(1 << qubits,) * 2}, not {array.shape}"
        )
    with np.errstate(all="ignore"):
        error_size = np.abs(array.conj().T @ array - np.eye(len(array))).max()
    if not error_size <= _TOLERANCE:
        raise InvalidInputError(f"the matrix is not unitary: U†U is {error_size:.2g} away from the identity")
    return array.tobytes()


def matrix_of(entries: bytes) -> np.ndarray[Any, Any]:
    flat = np.frombuffer(entries, "<c16")
    return flat.reshape(-1, round(len(flat) ** 0.5))


@functools.lru_cache(maxsize=256)
def rotations(entries: bytes) -> tuple[_Rotation, ...]:
    """In the order in which they act. Givens rotations clear the matrix, and in Gray code order each of them
    joins two indices that differ in one bit."""
    matrix = matrix_of(entries)
    gray = [index ^ index >> 1 for index in range(len(matrix))]
    matrix, undone = matrix[np.ix_(gray, gray)], []

    def clear(row: int, rotation: np.ndarray[Any, Any]) -> None:
        if np.abs(rotation - np.eye(2)).max() > 1e-16:
            matrix[row - 1 : row + 1] = rotation @ matrix[row - 1 : row + 1]
            bit, inverse = (gray[row - 1] ^ gray[row]).bit_length() - 1, rotation.conj().T
            undone.append(
                (tuple(inverse.ravel()[:: 1 if gray[row] >> bit & 1 else -1].tolist()), bit, gray[row])
            )

    for column in range(len(matrix) - 1):
        for row in range(len(matrix) - 1, column, -1):
            a, b = matrix[row - 1 : row + 1, column]
            if abs(b) > 1e-16 or row == column + 1:
                clear(row, np.array([[a.conjugate(), b.conjugate()], [-b, a]]) / np.hypot(abs(a), abs(b)))
    clear(len(matrix) - 1, np.diag([1, abs(matrix[-1, -1]) / matrix[-1, -1]]))
    return tuple(reversed(undone))
