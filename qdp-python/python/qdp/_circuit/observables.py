"""Users' observables, from any framework, as real sums of Pauli words and of sparse matrices."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from qdp._arguments import real_number, refuse_trainable
from qdp._circuit.measurements import Matrix, Observable, Word, parsed_word, word_text
from qdp._errors import InvalidInputError
from qdp._inputs.tensors import on_host

#: A matrix on up to so many qubits is written as words, which can be estimated from shots.
_MAX_DECOMPOSED_QUBITS = 6
#: Qiskit's letters for projectors, each with the Pauli matrix and the eigenvalue that it projects on.
_PROJECTORS = {"0": ("Z", 1), "1": ("Z", -1), "+": ("X", 1), "-": ("X", -1), "r": ("Y", 1), "l": ("Y", -1)}

#: A word's text, or that with the fields of a `Matrix` after it.
Key: TypeAlias = str | tuple[Any, ...]


def is_instance(value: object, module: str, *names: str) -> bool:
    """The module is not imported: an object's own module already has been."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def qiskit_width(observable: object) -> int | None:
    is_qiskits = is_instance(observable, "qiskit.quantum_info", "Pauli", "SparsePauliOp", "SparseObservable")
    return int(observable.num_qubits) if is_qiskits else None  # type: ignore[attr-defined]


def check_width(width: int, qubits: int) -> None:
    """A Qiskit observable of another width was written for a circuit whose qubits have other numbers."""
    if width != qubits:
        raise InvalidInputError(
            f"a Qiskit observable has {width} qubits, but the circuit has {qubits}; for a transpiled circuit "
            "give observable.apply_layout(circuit.layout), and else observable.apply_layout(None, "
            f"{qubits})"
        )


def _text(letters: Iterable[str], qubits: Iterable[int]) -> str:
    return word_text(tuple(zip(qubits, letters, strict=True)))


def _qiskit_terms(letters: str, qubits: list[int], value: complex) -> Iterable[tuple[Key, complex]]:
    paulis = {qubit: letter for qubit, letter in zip(qubits, letters, strict=True) if letter in "XYZ"}
    projectors = {
        qubit: _PROJECTORS[letter]
        for qubit, letter in zip(qubits, letters, strict=True)
        if qubit not in paulis
    }
    if len(projectors) <= _MAX_DECOMPOSED_QUBITS:  # Each is (1 ± P) / 2.
        for parts in itertools.product(*([("I", 1), own] for own in projectors.values())):
            text = _text([*paulis.values(), *(letter for letter, _ in parts)], [*paulis, *projectors])
            yield text, value * math.prod(sign / 2 for _, sign in parts)
        return
    lines, values = np.zeros(1, np.uint64), np.ones(1, complex)
    for bit, (letter, sign) in enumerate(projectors.values()):
        if letter == "Z":
            lines |= (sign < 0) << bit
        else:
            one = sign * (1j if letter == "Y" else 1)
            lines, values = (
                np.append(lines, lines | 1 << bit),
                np.append(values, one * values) * math.sqrt(0.5),
            )
    yield (_text(paulis.values(), paulis), *Matrix.of(projectors, lines, None, values)), value


def _matrix(operator: Any, qml: Any) -> Matrix:
    for value in operator.data:
        refuse_trainable("the observable", value)
    qubits = operator.wires[::-1]
    if isinstance(operator, qml.Projector):
        state = on_host(operator.data[0])
        if len(state) == len(qubits):
            return Matrix.of(
                qubits, [functools.reduce(lambda high, bit: 2 * high + int(bit), state, 0)], None, 1
            )
        return Matrix.of(qubits, np.flatnonzero(state), None, state[state != 0])
    sparse = sys.modules["scipy.sparse"].coo_array
    is_dense = isinstance(operator, qml.Hermitian) or not operator.has_sparse_matrix
    matrix = sparse(on_host(operator.matrix()) if is_dense else operator.sparse_matrix(), dtype=complex)
    if not abs(matrix - matrix.conj().T).max() <= 1e-5 * abs(matrix).max():
        raise InvalidInputError(
            f"{operator!r:.80} is no observable, since its matrix is not finite and Hermitian"
        )
    matrix = sparse((matrix + matrix.conj().T) / 2)
    return Matrix.of(qubits, matrix.row, matrix.col, matrix.data)


