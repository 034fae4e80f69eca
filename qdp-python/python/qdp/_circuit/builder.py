"""A circuit while it is built."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from qdp._cached import cached_property
from qdp._circuit.content import Content, empty_content
from qdp._circuit.gate_methods import Angle, GateMethods
from qdp._circuit.table import CONTROLLED, Operation, inverted
from qdp._errors import InvalidInputError
from qdp._program.expressions import Graph
from qdp._program.gates import MAX_GATES
from qdp._program.method import Method
from qdp._program.program import Program

#: The most features or weights that can be had as symbols.
_MAX_LISTED = 1 << 24


class Builder(GateMethods, Method):
    """Copies share their content, and with it all that has been compiled, until one of them gets a further
    gate."""

    def __init__(
        self,
        num_qubits: int,
        num_features: int = 0,
        num_weights: int = 0,
        *,
        start: Any = None,
        bit_order: str | None = None,
    ) -> None:
        self._take(empty_content(num_qubits, num_features, num_weights, start, bit_order), None)

    def _take(self, content: Content, values: np.ndarray[Any, Any] | None) -> Self:
        """`values` are those of bound weights."""
        self._known, self._is_current, self._values = content, True, values
        self._bound: Program | None = None
        self._stamp = self._serial = self._register()
        return self

    def _with_start(self, start: Any, qubits: Sequence[int]) -> Self:
        """The same gates after a start on these qubits, which has the lowest bits of an index at first."""
        own = self._content
        checked = empty_content(own.qubits, own.features, own.weights, start, own.bit_order)
        held, swaps = list(range(own.qubits)), list[Operation]()
        for wanted, qubit in enumerate(qubits, own.qubits - len(qubits) if own.bit_order == "big" else 0):
            if (place := held.index(wanted)) != qubit:
                held[place], held[qubit] = held[qubit], held[place]
                swaps.append(("swap", (place, qubit), (), (), None))
        content = dataclasses.replace(own, start=checked.start, operations=(*swaps, *own.operations))
        return type(self).__new__(type(self))._take(content, self._values)

    @cached_property
    def _draft(self) -> tuple[Graph, list[Operation]]:
        return Graph(self._known.entries), list(self._known.operations)

    @property
    def _content(self) -> Content:
        if not self._is_current:
            self._known, self._bound, self._is_current = self._known.with_operations(*self._draft), None, True
        return self._known

    @property
    def _program(self) -> Program:
        program = self._content.program
        if self._values is None:
            return program
        self._bound = self._bound or program.bind(self._values)
        return self._bound

    @property
    def num_qubits(self) -> int:
        return self._known.qubits

    @property
    def num_features(self) -> int:
        return self._known.features

    @property
    def num_weights(self) -> int:
        return self._known.weights if self._values is None else 0

    @property
    def start(self) -> Any:
        return self._known.start

    @property
    def bit_order(self) -> str:
        return self._known.bit_order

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
        count = self._known.qubits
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

    def _add(
        self,
        name: str,
        angles: Sequence[Angle],
        groups: Sequence[Sequence[Any]],
        controls: Sequence[Any] = (),
        rest: Any = None,
    ) -> Self:
        (graph, operations), (base, leading) = self._draft, CONTROLLED.get(name, (name, 0))
        if len(operations) + len(groups) > MAX_GATES:
            raise InvalidInputError(f"a circuit can have at most {MAX_GATES:,} gates")
        places, count = (
            tuple([graph.place_of(angle, f"the angle of {name}") for angle in angles]),
            len(controls) + (leading or 0),
        )
        checked = [self._checked_qubits(name, (*controls, *group)) for group in groups]
        operations += [(base, qubits[count:], qubits[:count], places, rest) for qubits in checked]
        self._is_current, self._stamp = False, f"{self._serial} {len(operations)}"
        return self

    @contextlib.contextmanager
    def _inverting(self) -> Iterator[None]:
        """The gates that are added inside are replaced by their inverse."""
        graph, operations = self._draft
        first = len(operations)
        yield
        operations[first:] = [inverted(each, graph) for each in reversed(operations[first:])]

    def __len__(self) -> int:
        """The number of gates."""
        return len(self._known.operations if self._is_current else self._draft[1])

    def __bool__(self) -> bool:
        return True
