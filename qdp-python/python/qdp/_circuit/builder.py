"""A circuit while it is built."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from qdp._arguments import MAX_QUBITS, MAX_STATE_QUBITS, choice, integer_in_range
from qdp._cached import cached_property
from qdp._circuit.channel_methods import ChannelMethods
from qdp._circuit.channels import check_strengths
from qdp._circuit.expressions import Graph
from qdp._circuit.gate_methods import Angle
from qdp._circuit.method import Method
from qdp._circuit.named import NAMED
from qdp._circuit.operations import CHANNELS, MAX_GATES, Operation
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise
from qdp._errors import InvalidInputError
from qdp.encodings import _Encoding

_NAME = "the circuit"
#: The most features, and the most weights; and the most of them that can be had as symbols.
_MAX_SYMBOLS, _MAX_LISTED = 1 << 28, 1 << 24


def empty_program(qubits: Any, features: Any, weights: Any, start: Any, bit_order: Any) -> Program:
    """Checks the arguments of a new circuit."""
    qubits = integer_in_range("num_qubits", qubits, 1, MAX_QUBITS)
    features = integer_in_range("num_features", features, 0, 1 << MAX_STATE_QUBITS)
    weights = integer_in_range("num_weights", weights, 0, _MAX_SYMBOLS)
    if not isinstance(start, str | _Encoding | None):
        raise InvalidInputError(
            f"start must be the name of an encoding or an object from qdp.encodings, not {start!r}"
        )
    program = Program(_NAME)
    if start is not None:
        program = choice("start", start, NAMED) if isinstance(start, str) else start._program
        fitted = program.fitted(features, qubits)
        fitted.fit_qubits(features, qubits)
        program = dataclasses.replace(program, start=fitted.start)
    if not isinstance(program.start, Normalise):
        integer_in_range("num_features", features, 0, _MAX_SYMBOLS)
    own = "big" if program.is_big_endian else "little"
    order = own if bit_order is None else choice("bit_order", bit_order, {"little": "little", "big": "big"})
    if order != own and start is not None and not isinstance(program.start, Normalise):
        raise InvalidInputError(
            f"the start {program.name} has the bit order {own!r}, but bit_order is {order!r}; leave "
            "bit_order out"
        )
    return dataclasses.replace(
        program,
        name=_NAME,
        is_big_endian=order == "big",
        features=features,
        qubits=qubits,
        weight_count=weights,
    )


class Builder(ChannelMethods, Method):
    """Copies share their program, and with it all that has been compiled, until one of them gets a further
    gate."""

    #: The ancillas that gates may name, while a converter writes them.
    _reach = 0

    def __init__(
        self,
        num_qubits: int,
        num_features: int = 0,
        num_weights: int = 0,
        *,
        start: Any = None,
        bit_order: str | None = None,
    ) -> None:
        program = empty_program(num_qubits, num_features, num_weights, start, bit_order)
        self._take(program, start.lower() if isinstance(start, str) else start, None)

    def _take(self, program: Program, start: Any, values: np.ndarray[Any, Any] | None) -> Self:
        """`start` is as the user gave it, and `values` are those of bound weights."""
        self._known, self._is_current, self._start, self._values = program, True, start, values
        self._bound: Program | None = None
        self._stamp = self._serial = self._register()
        return self

    @classmethod
    def _of(cls, program: Program, start: Any, values: np.ndarray[Any, Any] | None) -> Self:
        return cls.__new__(cls)._take(program, start, values)

    def _with_start(self, start: Any, qubits: Sequence[int]) -> Self:
        """The same gates after a start on these qubits, which has the lowest bits of an index at first."""
        own, count = self._unbound, self.num_qubits
        empty = empty_program(count, own.features, own.weight_count, start, self.bit_order)
        held, swaps = list(range(count)), list[Operation]()
        for wanted, qubit in enumerate(qubits, count - len(qubits) if own.is_big_endian else 0):
            if (place := held.index(wanted)) != qubit:
                held[place], held[qubit] = held[qubit], held[place]
                swaps.append(Operation("swap", (place, qubit)))
        program = dataclasses.replace(
            empty, ancillas=own.ancillas, entries=own.entries, operations=(*swaps, *own.operations)
        )
        return self._of(program, start, self._values)

    def _with_ancillas(self, count: int) -> int:
        """Adds so many, and gives the number of the first."""
        first = self.num_qubits + self._known.ancillas
        integer_in_range("the count of qubits and ancillas", first + count, 1, MAX_QUBITS)
        self._known = dataclasses.replace(self._known, ancillas=self._known.ancillas + count)
        return first

    def _new_ancilla(self) -> int:
        """Gates may name it until `_finished`."""
        self._reach += 1
        return self._with_ancillas(1)

    def _finished(self) -> Self:
        self._reach = 0
        return self

    @cached_property
    def _draft(self) -> tuple[Graph, list[Operation]]:
        return Graph(self._known.entries), list(self._known.operations)

    @property
    def _unbound(self) -> Program:
        if not self._is_current:
            self._known, self._bound, self._is_current = self._known.with_operations(*self._draft), None, True
        return self._known

    @property
    def _program(self) -> Program:
        program = self._unbound
        if self._values is None:
            return program
        self._bound = self._bound or program.bind(self._values)
        return self._bound

    @property
    def num_qubits(self) -> int:
        return self._known.qubits or 0

    @property
    def num_features(self) -> int:
        return self._known.features or 0

    @property
    def num_weights(self) -> int:
        return self._known.weight_count if self._values is None else 0

    @property
    def start(self) -> Any:
        return self._start

    @property
    def bit_order(self) -> str:
        return "big" if self._known.is_big_endian else "little"

    def _symbols(self, leaf: str, count: int) -> np.ndarray[Any, Any]:
        if count > _MAX_LISTED:
            raise InvalidInputError(f"gates can use the {leaf}s only where there are at most {_MAX_LISTED:,}")
        return self._draft[0].symbols(leaf, count)

    @cached_property
    def features(self) -> np.ndarray[Any, Any]:
        """A symbol for each value of a row."""
        return self._symbols("feature", self.num_features)

    @cached_property
    def weights(self) -> np.ndarray[Any, Any]:
        """A symbol for each weight."""
        return self._symbols("weight", self.num_weights)

    def _checked_qubits(self, name: str, qubits: Sequence[Any]) -> tuple[int, ...]:
        count = (self._known.qubits or 0) + self._reach
        if len(qubits) == 1 and type(qubits[0]) is int and 0 <= qubits[0] < count:
            return (qubits[0],)
        for qubit in qubits:
            is_whole = type(qubit) is int or (not isinstance(qubit, bool) and hasattr(qubit, "__index__"))
            if not (is_whole and 0 <= qubit < count and qubit == int(qubit)):
                raise InvalidInputError(
                    f"{name} is given the qubit {qubit!r}, but the qubits are 0 to {count - 1}"
                )
        numbers = tuple(map(operator.index, qubits))
        if len(set(numbers)) < len(numbers):
            raise InvalidInputError(f"{name} is given the qubit {max(numbers, key=numbers.count)} twice")
        return numbers

    def _operation(
        self,
        name: str,
        angles: Sequence[Angle],
        qubits: Sequence[Any],
        controls: Sequence[Any],
        argument: Any = None,
    ) -> Operation:
        graph, count = self._draft[0], len(controls)
        what = f"the {'strength' if name in CHANNELS else 'angle'} of {name}"
        places = tuple([graph.place_of(angle, what) for angle in angles])
        checked = self._checked_qubits(name, (*controls, *qubits))
        operation = Operation(name, checked[count:], checked[:count], places, argument)
        if name in CHANNELS:
            check_strengths(operation, graph.entries)
        return operation

    def _extend(self, added: Sequence[Operation]) -> Self:
        operations = self._draft[1]
        if len(operations) + len(added) > MAX_GATES:
            raise InvalidInputError(f"a circuit can have at most {MAX_GATES:,} gates")
        operations += added
        self._is_current, self._stamp = False, f"{self._serial} {len(operations)}"
        return self

    @contextlib.contextmanager
    def _inverting(self) -> Iterator[None]:
        """The gates that are added inside are replaced by their inverse."""
        graph, operations = self._draft
        first = len(operations)
        yield
        operations[first:] = [each.inverted(graph) for each in reversed(operations[first:])]

    def __len__(self) -> int:
        """The number of gates."""
        return len(self._known.operations if self._is_current else self._draft[1])

    def __bool__(self) -> bool:
        return True
