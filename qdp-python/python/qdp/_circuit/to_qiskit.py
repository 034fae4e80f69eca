"""Our circuits as Qiskit's, in standard gates alone: its OpenQASM exporters garble others' angles."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp._circuit.content import Content
from qdp._circuit.from_qiskit import is_standard
from qdp._circuit.qiskit_angles import qiskit
from qdp._circuit.table import CONTROLLED
from qdp._circuit.unitary import rotations
from qdp._errors import InvalidInputError
from qdp._program.expressions import evaluated

# isort: split
from qiskit.circuit import ParameterVector, library
from qiskit.synthesis import OneQubitEulerDecomposer

_CLASSES = {name: gate.base_class for name, gate in library.get_standard_gate_name_mapping().items()}
_NAMES = {own: name for name, own in CONTROLLED.items()}
_WORDS = {"rx": "X", "ry": "Y", "rz": "Z", "rxx": "XX", "ryy": "YY", "rzz": "ZZ", "rzx": "ZX"}
#: The gates that turn a Pauli matrix into Z, and back.
_TO_Z = {"X": ("h", "h"), "Y": ("sx", "sxdg")}


def _quotient(left: Any, right: Any) -> Any:
    """Qiskit would write a / (-b * c) as a/-b*c."""
    return -(left / -right) if str(right).startswith("-") else left / right


#: Qiskit's expressions have NumPy's other functions.
_FUNCTIONS: dict[str, Any] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": _quotient},
    **{
        "power": operator.pow,
        "abs": abs,
        "sqrt": lambda x: x**0.5,
        "tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
    },
}


class _Writer:
    def __init__(self, qubits: int) -> None:
        self.circuit = qiskit.QuantumCircuit(qubits)

    def _expand(self, gate: Any, qubits: Sequence[int]) -> None:
        if gate.name in ("cx", "ccx", "cp", "crz") or (is_standard(gate) and len(qubits) == 1):
            self.circuit.append(gate, qubits, copy=False)
            return
        definition = gate.definition
        self.circuit.global_phase += definition.global_phase
        for step in definition.data:
            self._expand(step.operation, [qubits[definition.find_bit(qubit).index] for qubit in step.qubits])

    def _phase(self, angle: Any, ones: Sequence[int]) -> None:
        """Where all of these qubits are one."""
        if len(ones) > 2:
            self._expand(library.MCPhaseGate(angle, len(ones) - 1), ones)
        elif ones:
            self.add("p", ones[-1:], ones[:-1], [angle])
        else:
            self.circuit.global_phase += angle

    def _rotate(self, angle: Any, word: str, qubits: Sequence[int], controls: Sequence[int]) -> None:
        turned = [
            (_TO_Z[letter], [qubit]) for letter, qubit in zip(word, qubits, strict=True) if letter != "Z"
        ]
        there = [(names[0], own) for names, own in turned] + [
            ("cx", [each, qubits[-1]]) for each in qubits[:-1]
        ]
        back = [(names[1], own) for names, own in turned] + there[len(turned) :]
        for name, own in there:
            self.add(name, own)
        if qubits and len(controls) < 2:
            self.add("rz", qubits[-1:], controls, [angle])
        else:
            self._phase(-angle / 2, controls)
            if qubits:
                self._phase(angle, [*controls, qubits[-1]])
        for name, own in reversed(back):
            self.add(name, own)

    def _matrix(self, matrix: Any, qubits: Sequence[int], controls: Sequence[int]) -> None:
        *angles, phase = OneQubitEulerDecomposer("U").angles_and_phase(
            np.reshape(matrix, (2, 2)).astype(complex)
        )
        self.add("u", qubits, controls, angles)
        self._phase(phase, controls)

    def add(
        self,
        base: str,
        qubits: Sequence[int],
        controls: Sequence[int] = (),
        angles: Sequence[Any] = (),
        rest: Any = None,
    ) -> None:
        name = _NAMES.get((base, len(controls)), "") if controls else base
        if base == "global_phase":
            self._phase(angles[0], controls)
        elif name in _CLASSES:
            self.circuit.append(_CLASSES[name](*angles), [*controls, *qubits], copy=False)
        elif base in _WORDS or base == "pauli_rotation":
            self._rotate(angles[0], _WORDS.get(base, rest), qubits, controls)
        elif base == "p":
            self._phase(angles[0], [*controls, *qubits])
        elif base == "u":
            for part, angle in (("p", angles[2]), ("ry", angles[0]), ("p", angles[1])):
                self.add(part, qubits, controls, [angle])
        elif base == "x":
            self.add("h", qubits)
            self._phase(math.pi, [*controls, *qubits])
            self.add("h", qubits)
        elif base == "swap":
            self.add("cx", qubits[::-1])
            self.add("x", qubits[1:], [*controls, qubits[0]])
            self.add("cx", qubits[::-1])
        elif base == "unitary":
            for matrix, target, values in rotations(rest):
                zeros = [qubit for at, qubit in enumerate(qubits) if at != target and not values >> at & 1]
                for qubit in zeros:
                    self.add("x", [qubit])
                self._matrix(matrix, [qubits[target]], [*controls, *qubits[:target], *qubits[target + 1 :]])
                for qubit in zeros:
                    self.add("x", [qubit])
        else:
            self._matrix(_CLASSES[base]().to_matrix(), qubits, controls)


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
    writer = _Writer(content.qubits)
    for base, qubits, controls, places, rest in content.operations:
        is_reversed = base == "unitary" and content.bit_order == "big"
        writer.add(base, qubits[:: -1 if is_reversed else 1], controls, [angles[at] for at in places], rest)
    return writer.circuit
