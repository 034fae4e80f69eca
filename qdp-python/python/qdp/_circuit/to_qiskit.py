"""Our circuits as Qiskit's."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from qdp._arguments import optional_module
from qdp._circuit.content import Content
from qdp._circuit.table import CONTROLLED
from qdp._circuit.unitary import matrix_of
from qdp._errors import InvalidInputError
from qdp._program.expressions import evaluated

qiskit = optional_module("qiskit", "qiskit")

from qiskit.circuit import ParameterVector, library  # noqa: E402
from qiskit.quantum_info import SparsePauliOp  # noqa: E402

_CLASSES = {name: gate.base_class for name, gate in library.get_standard_gate_name_mapping().items()}
_NAMES = {own: name for name, own in CONTROLLED.items()}
#: Qiskit's expressions have NumPy's other functions.
_FUNCTIONS: dict[str, Any] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{
        "power": operator.pow,
        "abs": abs,
        "sqrt": lambda x: x**0.5,
        "tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
    },
}


def _gate(base: str, controls: int, angles: list[Any], rest: Any) -> Any:
    if (base, controls) in _NAMES:
        return _CLASSES[_NAMES[base, controls]](*angles)
    if base == "unitary":
        gate = library.UnitaryGate(matrix_of(rest), check_input=False)
    elif base == "pauli_rotation" and rest:
        gate = library.PauliEvolutionGate(SparsePauliOp(rest[::-1]), angles[0] / 2)
    else:
        gate = _CLASSES[base](*angles) if base in _CLASSES else library.GlobalPhaseGate(-angles[0] / 2)
    return gate.control(controls, annotated=False) if controls else gate


def converted(content: Content, values: np.ndarray[Any, Any] | None) -> Any:
    if content.start is not None:
        raise InvalidInputError(
            f"to_qiskit takes a circuit of gates alone, but this has start={content.start!r}"
        )
    leaves = {
        "feature": ParameterVector("x", content.features),
        "weight": ParameterVector("θ", content.weights) if values is None else values.tolist(),
    }
    angles = evaluated(
        content.entries,
        lambda name, value: value if name == "constant" else leaves[name][value],
        lambda name: _FUNCTIONS.get(name) or getattr(np, name),
    )
    circuit = qiskit.QuantumCircuit(content.qubits)
    for base, qubits, controls, places, rest in content.operations:
        is_reversed = base == "unitary" and content.bit_order == "big"
        gate = _gate(base, len(controls), [angles[place] for place in places], rest)
        circuit.append(gate, [*controls, *qubits[:: -1 if is_reversed else 1]], copy=False)
    return circuit
