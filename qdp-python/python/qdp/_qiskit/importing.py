"""Qiskit's circuits as ours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import qiskit
from qiskit.circuit import (
    AnnotatedOperation,
    ControlledGate,
    ControlModifier,
    Gate,
    Instruction,
    InverseModifier,
    Parameter,
    ParameterExpression,
)
from qiskit.circuit.library import PauliEvolutionGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, SparsePauliOp

from qdp._circuit.builder import Builder
from qdp._circuit.observables import is_instance
from qdp._circuit.operations import BASES, CONTROLLED
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._qiskit.angles import as_angle

B = TypeVar("B", bound=Builder)

STANDARD = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}
_IGNORED = ("barrier", "id", "delay")
_RAW_FEATURES = "qiskit_machine_learning.circuit.library.raw_feature_vector", "ParameterizedInitialize"


def is_standard(operation: Any) -> bool:
    """A user's gate may have a standard one's name."""
    return isinstance(operation, Instruction) and STANDARD.get(operation.name) is operation.base_class


def is_idle(operation: Any) -> bool:
    return operation.name in _IGNORED and (
        is_standard(operation) or isinstance(operation, qiskit.circuit.Barrier)
    )


def _has_parameters(operation: Any) -> bool:
    values = getattr(operation, "params", ())
    return any(isinstance(value, ParameterExpression) and value.parameters for value in values)


class _Converter:
    def __init__(self, circuit: Builder, symbols: dict[str, Any]) -> None:
        self._circuit, self._symbols = circuit, symbols
        #: The qubits that may have left |0⟩.
        self._used: set[int] = set()
        self._is_inverting = False
        #: Those of an amplitude start, if there is one.
        self.start_qubits: Sequence[int] = ()

    def _angle(self, value: Any) -> Any:
        return as_angle(value, self._symbols)

    def add_circuit(
        self, source: Any, qubits: Sequence[int], controls: Sequence[int], measured: set[int] | None = None
    ) -> None:
        """Measurements are allowed only with `measured`, which collects their qubits."""
        if isinstance(source.global_phase, ParameterExpression) or source.global_phase:
            self._circuit._add("global_phase", [self._angle(source.global_phase)], (), controls)
        places = dict(zip(source.qubits, qubits, strict=True))
        for step in source.data:
            own, operation = [places[qubit] for qubit in step.qubits], step.operation
            if operation.name == "measure" and measured is not None and is_standard(operation):
                measured.update(own)
            elif not is_idle(operation):
                if measured and (again := measured.intersection(own)):
                    raise InvalidInputError(
                        f"qubit {min(again)} has {operation.name} after its measure; only final measurements "
                        "are ignored"
                    )
                self._add_operation(operation, own, controls)

    def _check_leading(self, name: str, qubits: Sequence[int], controls: Sequence[int]) -> None:
        if controls or self._is_inverting or self._used.intersection(qubits):
            raise InvalidInputError(
                f"the step {name!r} is not a unitary gate, so it must come before all gates on its qubits"
                + "; use prepare_state" * (name == "initialize")
            )

    def _add_raw_features(self, operation: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        self._check_leading("raw_feature_vector", qubits, controls)
        given = [
            self._symbols[each.name] if isinstance(each, Parameter) else None for each in operation.params
        ]
        if self.start_qubits or [*map(id, given)] != [*map(id, self._circuit.features)]:
            raise InvalidInputError(
                "a raw_feature_vector can be only the one start of a circuit, whose parameters are all of "
                "the features, in their order"
            )
        self.start_qubits = qubits

    @contextmanager
    def _controlled(self, qubits: Sequence[int], state: int) -> Iterator[None]:
        zeros = [qubit for place, qubit in enumerate(qubits) if not state >> place & 1]
        self._circuit.x(zeros)
        yield
        self._circuit.x(zeros)

    def _add_modified(
        self, base: Any, modifiers: list[Any], qubits: Sequence[int], controls: Sequence[int]
    ) -> None:
        """The last modifier is the outermost."""
        if not modifiers:
            return self._add_operation(base, qubits, controls)
        *inner, last = modifiers
        if isinstance(last, ControlModifier):
            own, targets = qubits[: last.num_ctrl_qubits], qubits[last.num_ctrl_qubits :]
            with self._controlled(own, last.ctrl_state):
                self._add_modified(base, inner, targets, [*controls, *own])
        elif isinstance(last, InverseModifier) or last.power < 0 == last.power % 1:
            inner += [] if isinstance(last, InverseModifier) else [type(last)(-last.power)]
            was_inverting, self._is_inverting = self._is_inverting, True
            with self._circuit._inverting():
                self._add_modified(base, inner, qubits, controls)
            self._is_inverting = was_inverting
        elif len(qubits) <= MAX_UNITARY_QUBITS and not _has_parameters(base):
            self._circuit.unitary(
                Operator(AnnotatedOperation(base, modifiers)).data, qubits, controls=controls
            )
        elif last.power % 1 == 0:
            for _ in range(int(last.power)):
                self._add_modified(base, inner, qubits, controls)
        else:
            raise InvalidInputError(
                f"the power {last.power} of {base.name!r} is a root, which a circuit takes only of a "
                f"constant gate on up to {MAX_UNITARY_QUBITS} qubits"
            )

    def _add_evolution(self, gate: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        """Its definition is a product formula, which differs from its matrix unless the terms commute."""
        parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
        total: Any = sum(
            each if isinstance(each, SparsePauliOp) else SparsePauliOp.from_sparse_observable(each)
            for each in parts
        )
        if not all(total.paulis.commutes(pauli).all() for pauli in total.paulis):
            raise InvalidInputError(
                "a PauliEvolution gate has terms that do not commute; call decompose() on the circuit to "
                "take its product formula"
            )
        for letters, places, coefficient in total.to_sparse_list():
            angle = 2 * self._angle(coefficient) * self._angle(gate.time)
            self._circuit._add(
                "pauli_rotation", [angle], [qubits[place] for place in places], controls, letters
            )

    def _definition(self, operation: Any) -> Any:
        """Qiskit's transpiler knows the operations that have none."""
        try:
            if (definition := getattr(operation, "definition", None)) is not None:
                return definition
            if isinstance(operation, Gate) or not isinstance(operation, Instruction):
                alone = qiskit.QuantumCircuit(operation.num_qubits)
                alone.append(operation, alone.qubits)
                options = {"optimization_level": 0, "qubits_initially_zero": False}
                return qiskit.transpile(alone, basis_gates=["u", "cx"], **options)
            cause = "a circuit takes only gates, barriers and final measurements"
        except (qiskit.QiskitError, TypeError, ValueError, RuntimeError) as error:
            cause = "bind its parameters" if _has_parameters(operation) else str(error)
        raise InvalidInputError(
            f"the step {operation.name!r} is not a unitary gate with a definition; {cause}"
        )

    def _add_operation(self, operation: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        circuit, name = self._circuit, operation.name
        if name == "reset" and is_standard(operation):
            return self._check_leading(name, qubits, controls)
        if is_standard(operation) and (name in BASES or name in CONTROLLED):
            circuit._add(name, [*map(self._angle, operation.params)], qubits, controls)
        elif isinstance(operation, AnnotatedOperation):
            self._add_modified(operation.base_op, [*operation.modifiers], qubits, controls)
        elif (
            isinstance(operation, ControlledGate)
            and is_standard(base := operation.base_gate)
            and (base.num_qubits + operation.num_ctrl_qubits, len(base.params))
            == (len(qubits), len(operation.params))
            and base.name not in ("u", "id")  # A controlled U may have a phase besides.
        ):
            control = ControlModifier(operation.num_ctrl_qubits, operation.ctrl_state)
            self._add_modified(base, [control], qubits, controls)
        elif (
            isinstance(operation, Gate)
            and not (is_standard(operation) or _has_parameters(operation))
            and 0 < len(qubits) <= MAX_UNITARY_QUBITS
            and (hasattr(operation, "__array__") or isinstance(operation, PauliEvolutionGate))
        ):
            circuit.unitary(operation.to_matrix(), qubits, controls=controls)
        elif isinstance(operation, PauliEvolutionGate):
            self._add_evolution(operation, qubits, controls)
        elif is_instance(operation, *_RAW_FEATURES) and _has_parameters(operation):
            self._add_raw_features(operation, qubits, controls)
        else:
            if isinstance(operation, qiskit.circuit.library.Initialize):
                self._check_leading(name, qubits, controls)
            return self.add_circuit(self._definition(operation), qubits, controls)
        self._used.update(qubits, controls)


def _names(option: str, given: Iterable[Any], known: list[str]) -> list[str]:
    """A parameter that the circuit lacks may hold a place, but a name that it lacks is a slip."""
    items = [given] if isinstance(given, str | Parameter) else [*given]
    for item in items:
        if not isinstance(item, Parameter) and not (isinstance(item, str) and item in known):
            raise InvalidInputError(f"{option} has {item!r}, which is no parameter of the circuit")
    return [getattr(item, "name", item) for item in items]


def converted(
    kind: type[B],
    source: Any,
    features: Iterable[Any] | None,
    weights: Iterable[Any] | None,
    kept: Sequence[int] | None = None,
) -> B:
    """`kept` are the qubits that become ours, if the others are idle."""
    if not isinstance(source, qiskit.QuantumCircuit):
        raise UnsupportedTypeError(f"from_qiskit takes a QuantumCircuit, not {type(source).__name__}")
    known = [parameter.name for parameter in source.parameters]
    trained = _names("weights", () if weights is None else weights, known)
    others = dict.fromkeys(known)
    for name in trained:
        others.pop(name, None)
    given = list(others) if features is None else _names("features", features, known)
    places = {qubit: place for place, qubit in enumerate(range(source.num_qubits) if kept is None else kept)}
    circuit = kind(len(places), len(given), len(trained))
    symbols = dict[str, Any]()
    for name, symbol in zip([*given, *trained], [*circuit.features, *circuit.weights], strict=True):
        if symbols.setdefault(name, symbol) is not symbol:
            raise InvalidInputError(f"the parameter {name} is listed twice in features and weights")
    if missing := [name for name in known if name not in symbols]:
        raise InvalidInputError(f"the parameter {missing[0]} is in neither features nor weights")
    converter = _Converter(circuit, symbols)
    converter.add_circuit(source, [places.get(qubit, -1) for qubit in range(source.num_qubits)], (), set())
    return circuit._with_start("amplitude", converter.start_qubits) if converter.start_qubits else circuit
