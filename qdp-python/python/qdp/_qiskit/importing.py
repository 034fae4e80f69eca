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
from qdp._circuit.outcomes import Outcomes, Step
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._qiskit import conditions
from qdp._qiskit.angles import as_angle
from qdp._qiskit.noise import Noise, kraus_matrices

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


def _bits_read(step: Any) -> list[Any]:
    """A block has bits of its own, which stand for the step's."""
    return [*step.clbits, *conditions.bits_of(step.operation.condition)] if step.name == "if_else" else []


class Converter:
    """Writes Qiskit's steps into a circuit. With `noise`, each step is followed by its error."""

    def __init__(self, circuit: Builder, symbols: dict[str, Any], noise: Noise | None = None) -> None:
        self._circuit, self._symbols, self._noise = circuit, symbols, noise
        #: The qubits that may have left |0⟩.
        self._used: set[int] = set()
        self._is_inverting = False
        self._outcomes = Outcomes(circuit, [])
        #: The controls that are measured bits.
        self._measured: set[int] = set()
        #: Those of an amplitude start, if there is one.
        self.start_qubits: Sequence[int] = ()

    def _angle(self, value: Any) -> Any:
        return as_angle(value, self._symbols)

    def add_whole(self, source: Any, qubits: Sequence[int], results: Iterable[Any] = ()) -> dict[Any, int]:
        """Adds a circuit that may measure. Gives the qubit that holds each classical bit among `results`."""
        places, data = dict(zip(source.qubits, qubits, strict=True)), [*source.data]
        is_measuring = [step.name == "measure" and is_standard(step.operation) for step in data]
        steps = (
            [
                Step(
                    () if is_idle(step.operation) else [places[own] for own in step.qubits],
                    step.clbits[0] if measures else None,
                    _bits_read(step),
                )
                for step, measures in zip(data, is_measuring, strict=True)
            ]
            if any(is_measuring)
            else []
        )
        self._outcomes = outcomes = Outcomes(self._circuit, steps, results)
        self._add_phase(source, ())
        for at, step in enumerate(data):
            own = [places[qubit] for qubit in step.qubits]
            if not is_measuring[at]:
                self.add_step(step, own, (), None)
            elif own[0] >= 0:
                if self._noise and outcomes.matters(at, own[0]):
                    self._noise.add_after(self._circuit, step.operation, own)
                outcomes.measure(
                    at, own[0], step.clbits[0], self._noise.flips(own[0]) if self._noise else None
                )
        return outcomes.holders

    def _add_phase(self, source: Any, controls: Sequence[int]) -> None:
        if isinstance(source.global_phase, ParameterExpression) or source.global_phase:
            self._circuit._add("global_phase", [self._angle(source.global_phase)], (), controls)

    def _add_circuit(
        self, source: Any, qubits: Sequence[int], controls: Sequence[int], bits: dict[Any, Any] | None = None
    ) -> None:
        """A gate's definition or, with the outermost circuit's bit for each of its own, a block of a
        condition."""
        self._add_phase(source, controls)
        places = dict(zip(source.qubits, qubits, strict=True))
        for step in source.data:
            own = [places[qubit] for qubit in step.qubits]
            if bits is not None:
                self.add_step(step, own, controls, bits)
            elif not is_idle(step.operation):
                self._add_operation(step.operation, own, controls)

    def add_step(
        self, step: Any, qubits: Sequence[int], controls: Sequence[int], bits: dict[Any, Any] | None
    ) -> None:
        """One that a device would run as it is."""
        operation, outer = step.operation, (lambda bit: bit) if bits is None else bits.__getitem__
        if isinstance(operation, qiskit.circuit.IfElseOp):
            read = conditions.bits_of(operation.condition)
            for block, wanted in zip(operation.blocks, (True, False), strict=False):

                def is_met(values: dict[Any, int], wanted: bool = wanted) -> bool:
                    return (
                        bool(
                            conditions.value_of(
                                operation.condition, {bit: values[outer(bit)] for bit in read}
                            )
                        )
                        == wanted
                    )

                for own in self._outcomes.cases(map(outer, read), is_met):
                    if {*own} & {*controls}:
                        raise InvalidInputError(
                            "an if_test inside another must read other bits; join the two conditions"
                        )
                    self._measured.update(own)
                    self._add_circuit(
                        block,
                        qubits,
                        [*controls, *own],
                        dict(zip(block.clbits, map(outer, step.clbits), strict=True)),
                    )
                    self._measured.difference_update(own)
            return
        if not is_idle(operation):
            self._add_operation(operation, qubits, controls)
        if self._noise and min(qubits, default=-1) >= 0 and operation.name != "barrier":
            before = len(self._circuit)
            self._noise.add_after(self._circuit, operation, qubits, controls)
            self._used.update(qubits if len(self._circuit) > before else ())

    def _add_unitary(self, matrix: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        self._circuit.unitary(
            matrix, qubits[:: -1 if self._circuit.bit_order == "big" else 1], controls=controls
        )

    def _add_noise(self, operation: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        """Aer's error has Kraus matrices for a definition too, but those lack its rarest branches."""
        if self._is_inverting or not self._measured.issuperset(controls):
            raise InvalidInputError(
                f"the step {operation.name!r} is not a unitary gate, so it has no inverse and no control"
            )
        if operation.name == "reset":
            self._circuit._add("reset", (), qubits, controls)
        elif (error := getattr(operation, "_quantum_error", None)) is not None:
            self._circuit._add_kraus(kraus_matrices(error.to_dict(), len(qubits)), qubits[::-1], controls)
        else:
            self._circuit._add_kraus(operation.params, qubits[::-1], controls)

    def _check_leading(self, name: str, qubits: Sequence[int], controls: Sequence[int]) -> None:
        if controls or self._is_inverting or self._used.intersection(qubits):
            raise InvalidInputError(
                f"the step {name!r} is not a unitary gate, so it must come before all gates on its qubits"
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
            self._add_unitary(Operator(AnnotatedOperation(base, modifiers)).data, qubits, controls)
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
            cause = "it may be a gate, a channel, a reset, or an if_test of measurements outside any block"
        except (qiskit.QiskitError, TypeError, ValueError, RuntimeError) as error:
            cause = "bind its parameters" if _has_parameters(operation) else str(error)
        raise InvalidInputError(
            f"the step {operation.name!r} is not a unitary gate with a definition; {cause}"
        )

    def _add_operation(self, operation: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        circuit, name = self._circuit, operation.name
        is_reset = name == "reset" and is_standard(operation)
        if is_reset and not (controls or self._is_inverting or qubits[0] in self._used):
            return
        if (
            is_reset
            or (name == "kraus" and not isinstance(operation, Gate))
            or hasattr(operation, "_quantum_error")
        ):
            self._add_noise(operation, qubits, controls)
        elif is_standard(operation) and (name in BASES or name in CONTROLLED):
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
            self._add_unitary(operation.to_matrix(), qubits, controls)
        elif isinstance(operation, PauliEvolutionGate):
            self._add_evolution(operation, qubits, controls)
        elif is_instance(operation, *_RAW_FEATURES) and _has_parameters(operation):
            self._add_raw_features(operation, qubits, controls)
        else:
            return self._add_circuit(self._definition(operation), qubits, controls)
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
    model: Any = None,
    results: Iterable[Any] = (),
) -> tuple[B, dict[Any, int]]:
    """With the circuit comes the qubit or ancilla that holds each classical bit among `results`.

    Args:
        kept: The qubits that become ours, if the others are idle.
        model: An Aer noise model, whose errors follow the steps that it names.
    """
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
    converter = Converter(circuit, symbols, model and Noise(model, [*places]))
    holders = converter.add_whole(
        source, [places.get(qubit, -1) for qubit in range(source.num_qubits)], results
    )
    start = converter.start_qubits
    return circuit._with_start("amplitude", start) if start else circuit._finished(), holders
