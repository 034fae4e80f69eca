"""Our circuits as Qiskit's, in standard gates alone: its OpenQASM exporters garble others' angles."""

from __future__ import annotations

import itertools
import math
import operator
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import qiskit
from qiskit.circuit import ParameterVector, library
from qiskit.synthesis import OneQubitEulerDecomposer

from qdp._arguments import optional_module
from qdp._circuit import text
from qdp._circuit.channels import as_kraus, strengths
from qdp._circuit.expressions import evaluated
from qdp._circuit.operations import BASES, CHANNELS, CONTROLLED, Operation
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise, OneHot, Zero
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._extension import native
from qdp._qiskit.importing import STANDARD, is_standard

_NAMES = {own: name for name, own in CONTROLLED.items()}
#: Parameters are equal only if these are, and two circuits that have unequal ones of one name do not compose.
_IDENTITIES = {
    "x": uuid.UUID("6f1d0c52-8a47-4be3-9c10-000000000000"),
    "θ": uuid.UUID("b93e77a4-15c6-4d08-a2f5-000000000000"),
}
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
        "index": lambda x, _: x,
        "sqrt": lambda x: x**0.5,
        "tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
    },
}


class Writer:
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
        elif name in STANDARD:
            self.circuit.append(STANDARD[name](*angles), [*controls, *qubits], copy=False)
        elif BASES[base].word or base == "pauli_rotation":
            self._rotate(angles[0], BASES[base].word or rest, qubits, controls)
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
            for matrix, target, values in native.givens_rotations(rest):
                zeros = [qubit for at, qubit in enumerate(qubits) if at != target and not values >> at & 1]
                for qubit in zeros:
                    self.add("x", [qubit])
                self._matrix(
                    np.array(matrix).view(complex),
                    [qubits[target]],
                    [*controls, *qubits[:target], *qubits[target + 1 :]],
                )
                for qubit in zeros:
                    self.add("x", [qubit])
        else:
            self._matrix(STANDARD[base]().to_matrix(), qubits, controls)

    def add_gate(self, operation: Operation, angles: Sequence[Any], is_big_endian: bool) -> None:
        """`angles` has a value for each place."""
        name, qubits, controls, places, argument = operation.as_base()
        own = qubits[:: -1 if is_big_endian and name == "unitary" else 1]
        self.add(name, own, controls, [angles[at] for at in places], argument)

    def add_channel(self, operation: Operation, program: Program) -> None:
        name, values = operation.name, strengths(operation, program.entries)
        if name == "readout_error" or operation.controls or any(map(math.isnan, values)):
            kind = (
                "is none"
                if name == "readout_error"
                else "has controls"
                if operation.controls
                else "has symbols"
            )
            raise InvalidInputError(
                f"to_qiskit keeps only constant channels on states, and this {name} {kind}"
            )
        if name == "reset":
            self.circuit.reset(operation.qubits)
        elif operation.qubits:
            matrices = [*as_kraus(operation, values, program.is_big_endian)]
            self.circuit.append(
                qiskit.circuit.Instruction("kraus", len(operation.qubits), 0, matrices), operation.qubits
            )

    def add_index(self, index: Any, count: int) -> None:
        """A basis state, by the inverse Fourier transform: Qiskit's angles cannot take a number's bits."""
        for target in range(count):
            self.add("h", [target])
            self.add("p", [target], (), [math.pi / 2**target * index])
            for lower in range(target):
                self.add("p", [target], [lower], [-math.pi / 2 ** (target - lower)])
            self.add("h", [target])


def vector(name: str, length: int) -> Any:
    return ParameterVector(name, length, uuid=_IDENTITIES[name])


def angles_of(program: Program, features: Sequence[Any]) -> list[Any]:
    """The value of each entry, in Qiskit's parameters."""
    leaves = {"feature": features, "weight": vector("θ", program.weight_count)}
    return evaluated(
        program.entries,
        lambda name, value: value if name == "constant" else leaves[name][value],
        lambda name: _FUNCTIONS.get(name) or getattr(np, name),
    )


def mapped_angles(program: Program, features: list[Any], qubits: int) -> list[Any]:
    """As `host_angles`, with Qiskit's parameters."""

    def angle(*group: int) -> Any:
        assert program.data_map is not None
        try:
            return program.data_map(np.array([features[qubit] for qubit in group], object))
        except TypeError as error:
            raise UnsupportedTypeError(
                f"to_qiskit calls data_map_func with parameters, and: {error}"
            ) from error

    angles = []
    for layer in program.layers:
        angles += [count and count * angle(qubit) for qubit, count in enumerate(layer.counts(qubits))]
        if layer.pairs is not None:
            sums = dict.fromkeys(itertools.combinations(range(qubits), 2), 0)
            for pair in layer.pairs.listed(qubits):
                sums[min(pair), max(pair)] += angle(*pair)
            angles += sums.values()
    return angles


def _raw_features(start: Normalise, features: list[Any], qubits: int) -> Any:
    if start.tolerance == math.inf:
        raise InvalidInputError(
            "Qiskit normalises every state, so to_qiskit refuses a start with validate_norm=False"
        )
    own = optional_module("qiskit_machine_learning.circuit.library", "qiskit", "qiskit-machine-learning")
    circuit = own.raw_feature_vector(1 << qubits)
    return circuit.assign_parameters(features + [start.pad] * ((1 << qubits) - len(features)))


def converted(program: Program) -> Any:
    count, width = program.qubits or 0, program.features or 0
    program, writer, features = (
        program.fitted(width, count),
        Writer(count + program.ancillas),
        [*vector("x", width)],
    )
    order = -1 if program.is_big_endian else 1
    if isinstance(program.start, Normalise):
        writer.circuit.compose(
            _raw_features(program.start, features, count), range(count)[::order], inplace=True
        )
    elif program.start == OneHot():
        writer.add_index(features[0], count)
        every = [*range(count)[::order], *range(count, count + program.ancillas)]
        writer.circuit = qiskit.QuantumCircuit(len(every)).compose(writer.circuit, every)
    elif program.steps or program.start != Zero():
        features += mapped_angles(program, features, count) if program.data_map else []
        program = text.read(native.Program.expanded(text.written(program), program.data_map is not None))[0]
    angles = angles_of(program, features)
    for operation in program.operations:
        if operation.name in CHANNELS:
            writer.add_channel(operation, program)
        else:
            writer.add_gate(operation, angles, program.is_big_endian)
    return writer.circuit
