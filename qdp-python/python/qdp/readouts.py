"""What `measure` reads from each row's state.

Qubits are numbered in the encoding's own bit order, which also says whether the first of a list is the least
or the most significant bit of the result's indices. The objects are immutable, hashable and picklable.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from qdp._arguments import MAX_QUBITS, MAX_STATE_QUBITS, check_version, integer_in_range
from qdp._circuit.gate_methods import listed
from qdp._circuit.measurements import (
    MAX_MATRIX_QUBITS,
    Marginal,
    Measurement,
    Observable,
    Outcomes,
    Readout,
    Sums,
    word_text,
)
from qdp._circuit.observables import as_dict, check_width, checked_observable, is_instance, qiskit_width
from qdp._errors import InvalidInputError

__all__ = ["BlochVectors", "DensityMatrix", "Expectations", "Probabilities", "Samples"]

_PICKLE_VERSION = 2


class _Value(Readout):
    _arguments: tuple[Any, ...]

    def _set(self, *arguments: Any, **attributes: Any) -> None:
        """The arguments are plain data that gives the same object again."""
        attributes |= {"_arguments": arguments, "_literal": repr((type(self).__name__, *arguments))}
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a read-out cannot be changed; make a new one")

    def __eq__(self, other: object) -> bool:
        return self._literal == other._literal if isinstance(other, _Value) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._literal)

    def __reduce__(self) -> tuple[type, tuple[Any, ...], dict[str, int]]:
        return type(self), self._arguments, {"version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, int]) -> None:
        check_version("read-out", state, _PICKLE_VERSION)

    def __repr__(self) -> str:
        arguments = ", ".join(repr(each) for each in self._arguments if each is not None)
        return f"{type(self).__name__}({arguments if len(arguments) < 200 else arguments[:200] + '…'})"


def _check_qubits(read: Iterable[int], qubits: int) -> None:
    if (last := max(read, default=0)) >= qubits:
        raise InvalidInputError(f"the read-out has the qubit {last}, but the qubits are 0 to {qubits - 1}")


def _of_each_qubit(letters: str, qubits: int) -> Sums:
    return Sums(tuple(((((qubit, letter),), 1.0),) for qubit in range(qubits) for letter in letters))


class Expectations(_Value):
    """Expectation values, of shape `(rows, observables)`. By default, those of Z on each qubit.

    A list gives a column for each item, and anything else one column. An observable is a word such as "Z0
    X2", a dict of words and real coefficients, a Qiskit `Pauli`, `SparsePauliOp` or `SparseObservable`, or a
    PennyLane observable, such as a `Hermitian`, a `Projector` or a `SparseHamiltonian`. One of Qiskit's must
    be as wide as the circuit.
    """

    _observables: tuple[Observable, ...] | None
    #: Those of the Qiskit observables among them.
    _widths: Sequence[int] = ()

    def __init__(self, observables: Any = None) -> None:
        if observables is None:
            self._set(None, _observables=None)
            return
        is_list = isinstance(observables, list | tuple) or is_instance(
            observables, "qiskit.quantum_info", "PauliList"
        )
        given = [*observables] if is_list else [observables]
        checked = tuple(map(checked_observable, given))
        if not checked:
            raise InvalidInputError("the list of observables is empty; give at least one")
        self._set([*map(as_dict, checked)], _observables=checked)
        self._require(sorted({*filter(None, map(qiskit_width, given))}))

    def _require(self, widths: list[int]) -> None:
        if widths:
            vars(self).update(_widths=widths, _literal=repr((type(self).__name__, *self._arguments, widths)))

    def __reduce__(self) -> tuple[type, tuple[Any, ...], dict[str, Any]]:
        return type(self), self._arguments, {"version": _PICKLE_VERSION, "widths": [*self._widths]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._require(state.get("widths", []))

    @property
    def observables(self) -> list[dict[Any, float]] | None:
        """Each as a dict of words and coefficients. The key of a term with a large matrix is a tuple."""
        return self._arguments[0] and [dict(each) for each in self._arguments[0]]

    def _measurement(self, qubits: int) -> Measurement:
        for width in self._widths:
            check_width(width, qubits)
        if self._observables is None:
            return _of_each_qubit("Z", qubits)
        for word, _, *matrices in itertools.chain(*self._observables):
            _check_qubits([*dict(word), *(qubit for own in matrices for qubit in own.qubits)], qubits)
        return Sums(self._observables)

    def _names(self, qubits: int) -> list[str]:
        if self._observables is None:
            return [f"Z{qubit}" for qubit in range(qubits)]
        words = [
            word_text(each[0][0]) for each in self._observables if len(each) == 1 and each[0][1:] == (1,)
        ]
        count = len(self._observables)
        return words if len({*words}) == count else [f"observable{place}" for place in range(count)]


class BlochVectors(_Value):
    """⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each qubit, of shape `(rows, n, 3)`."""

    def __init__(self) -> None:
        self._set()

    def _measurement(self, qubits: int) -> Measurement:
        return _of_each_qubit("XYZ", qubits)

    def _shape(self, values: int) -> tuple[int, ...]:
        return values // 3, 3

    def _names(self, qubits: int) -> list[str]:
        return [f"{letter}{qubit}" for qubit in range(qubits) for letter in "XYZ"]


def _checked_qubits(qubits: Any, most: int) -> tuple[int, ...]:
    numbers = tuple(
        integer_in_range("a qubit of the read-out", qubit, 0, MAX_QUBITS - 1) for qubit in listed(qubits)
    )
    if not 1 <= len(numbers) <= most:
        raise InvalidInputError(f"this read-out takes 1 to {most} qubits, not {len(numbers)}")
    if len(set(numbers)) < len(numbers):
        raise InvalidInputError(f"the read-out has the qubit {max(numbers, key=numbers.count)} twice")
    return numbers


class _OfOutcomes(_Value):
    """It reads the outcomes of some qubits, or of all."""

    qubits: tuple[int, ...] | None

    def __init__(self, qubits: int | Iterable[int] | None = None) -> None:
        qubits = None if qubits is None else _checked_qubits(qubits, MAX_STATE_QUBITS)
        self._set(qubits, qubits=qubits)

    def _read(self, qubits: int) -> tuple[int, ...]:
        _check_qubits(self.qubits or (), qubits)
        return self.qubits or tuple(range(qubits))


class Probabilities(_OfOutcomes):
    """The distribution of these qubits' values, of shape `(rows, 2**len(qubits))`. By default, that of
    all."""

    def _measurement(self, qubits: int) -> Measurement:
        return Marginal(self._read(qubits), False)

    def _names(self, qubits: int) -> list[str]:
        count = len(self.qubits or range(qubits))
        return [f"p_{index:0{count}b}" for index in range(1 << count)]


class Samples(_OfOutcomes):
    """The outcome of each shot, as int64 of shape `(rows, shots)`. An outcome is an index of `Probabilities`
    of the same qubits, which by default are all. It needs `shots`."""

    def _measurement(self, qubits: int) -> Measurement:
        return Outcomes(self._read(qubits), False)


class DensityMatrix(_Value):
    """The reduced density matrix of up to 6 qubits: complex, of shape `(rows, d, d)`."""

    qubits: tuple[int, ...]

    def __init__(self, qubits: int | Iterable[int]) -> None:
        qubits = _checked_qubits(qubits, MAX_MATRIX_QUBITS)
        self._set(qubits, qubits=qubits)

    def _measurement(self, qubits: int) -> Measurement:
        _check_qubits(self.qubits, qubits)
        return Marginal(self.qubits, True)

    def _shape(self, values: int) -> tuple[int, ...]:
        return (1 << len(self.qubits),) * 2

    def _names(self, qubits: int) -> list[str]:
        side = range(1 << len(self.qubits))
        return [f"rho_{row}_{column}_{part}" for row in side for column in side for part in ("real", "imag")]


_DEFAULT = Expectations()


def _checked(readout: object) -> Readout:
    if readout is None:
        return _DEFAULT
    if not isinstance(readout, Readout):
        raise InvalidInputError(
            f'readout must be an object from qdp.readouts, such as Expectations("Z0"), not {readout!r:.80}'
        )
    return readout


@functools.lru_cache(maxsize=64)
def _from_literal(text: str) -> Readout:
    name, *arguments = ast.literal_eval(text)
    readout: Readout = globals()[name](*arguments[:1])
    if isinstance(readout, Expectations) and arguments[1:]:
        readout._require(arguments[1])
    return readout
