"""Qiskit's circuits as ours."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from qdp._arguments import optional_module
from qdp._circuit.builder import Builder
from qdp._circuit.table import BASES, CONTROLLED
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._errors import InvalidInputError, UnsupportedTypeError

qiskit = optional_module("qiskit", "qiskit")

from qiskit.circuit import ControlledGate, Gate, Instruction, Parameter, ParameterExpression  # noqa: E402
from qiskit.circuit.library import PauliEvolutionGate, get_standard_gate_name_mapping  # noqa: E402
from qiskit.quantum_info import SparsePauliOp  # noqa: E402

B = TypeVar("B", bound=Builder)

_STANDARD = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}
_IGNORED = ("barrier", "id", "delay")
#: By SymPy's names.
_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "tanh", "conjugate")},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "Abs": abs, "Pow": operator.pow},
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
}


def _is_standard(operation: Any) -> bool:
    """A user's gate may have a standard one's name."""
    return isinstance(operation, Instruction) and _STANDARD.get(operation.name) is operation.base_class


class _Converter:
    def __init__(self, circuit: Builder, symbols: dict[str, Any]) -> None:
        self._circuit, self._symbols, self._angles = circuit, symbols, dict[Any, Any]()

    def _from_tree(self, tree: Any) -> Any:
        if tree.is_Symbol:
            return self._symbols[tree.name]
        if tree.is_number:
            return complex(tree)
        if (name := type(tree).__name__) not in _FUNCTIONS:
            raise UnsupportedTypeError(f"an angle has the function {name}, which a circuit cannot evaluate")
        return _FUNCTIONS[name](*map(self._from_tree, tree.args))

    def _angle(self, value: Any) -> Any:
        if isinstance(value, Parameter):
            return self._symbols[value.name]
        if not isinstance(value, ParameterExpression):
            return value
        if (key := str(value)) not in self._angles:
            optional_module("sympy", "qiskit")
            self._angles[key] = self._from_tree(value.sympify()) if value.parameters else value.numeric()
        return self._angles[key]

    def add_circuit(
        self, source: Any, qubits: Sequence[int], controls: Sequence[int], measured: set[int] | None = None
    ) -> None:
        """Measurements are allowed only with `measured`, which collects their qubits."""
        if isinstance(source.global_phase, ParameterExpression) or source.global_phase:
            self._circuit._add("global_phase", [self._angle(source.global_phase)], [()], controls)
        places = dict(zip(source.qubits, qubits, strict=True))
        for step in source.data:
            own, operation = [places[qubit] for qubit in step.qubits], step.operation
            if operation.name == "measure" and measured is not None:
                measured.update(own)
            elif operation.name not in _IGNORED or getattr(operation, "definition", None) is not None:
                if measured and (again := measured.intersection(own)):
                    raise InvalidInputError(
                        f"qubit {min(again)} has {operation.name} after its measure; only final measurements "
                        "are ignored"
                    )
                self._add_operation(operation, own, controls)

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
                "pauli_rotation", [angle], [[qubits[place] for place in places]], controls, letters
            )

    def _add_operation(self, operation: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        circuit, name = self._circuit, operation.name
        if _is_standard(operation) and (name in BASES or name in CONTROLLED):
            circuit._add(name, [*map(self._angle, operation.params)], [qubits], controls)
        elif (
            isinstance(operation, ControlledGate)
            and _is_standard(base := operation.base_gate)
            and (base.num_qubits + operation.num_ctrl_qubits, len(base.params))
            == (len(qubits), len(operation.params))
            and base.name not in ("u", "id")  # A controlled U may have a phase besides.
        ):
            own, targets = qubits[: operation.num_ctrl_qubits], qubits[operation.num_ctrl_qubits :]
            zeros = [qubit for place, qubit in enumerate(own) if not operation.ctrl_state >> place & 1]
            circuit.x(zeros)
            self._add_operation(base, targets, [*controls, *own])
            circuit.x(zeros)
        elif (
            isinstance(operation, Gate)
            and not _is_standard(operation)
            and not operation.is_parameterized()
            and 0 < len(qubits) <= MAX_UNITARY_QUBITS
            and (hasattr(operation, "__array__") or isinstance(operation, PauliEvolutionGate))
        ):
            circuit.unitary(operation.to_matrix(), qubits, controls=controls)
        elif isinstance(operation, PauliEvolutionGate):
            self._add_evolution(operation, qubits, controls)
        elif not isinstance(operation, Instruction):
            alone = qiskit.QuantumCircuit(len(qubits))
            alone.append(operation, alone.qubits)
            plain = qiskit.transpile(
                alone, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
            )
            self.add_circuit(plain, qubits, controls)
        elif operation.definition is not None and name != "initialize":
            self.add_circuit(operation.definition, qubits, controls)
        else:
            hint = (
                "use prepare_state"
                if name == "initialize"
                else "a circuit takes only gates, barriers and final measurements"
            )
            raise InvalidInputError(f"the step {name!r} is not a unitary gate with a definition; {hint}")


def _names(option: str, given: Iterable[Any], known: list[str]) -> list[str]:
    """A parameter that the circuit lacks may hold a place, but a name that it lacks is a slip."""
    items = [given] if isinstance(given, str | Parameter) else [*given]
    for item in items:
        if not isinstance(item, Parameter) and not (isinstance(item, str) and item in known):
            raise InvalidInputError(f"{option} has {item!r}, which is no parameter of the circuit")
    return [getattr(item, "name", item) for item in items]


def converted(kind: type[B], source: Any, features: Iterable[Any] | None, weights: Iterable[Any] | None) -> B:
    if not isinstance(source, qiskit.QuantumCircuit):
        raise UnsupportedTypeError(f"from_qiskit takes a QuantumCircuit, not {type(source).__name__}")
    known = [parameter.name for parameter in source.parameters]
    trained = _names("weights", () if weights is None else weights, known)
    others = dict.fromkeys(known)
    for name in trained:
        others.pop(name, None)
    given = list(others) if features is None else _names("features", features, known)
    circuit = kind(source.num_qubits, len(given), len(trained))
    symbols = dict[str, Any]()
    for name, symbol in zip([*given, *trained], [*circuit.features, *circuit.weights], strict=True):
        if symbols.setdefault(name, symbol) is not symbol:
            raise InvalidInputError(f"the parameter {name} is listed twice in features and weights")
    if missing := [name for name in known if name not in symbols]:
        raise InvalidInputError(f"the parameter {missing[0]} is in neither features nor weights")
    _Converter(circuit, symbols).add_circuit(source, range(source.num_qubits), (), set())
    return circuit
