"""Users' observables, from any framework, as real sums of Pauli words."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qdp._arguments import real_number, refuse_trainable
from qdp._circuit.measurements import Observable, Word, parsed_word, word_text
from qdp._errors import InvalidInputError

_MAX_MATRIX_QUBITS = 6


def is_instance(value: object, module: str, *names: str) -> bool:
    """The module is not imported: an object's own module already has been."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def qiskit_width(observable: object) -> int | None:
    is_qiskits = is_instance(observable, "qiskit.quantum_info", "Pauli", "SparsePauliOp")
    return int(observable.num_qubits) if is_qiskits else None  # type: ignore[attr-defined]


def check_width(width: int, qubits: int) -> None:
    """A Qiskit observable of another width was written for a circuit whose qubits have other numbers."""
    if width != qubits:
        raise InvalidInputError(
            f"a Qiskit observable has {width} qubits, but the circuit has {qubits}; for a transpiled circuit "
            "give observable.apply_layout(circuit.layout), and else observable.apply_layout(None, "
            f"{qubits})"
        )


def pauli_form(operator: Any) -> Any:
    """A PennyLane operator's `PauliSentence`, if it has one or is a small Hermitian matrix."""
    if operator.pauli_rep is not None or not operator.has_matrix or len(operator.wires) > _MAX_MATRIX_QUBITS:
        return operator.pauli_rep
    refuse_trainable("the observable", matrix := operator.matrix())
    if not np.allclose(matrix := np.asarray(matrix), matrix.conj().T):
        return None
    return sys.modules["pennylane"].pauli_decompose(matrix, wire_order=operator.wires, pauli=True)


def _terms(observable: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(observable, str):
        return [(observable, 1.0)]
    if is_instance(observable, "qiskit.quantum_info", "Pauli", "SparsePauliOp"):
        listed = sys.modules["qiskit.quantum_info"].SparsePauliOp(observable).to_sparse_list()
        return [
            (word_text(tuple(zip(qubits, letters, strict=True))), value) for letters, qubits, value in listed
        ]
    if (
        is_instance(observable, "pennylane.operation", "Operator")
        and (sentence := pauli_form(observable)) is not None
    ):
        if wrong := [
            wire for wire in sentence.wires if not isinstance(wire, numbers.Integral) or int(wire) < 0
        ]:
            raise InvalidInputError(
                f"the observable {observable} has the wire {wrong[0]!r}, but wires must be qubits' numbers"
            )
        return [(word_text(tuple(word.items())), value) for word, value in sentence.items()]
    if isinstance(observable, Mapping):
        return observable.items()
    raise InvalidInputError(
        f'{observable!r:.80} is no observable; give a word such as "Z0 X2", a dict of words and '
        "coefficients, a "
        "Qiskit Pauli or SparsePauliOp, or a PennyLane operator with a Pauli form"
    )


def checked_observable(observable: Any) -> Observable:
    sums: dict[Word, complex] = {}
    for text, value in _terms(observable):
        refuse_trainable(name := f"the coefficient of {text}", value)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        parts = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
        word = parsed_word(text)
        sums[word] = sums.get(word, 0) + complex(*(real_number(name, part) for part in parts))
    largest = max(map(abs, sums.values()), default=0)
    for word, value in sums.items():
        if abs(value.imag) > 1e-12 * largest:
            raise InvalidInputError(
                f"the coefficient of {word_text(word)} is {value}, but an observable's must be real"
            )
    return tuple(sorted((word, value.real) for word, value in sums.items())) or (((), 0.0),)
