"""A constant unitary matrix, which an operation holds as bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from qdp._arguments import refuse_trainable
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs.tensors import on_host

MAX_UNITARY_QUBITS = 4
#: How far an entry of U†U may be from the identity's. A matrix in single precision passes.
_TOLERANCE = 1e-6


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
