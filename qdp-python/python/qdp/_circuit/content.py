"""What a circuit holds, as immutable plain data, and the program that does it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from qdp._arguments import MAX_QUBITS, choice, integer_in_range
from qdp._cached import cached_property
from qdp._circuit.table import BASES, Operation
from qdp._errors import InvalidInputError
from qdp._program.expressions import Entry, Graph, pruned
from qdp._program.gates import GateWriter
from qdp._program.named import NAMED
from qdp._program.program import Normalise, Program
from qdp.encodings import _Encoding

NAME = "the circuit"
#: The most features, and the most weights.
_MAX_SYMBOLS = 1 << 28


@dataclass(frozen=True)
class Content:
    qubits: int
    features: int
    weights: int
    start: str | _Encoding | None
    bit_order: str
    #: Only those that the operations need, in the order of their first use.
    entries: tuple[Entry, ...] = ()
    operations: tuple[Operation, ...] = ()

    def with_operations(self, graph: Graph, operations: list[Operation]) -> Content:
        entries, places = pruned(graph.entries, (angle for each in operations for angle in each[3]))
        renumbered = tuple(
            (*each[:3], tuple([places[angle] for angle in each[3]]), each[4]) if each[3] else each
            for each in operations
        )
        return dataclasses.replace(self, entries=entries, operations=renumbered)

    @cached_property
    def program(self) -> Program:
        start = _start_program(self.start, self.features, self.qubits)
        start = dataclasses.replace(
            start, name=NAME, features=self.features, is_big_endian=self.bit_order == "big", literal=""
        )
        bits, writer = start.bits(self.qubits), GateWriter(Graph(self.entries))
        if start.gates is not None:
            writer.extend(start.gates)
        for name, qubits, controls, angles, rest in self.operations:
            own = [bits[qubit] for qubit in qubits]
            mask = sum([1 << bits[qubit] for qubit in controls])
            BASES[name].write(
                writer, own[::-1] if name == "unitary" and start.is_big_endian else own, mask, angles, rest
            )
        return dataclasses.replace(start, gates=writer.finish(self.qubits, self.weights))


def _start_program(start: str | _Encoding | None, features: int, qubits: int) -> Program:
    if start is None:
        return Program(NAME)
    program = (NAMED[start] if isinstance(start, str) else start._program).fitted(features, qubits)
    program.fit_qubits(features, qubits)
    return program


def empty_content(qubits: Any, features: Any, weights: Any, start: Any, bit_order: Any) -> Content:
    """Checks the arguments of a new circuit."""
    qubits = integer_in_range("num_qubits", qubits, 1, MAX_QUBITS)
    features = integer_in_range("num_features", features, 0, 1 << MAX_QUBITS)
    weights = integer_in_range("num_weights", weights, 0, _MAX_SYMBOLS)
    if isinstance(start, str):
        start = choice("start", start, {name: name for name in NAMED})
    elif not isinstance(start, _Encoding | None):
        raise InvalidInputError(
            f"start must be the name of an encoding or an object from qdp.encodings, not {start!r}"
        )
    program = _start_program(start, features, qubits)
    if not isinstance(program.start, Normalise):
        integer_in_range("num_features", features, 0, _MAX_SYMBOLS)
    own = "big" if program.is_big_endian else "little"
    order = own if bit_order is None else choice("bit_order", bit_order, {"little": "little", "big": "big"})
    if order != own and start is not None and not isinstance(program.start, Normalise):
        raise InvalidInputError(
            f"the start {program.name} has the bit order {own!r}, but bit_order is {order!r}; leave "
            "bit_order out"
        )
    return Content(qubits, features, weights, start, order)
