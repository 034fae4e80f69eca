"""Which operations become our gates, and what tells one from another."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qdp._circuit.unitary import MAX_UNITARY_QUBITS

#: Those that are traced with symbols, and the axes of each parameter without broadcasting. All that such an
#: operation does follows from its class, wires, hyperparameters and parameters.
_TRACED: dict[type, tuple[int, ...]] = {
    **dict.fromkeys(
        [qml.H, qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SX, qml.SWAP, qml.Identity, qml.Barrier], ()
    ),
    **dict.fromkeys([qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.U1, qml.GlobalPhase], (0,)),
    **dict.fromkeys([qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.MultiRZ, qml.PauliRot], (0,)),
    **dict.fromkeys([qml.Rot, qml.U3], (0, 0, 0)),
    **dict.fromkeys([qml.AngleEmbedding, qml.IQPEmbedding], (1,)),
    qml.BasicEntanglerLayers: (2,),
    qml.StronglyEntanglingLayers: (3,),
    qml.QAOAEmbedding: (1, 2),
    qml.SimplifiedTwoDesign: (1, 3),
}
#: What a template may be told to use.
_PARTS = {*_TRACED, qml.CNOT, qml.CY, qml.CZ, qml.CH, qml.ISWAP}
#: A matrix that is further from a unitary one is applied as it is.
_UNITARY_TOLERANCE = 1e-12


class Native(NamedTuple):
    #: Equal only for operations that do the same with the same angles.
    key: Hashable
    #: Of each parameter that is an angle or an array of them. A constant matrix has none.
    axes: tuple[int, ...]


def is_constant(value: Any) -> bool:
    """Any other may be traced, or have a gradient."""
    return isinstance(value, numbers.Number) or (
        isinstance(value, np.ndarray | np.generic) and value.dtype != object
    )


def _is_real(value: Any) -> bool:
    """An array of objects is not: it comes from a list of a framework's own scalars."""
    dtype = "" if type(value) is float else str(getattr(value, "dtype", type(value).__name__))
    return not ("complex" in dtype or dtype in ("object", "list", "tuple"))


def _frozen(option: Any) -> Hashable:
    """Raises `TypeError` for one that may hide what it does."""
    if isinstance(option, str | numbers.Number | None) or (isinstance(option, type) and option in _PARTS):
        return option
    if isinstance(option, Iterable):
        return tuple(map(_frozen, option.tolist() if isinstance(option, np.ndarray) else option))
    raise TypeError


def _is_wrapper(operation: Any) -> bool:
    is_pennylanes = type(operation).__module__.startswith("pennylane.")
    return is_pennylanes and isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint)


def _has_only_angles(operation: Any) -> bool:
    while _is_wrapper(operation):
        operation = operation.base
    if isinstance(operation, qml.ops.Prod):
        return True
    is_plain = (
        not isinstance(operation, qml.ops.SymbolicOp | qml.ops.CompositeOp) and type(operation) not in _TRACED
    )
    return is_plain and all(map(_is_real, operation.data)) and not any(operation.ndim_params)


def native(operation: Any) -> Native | None:
    if (axes := _TRACED.get(type(operation))) is not None:
        try:
            options = tuple(map(_frozen, operation.hyperparameters.values()))
        except TypeError:
            return None
        key: Any = type(operation), operation.wires.labels, options
        return Native(key, axes) if all(map(_is_real, operation.data)) else None
    if _is_wrapper(operation):
        if (base := native(operation.base)) is None:
            return None
        controls = getattr(operation, "control_wires", ()), getattr(operation, "control_values", ())
        return Native((isinstance(operation, qml.ops.Adjoint), *map(tuple, controls), base.key), base.axes)
    # Angles are left to a decomposition, since each new value would make a new circuit.
    is_fixed = not operation.data or (
        all(map(is_constant, operation.data)) and not _has_only_angles(operation)
    )
    if (
        is_fixed
        and 0 < len(operation.wires) <= MAX_UNITARY_QUBITS
        and operation.has_matrix
        and not operation.batch_size
    ):
        matrix = operation.matrix()
        if (
            is_constant(matrix)
            and matrix.ndim == 2
            and np.abs((matrix := np.asarray(matrix, complex)) @ matrix.conj().T - np.eye(len(matrix))).max()
            < _UNITARY_TOLERANCE
        ):
            return Native((operation.wires.labels, matrix.tobytes()), ())
    return None


def _decomposes(operation: Any) -> bool:
    """Some decompositions cannot take a broadcast parameter, although the matrix can."""
    try:
        with qml.QueuingManager.stop_recording():
            return bool(
                operation.has_decomposition and (not operation.batch_size or operation.decomposition())
            )
    except (ValueError, TypeError, RuntimeError):
        return False


def is_accepted(operation: Any, has_matrix_form: Any) -> bool:
    """Whether it needs no decomposition. `has_matrix_form` tells whether PennyLane could apply it to a
    state."""
    if native(operation) is not None or isinstance(operation, qml.Snapshot):
        return True
    return bool(has_matrix_form(operation)) and not (_has_only_angles(operation) and _decomposes(operation))
