"""Exponentials under autograd, where PennyLane's own matrix is wrong if the exponent's terms overlap."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
import pennylane as qml

from qdp._pennylane.operations import native

#: For a norm of up to a half, the rest of the series is below 1e-17.
_TERMS = 14


class _Matrix(qml.operation.Operation):  # type: ignore[misc]
    """A `QubitUnitary` cannot get a control while autograd traces it."""

    num_params, ndim_params = 1, (2,)

    @staticmethod
    def compute_matrix(matrix: Any) -> Any:
        return matrix


def _exponential(exponent: Any) -> Any:
    """By scaling and squaring, which autograd can follow. There may be a leading axis of rows."""
    norm = np.abs(qml.math.unwrap([exponent])[0]).sum(-1).max()
    squarings, identity = max(math.frexp(norm)[1] + 1, 0), np.eye(exponent.shape[-1])
    result, scaled = identity, exponent / 2**squarings
    for term in range(_TERMS, 0, -1):
        result = identity + scaled @ result / term
    for _ in range(squarings):
        result = result @ result
    return result


def _is_exponential(value: Any) -> bool:
    return isinstance(value, qml.ops.Exp)


def _as_matrix(value: Any) -> Any:
    if not (_is_exponential(value) and any(map(qml.math.requires_grad, value.data))):
        return value
    if len(value.base.pauli_rep or ()) == 1:
        return value
    coefficient = value.coeff[:, None, None] if qml.math.ndim(value.coeff) else value.coeff
    matrix = qml.matrix(value.base, wire_order=value.wires)
    return _Matrix(_exponential(coefficient * matrix), value.wires)


def with_own_exponentials(tape: Any) -> Any:
    def rewritten(operation: Any) -> Any:
        if (
            not isinstance(operation, qml.ops.SymbolicOp | qml.ops.CompositeOp)
            or not operation.data
            or native(operation)
        ):
            return operation
        leaves, structure = qml.pytrees.flatten(operation, _is_exponential)
        if not any(map(_is_exponential, leaves)):
            return operation
        return qml.pytrees.unflatten([*map(_as_matrix, leaves)], structure)

    operations = [*map(rewritten, tape.operations)]
    return tape if all(map(operator.is_, operations, tape.operations)) else tape.copy(operations=operations)
