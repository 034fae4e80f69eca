"""The way from any `encoding_method` to its program."""

import copy
import sys
from typing import Any

from qdp._circuit.circuit import Circuit
from qdp._circuit.method import Method, registered
from qdp._circuit.named import NAMED
from qdp._circuit.program import Program
from qdp._circuit.steps import OneHot
from qdp._errors import InvalidInputError
from qdp._weak import tied
from qdp.encodings import EncodingMethod, _Encoding, _from_literal

NAMES = tuple(NAMED)

#: For each living `QuantumCircuit` that has been given, by its id: a copy of it as it was then, the
#: parameters that were its weights, ours, and what removes the entry.
_converted: dict[int, tuple[Any, tuple[Any, ...], Circuit, object]] = {}


def from_qiskit(source: Any, weights: tuple[Any, ...] = ()) -> Circuit:
    if (known := _converted.get(id(source))) is not None:
        before, trained, circuit, _ = known
        is_alike = (before.qubits, before.global_phase, trained) == (
            source.qubits,
            source.global_phase,
            weights,
        )
        if is_alike and before.data == source.data:
            return circuit
    circuit = Circuit.from_qiskit(source, weights=weights)
    _converted[id(source)] = source.copy(), weights, circuit, tied(source, _converted, id(source))
    return circuit


def checked(method: object) -> EncodingMethod:
    """An object of ours, or a name in lower case."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method.lower() in NAMES:
        return method.lower()
    if isinstance(method, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())):
        return from_qiskit(method)
    if isinstance(method, type) and issubclass(method, _Encoding):
        raise InvalidInputError(f"encoding_method must be an object, not a class; write {method.__name__}()")
    raise InvalidInputError(
        f"encoding_method must be one of {', '.join(NAMES)}, an object from qdp.encodings, or a circuit, not "
        f"{method!r}"
    )


def is_method(value: object) -> bool:
    """For the message of a call that has its encoding in the wrong place."""
    kinds = Method, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())
    return value.lower() in NAMES if isinstance(value, str) else isinstance(value, kinds)


def kept(method: object) -> EncodingMethod:
    """As `checked`, but safe from the gates that a circuit gets later."""
    method = checked(method)
    return copy.copy(method) if isinstance(method, Circuit) else method


def from_stamp(stamp: str) -> EncodingMethod:
    """A name stands for itself."""
    return stamp if stamp in NAMED else registered(stamp) or _from_literal(stamp)


def program_of(method: object) -> Program:
    if type(method) is str and method in NAMED:
        return NAMED[method]
    if isinstance(method, Method):
        return method._program
    if isinstance(method, Program):
        return method
    method = checked(method)
    return NAMED[method] if isinstance(method, str) else method._program


def widths(method: EncodingMethod, qubits: int) -> tuple[int, int]:
    """The fewest and the most values in a row."""
    return program_of(method).widths(qubits)


def is_discrete(method: EncodingMethod | Program) -> bool:
    """Whether its rows are indices or bits, which have no gradient."""
    return isinstance(program_of(method).start, OneHot)
