"""Our circuits as Qiskit draws them, with a box for each operation."""

from __future__ import annotations

from typing import Any

from qiskit.circuit import AnnotatedOperation, ControlModifier, Gate, QuantumCircuit

from qdp._arguments import choice
from qdp._circuit.operations import CHANNELS, Operation
from qdp._circuit.program import Program
from qdp._qiskit.exporting import angles_of, vector
from qdp._qiskit.importing import STANDARD


def _box(operation: Operation, angles: list[Any]) -> Any:
    if operation.name in CHANNELS and (operation.name != "reset" or operation.controls):
        return Gate(operation.name, len(operation.qubits), angles, label=operation.name)
    if operation.name in STANDARD:
        return STANDARD[operation.name](*angles)
    return Gate(f"R{operation.word.lower()}" if operation.word else "Unitary", len(operation.qubits), angles)


def drawn(program: Program, start: Any, output: str) -> Any:
    output = choice("output", output, {"text": "text", "mpl": "mpl"})
    circuit = QuantumCircuit((program.qubits or 0) + program.ancillas)
    if start is not None:
        name = start if isinstance(start, str) else type(start).__name__
        circuit.append(Gate("start", program.qubits, [], label=name), circuit.qubits[: program.qubits])
    read = max((number + 1 for name, number, _ in program.entries if name == "feature"), default=0)
    angles = angles_of(program, vector("x", read))
    for operation in map(Operation.as_base, program.operations):
        own, qubits, controls = [angles[at] for at in operation.angles], operation.qubits, operation.controls
        if not qubits and operation.name in CHANNELS:
            continue
        if not qubits:
            phase = own[0] if operation.name == "global_phase" else -own[0] / 2
            if not controls:
                circuit.global_phase += phase
                continue
            operation, own, qubits, controls = (
                Operation("p", controls[-1:]),
                [phase],
                controls[-1:],
                controls[:-1],
            )
        box = _box(operation, own)
        if controls:
            is_standard = len(controls) == 1 and f"c{operation.name}" in STANDARD and operation.name != "u"
            box = box.control() if is_standard else AnnotatedOperation(box, ControlModifier(len(controls)))
        circuit.append(box, [*controls, *qubits], copy=False)
    return circuit.draw(output)