def _pennylane_terms(operator: Any, qml: Any) -> list[tuple[Key, Any]]:
    sentence = operator.pauli_rep
    if sentence is None and operator.has_matrix and len(operator.wires) <= _MAX_DECOMPOSED_QUBITS:
        refuse_trainable("the observable", matrix := operator.matrix())
        if np.allclose(matrix := np.asarray(matrix), matrix.conj().T):
            sentence = qml.pauli_decompose(matrix, wire_order=operator.wires, pauli=True)
    if sentence is not None:
        return [(_text(word.values(), word), value) for word, value in sentence.items()]
    if isinstance(operator, qml.ops.Sum):
        return [term for each in operator for term in _pennylane_terms(each, qml)]
    if isinstance(operator, qml.ops.SProd):
        return [(key, operator.scalar * value) for key, value in _pennylane_terms(operator.base, qml)]
    factors = [*operator] if isinstance(operator, qml.ops.Prod) and not operator.has_overlapping_wires else []
    paulis, others = ([each for each in factors if (each.pauli_rep is None) == own] for own in (False, True))
    with qml.QueuingManager.stop_recording():
        words = _pennylane_terms(qml.prod(*paulis), qml) if paulis else [("I", 1)]
        matrix = _matrix(qml.prod(*others) if others else operator, qml)
    return [((text, *matrix), value) for text, value in words]


def _terms(observable: Any) -> Iterable[tuple[Key, Any]]:
    if isinstance(observable, str):
        return [(observable, 1.0)]
    if qiskit_width(observable) is not None:
        is_single = is_instance(observable, "qiskit.quantum_info", "Pauli")
        own = sys.modules["qiskit.quantum_info"].SparsePauliOp(observable) if is_single else observable
        return [term for each in own.to_sparse_list() for term in _qiskit_terms(*each)]
    if is_instance(observable, "pennylane.operation", "Operator") and (
        observable.pauli_rep is not None or observable.has_matrix or observable.has_sparse_matrix
    ):
        if wrong := [
            wire for wire in observable.wires if not isinstance(wire, numbers.Integral) or int(wire) < 0
        ]:
            raise InvalidInputError(
                f"the observable {observable!r:.80} has the wire {wrong[0]!r}, but wires must be "
                "qubits' numbers"
            )
        return _pennylane_terms(observable, sys.modules["pennylane"])
    if isinstance(observable, Mapping):
        return observable.items()
    raise InvalidInputError(
        f'{observable!r:.80} is no observable; give a word such as "Z0 X2", a dict of words and '
        "coefficients, or an observable of Qiskit or PennyLane"
    )


def checked_observable(observable: Any) -> Observable:
    sums: dict[tuple[Word, *tuple[Matrix, ...]], complex] = {}
    for key, value in _terms(observable):
        text, matrices = (key[0], [Matrix(*key[1:])]) if type(key) is tuple and len(key) == 4 else (key, [])
        refuse_trainable(name := f"the coefficient of {text}", value)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        parts = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
        own: Any = parsed_word(text), *matrices
        sums[own] = sums.get(own, 0) + complex(*(real_number(name, part) for part in parts))
    largest = max(map(abs, sums.values()), default=0)
    for (word, *_), value in sums.items():
        if abs(value.imag) > 1e-12 * largest:
            raise InvalidInputError(
                f"the coefficient of {word_text(word)} is {value}, but an observable's must be real"
            )
    return tuple((word, sums[word, *rest].real, *rest) for word, *rest in sorted(sums)) or (((), 0.0),)


def as_dict(observable: Observable) -> dict[Key, float]:
    """What `checked_observable` makes the same one of."""
    return {(word_text(word), *own[0]) if own else word_text(word): value for word, value, *own in observable}
