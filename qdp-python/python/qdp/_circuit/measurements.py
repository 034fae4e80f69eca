"""What is read from a state."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qdp._errors import InvalidInputError

#: Of a reduced density matrix.
MAX_MATRIX_QUBITS = 6
#: Qubits in rising order, each with "X", "Y" or "Z".
Word: TypeAlias = tuple[tuple[int, str], ...]
#: The stored form of a matrix's elements.
ELEMENT = np.dtype([("line", "<u8"), ("column", "<u8"), ("value", "<c16")])


class Matrix(NamedTuple):
    """A sparse Hermitian matrix. The first qubit is the least significant bit of its indices."""

    qubits: tuple[int, ...]
    #: The elements are those of a column vector, and the matrix is that times its adjoint.
    is_projector: bool
    #: In Base64.
    elements: str

    @classmethod
    def of(cls, qubits: Iterable[int], lines: Any, columns: Any, values: Any) -> Matrix:
        """Without columns, it is the projector on a vector."""
        elements = np.zeros(len(lines), ELEMENT)
        elements["line"], elements["value"] = lines, values
        elements["column"] = 0 if columns is None else columns
        return cls(tuple(map(int, qubits)), columns is None, base64.b64encode(elements.tobytes()).decode())

    def decoded(self) -> Any:
        return np.frombuffer(base64.b64decode(self.elements), ELEMENT)


#: A word, its coefficient, and any matrix on other qubits that it is multiplied by.
Term: TypeAlias = tuple[Word, float, *tuple[Matrix, ...]]
#: A real sum.
Observable: TypeAlias = tuple[Term, ...]


@dataclass(frozen=True)
class Sums:
    """The expectation values of these."""

    observables: tuple[Observable, ...]


@dataclass(frozen=True)
class Marginal:
    """The density matrix of some qubits, or only its diagonal."""

    qubits: tuple[int, ...]
    is_matrix: bool


@dataclass(frozen=True)
class Coefficients:
    """The expectation of every Pauli word. The low half of an index has the word's X bits, and the high half
    its Z bits, each as in a state's index."""


@dataclass(frozen=True)
class Sites:
    """The tensors of a matrix product state that has the state's overlaps, each of the shape `(bond, 2,
    bond)`."""

    bond: int


@dataclass(frozen=True)
class Outcomes:
    """Of some qubits: the outcome of each shot, or how often each outcome came."""

    qubits: tuple[int, ...]
    are_counted: bool


@dataclass(frozen=True)
class Estimate:
    """A measurement that is made from shots."""

    of: Sums | Marginal | Outcomes
    shots: int
    #: For each term of each observable in turn, the number of the group whose shots it is read from.
    groups: tuple[int, ...] = ()


Measurement: TypeAlias = Sums | Marginal | Coefficients | Sites | Outcomes | Estimate


class Readout:
    """The base of the classes of `qdp.readouts`."""

    #: The object as text, from which it can be made again.
    _literal: str

    def _measurement(self, qubits: int) -> Measurement:
        raise NotImplementedError

    def _shape(self, values: int) -> tuple[int, ...]:
        """Of a row's result, if its measurement has so many values."""
        return (values,)

    def _names(self, qubits: int) -> list[str]:
        """Of a row's real numbers, in their order."""
        raise NotImplementedError


class StandIn(Readout):
    """What stands for a whole state in a kernel matrix."""

    def __init__(self, measurement: Coefficients | Sites) -> None:
        self._own, self._literal = measurement, repr(measurement)

    def _measurement(self, qubits: int) -> Measurement:
        return self._own


#: A whole mixed state.
EVERY_WORD = StandIn(Coefficients())


def parsed_word(text: object) -> Word:
    if not isinstance(text, str) or not re.fullmatch(r"(\s*[IXYZ][0-9]{1,9})*\s*|\s*I\s*", text.upper()):
        raise InvalidInputError(f'{text!r} is no Pauli word; write each letter with its qubit, as in "Z0 X2"')
    factors = sorted((int(qubit), letter) for letter, qubit in re.findall(r"([IXYZ])([0-9]+)", text.upper()))
    if len(dict(factors)) < len(factors):
        raise InvalidInputError(f"the Pauli word {text!r} has a qubit twice")
    return tuple(factor for factor in factors if factor[1] != "I")


def word_text(word: Word) -> str:
    return " ".join(f"{letter}{qubit}" for qubit, letter in word) or "I"
