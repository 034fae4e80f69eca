"""The public circuit."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from qdp._arguments import check_version, optional_module
from qdp._circuit import text
from qdp._circuit.builder import Builder, empty_program
from qdp._circuit.channels import check_strengths, kraus_of
from qdp._circuit.expressions import Formula, Graph
from qdp._circuit.gate_methods import listed
from qdp._circuit.measurements import word_text
from qdp._circuit.operations import CHANNELS, Operation
from qdp._circuit.program import Program
from qdp._circuit.steps import Zero
from qdp._circuit.unitary import matrix_of
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs.weights import host_weights

_PICKLE_VERSION = 2


class Record(NamedTuple):
    """An operation of a circuit. Its parameters are its angles or strengths, and then any Pauli words or
    matrices."""

    name: str
    qubits: tuple[int, ...]
    controls: tuple[int, ...]
    parameters: tuple[Any, ...]


def _counted_name(operation: Operation) -> str:
    """As Qiskit names a gate with controls."""
    base = operation.as_base()
    if not operation.controls or (base.name == "x" and len(base.controls) > 2):
        return "mcx" if operation.controls else operation.name
    return ("c" * len(base.controls) if len(base.controls) < 3 else f"c{len(base.controls)}") + base.name


class Circuit(Builder):
    """Gates whose angles depend on a row's values and on weights. It can be given as any `encoding_method`.

    Args:
        num_features: The values in a row. `features` has a symbol for each.
        num_weights: `weights` has a symbol for each.
        start: A built-in encoding. The gates then act on its state of the row, and not on |0…0⟩.
        bit_order: "little" makes qubit 0 the least significant bit of a state's index, as in Qiskit, and
            "big" the most significant, as in PennyLane. By default it is the start's, and else "little".
    """

    @classmethod
    def from_qiskit(
        cls, circuit: Any, *, features: Iterable[Any] | None = None, weights: Iterable[Any] | None = None
    ) -> Self:
        """A `QuantumCircuit`'s gates. The lists have its parameters, or their names.

        By default there are no weights, and the features are the other parameters, in Qiskit's order.
        """
        from qdp._qiskit.importing import converted

        return converted(cls, circuit, features, weights)[0]

    @classmethod
    def from_pennylane(
        cls,
        function: Callable[..., Any],
        num_qubits: int,
        num_features: int,
        weight_shapes: Mapping[str, Any] | None = None,
    ) -> Self:
        """The gates of `function(inputs, **weights)`, or of a QNode, on the wires 0 to n − 1.

        The circuit equals the function on every row, or the function is refused. A QNode's transforms are
        applied. The weights are flattened in the order of `weight_shapes`.
        """
        from qdp._pennylane.tracing import traced

        return traced(cls, function, num_qubits, num_features, weight_shapes or {})

    def to_qiskit(self) -> Any:
        """A `QuantumCircuit` of standard gates with the same qubit numbers. Its parameters are the vectors x
        and θ, which all results share. An amplitude start becomes a `raw_feature_vector`."""
        from qdp._qiskit.exporting import converted

        return converted(self._with_values())

    def with_noise(self, model: Any, *, layout: Iterable[int] | None = None) -> Self:
        """A new circuit that does what this one would on a device. It has the same features, weights and
        qubit numbers.

        Args:
            model: A Qiskit back end or `Target`, for which the circuit is transpiled, or an Aer `NoiseModel`,
                into whose basis it is rewritten.
            layout: The device's qubit for each of ours.
        """
        optional_module("qiskit_aer", "aer", "qiskit-aer")
        from qdp._qiskit.devices import with_noise

        return self._of(with_noise(self._unbound, model, layout)._unbound, None, self._values)

    def draw(self, output: str = "text") -> Any:
        """Qiskit's drawing, as "text" or "mpl". Any start is a box."""
        from qdp._qiskit.drawing import drawn

        return drawn(self._with_values(), self.start, output)

    def _with_values(self) -> Program:
        return self._unbound if self._values is None else self._unbound.with_constants(self._values)

    @property
    def operations(self) -> tuple[Record, ...]:
        """The gates after any start, as they were written. An angle is a float, or prints as its formula."""
        program, graph = self._with_values(), self._draft[0]
        places = graph.extend(program.entries, graph.add)

        def record(operation: Operation) -> Record:
            name, qubits, controls, angles, argument = operation.moved(places)
            own = [
                graph.entries[at][1] if graph.entries[at][0] == "constant" else Formula(graph, at)
                for at in angles
            ]
            if name == "pauli_rotation":
                own.append(word_text(tuple(zip(qubits, argument, strict=True))))
            elif name == "unitary":
                own.append(tuple(map(tuple, matrix_of(argument).tolist())))
            elif name == "kraus":
                own += [tuple(map(tuple, matrix)) for matrix in kraus_of(operation).tolist()]
            elif name == "pauli_channel":
                words = (
                    [each for each in zip(qubits, word, strict=True) if each[1] != "I"] for word in argument
                )
                own += [word_text(tuple(word)) for word in words]
            return Record(name, qubits, controls, tuple(own))

        return tuple(map(record, program.operations))

    def count_ops(self) -> collections.OrderedDict[str, int]:
        """How often each gate stands, the most frequent first."""
        counts = collections.Counter(map(_counted_name, self._unbound.operations))
        return collections.OrderedDict(counts.most_common())

    def depth(self) -> int:
        """The length of the longest chain of gates in which each shares a qubit with the next."""
        depths = [0] * (self.num_qubits + self._known.ancillas)
        for each in self._unbound.operations:
            qubits = each.qubits + each.controls
            depth = 1 + max([depths[qubit] for qubit in qubits], default=0)
            for qubit in qubits:
                depths[qubit] = depth
        return max(depths)

    def append(
        self,
        other: Circuit,
        qubits: Iterable[int] | None = None,
        *,
        features: Any = None,
        weights: Any = None,
    ) -> Self:
        """Adds another circuit's operations, and returns this circuit.

        Args:
            qubits: Ours, for each of the other's. By default they are our first ones.
            features: A number or an expression of ours, for each of the other's. By default our first ones.
            weights: The same for its weights. They must be given if it has any.
        """
        if not isinstance(other, Circuit):
            raise UnsupportedTypeError(
                f"append takes a qdp.Circuit, not {type(other).__name__}; convert it with "
                "Circuit.from_qiskit or Circuit.from_pennylane"
            )
        if other.start is not None:
            raise InvalidInputError(
                f"a start cannot follow gates, but the other circuit has start={other.start!r}"
            )
        program, graph = other._with_values(), self._draft[0]
        given: dict[str, Any] = {
            "qubit": range(min(self.num_qubits, other.num_qubits)) if qubits is None else listed(qubits),
            "feature": self._symbols("feature", min(self.num_features, other.num_features))
            if features is None
            else listed(features),
            "weight": () if weights is None else listed(weights),
        }
        for kind, count in zip(given, (other.num_qubits, other.num_features, other.num_weights), strict=True):
            if len(given[kind]) != count:
                raise InvalidInputError(
                    f"the other circuit has {count} {kind}s, but append has {len(given[kind])} for them; "
                    f"give {kind}s= with one for each"
                )
        ours = self._checked_qubits("append", given.pop("qubit"))
        leaves = {
            kind: [graph.place_of(each, f"a {kind} of append") for each in own] for kind, own in given.items()
        }
        places = graph.extend(program.entries, lambda kind, number: leaves[kind][number])

        for each in program.operations if program.is_noisy else ():
            if each.name in CHANNELS:
                check_strengths(each.moved(places), graph.entries)
        if program.ancillas:
            first = self._with_ancillas(program.ancillas)
            ours += tuple(range(first, first + program.ancillas))

        def placed(operation: Operation) -> Operation:
            step = -1 if operation.name in ("unitary", "kraus") and other.bit_order != self.bit_order else 1
            return operation.moved(places)._replace(
                qubits=tuple([ours[qubit] for qubit in operation.qubits[::step]]),
                controls=tuple([ours[qubit] for qubit in operation.controls]),
            )

        return self._extend([*map(placed, program.operations)])

    def inverse(self) -> Self:
        """A new circuit that undoes this one, for the same row and weights."""
        if self.start is not None:
            raise InvalidInputError(f"only gates have an inverse, but this circuit has start={self.start!r}")
        program = self._unbound
        graph = Graph(program.entries)
        inverted = [each.inverted(graph) for each in reversed(program.operations)]
        return self._of(program.with_operations(graph, inverted), None, self._values)

    def bind(self, weights: Any) -> Self:
        """A circuit with these values in place of the weights. Nothing is compiled anew."""
        values = host_weights(weights)
        if values.shape != (self.num_weights,):
            raise InvalidInputError(
                f"the circuit has {self.num_weights} weights, so bind takes the shape ({self.num_weights},), "
                f"not {values.shape}"
            )
        return self._of(self._unbound, self._start, values if len(values) else self._values)

    def __copy__(self) -> Self:
        return self._of(self._unbound, self._start, self._values)

    def __deepcopy__(self, _: object) -> Self:
        return self.__copy__()

    def _listed_values(self) -> list[float] | None:
        return None if self._values is None else list(self._values.tolist())

    def _form(self) -> tuple[Any, ...]:
        own = self._unbound
        sizes = own.qubits, own.ancillas, own.features, own.weight_count, own.is_big_endian
        return (
            sizes,
            self.start,
            self._listed_values(),
            own.entries,
            [each.as_base() for each in own.operations],
        )

    def __eq__(self, other: object) -> bool:
        return self._form() == other._form() if isinstance(other, Circuit) else NotImplemented

    def __getstate__(self) -> dict[str, Any]:
        """The start is stored as an object, since it may hold a function."""
        gates = text.written(dataclasses.replace(self._unbound, start=Zero(), steps=()))
        return {
            "version": _PICKLE_VERSION,
            "start": self.start,
            "text": gates,
            "values": self._listed_values(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("circuit", state, _PICKLE_VERSION)
        if state["version"] == 1:
            own = state["content"]
            start, order, entries = own["start"], own["bit_order"], own["entries"]
            sizes, ancillas = (own["qubits"], own["features"], own["weights"]), 0
            operations = tuple([Operation(*each) for each in own["operations"]])
        else:
            start, gates = state["start"], text.read(state["text"])[0]
            order, entries, operations = (
                "big" if gates.is_big_endian else "little",
                gates.entries,
                gates.operations,
            )
            sizes, ancillas = (gates.qubits, gates.features, gates.weight_count), gates.ancillas
        program = dataclasses.replace(
            empty_program(*sizes, start, order), ancillas=ancillas, entries=entries, operations=operations
        )
        self._take(program, start, None if state["values"] is None else np.array(state["values"], float))

    def __repr__(self) -> str:
        start = "" if self.start is None else f", start={self.start!r}"
        return (
            f"<Circuit of {len(self)} gates: num_qubits={self.num_qubits}, num_features={self.num_features}, "
            f"num_weights={self.num_weights}{start}, bit_order={self.bit_order!r}>"
        )
