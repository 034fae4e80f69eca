"""A circuit that would be sent to one of Qiskit's primitives, as our program."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from qdp._circuit.circuit import Circuit
from qdp._circuit.program import Program
from qdp._errors import InvalidInputError
from qdp._qiskit.importing import converted, is_idle


def measured_bits(circuit: Any) -> dict[int, tuple[Any, int]]:
    """The classical bit behind each bit of an outcome, and the qubit that is measured into it. Those are the
    bits of the register `meas`, or else of all."""
    registers = [each for each in circuit.cregs if each.name == "meas"] or circuit.cregs
    bits = [bit for register in registers for bit in register]
    qubits = {
        step.clbits[0]: circuit.find_bit(step.qubits[0]).index
        for step in circuit.data
        if step.name == "measure"
    }
    measured = {place: (bit, qubits[bit]) for place, bit in enumerate(bits) if bit in qubits}
    if not measured:
        raise InvalidInputError("the circuit has classical bits, but measures nothing into them")
    is_whole = [(place, own[1]) for place, own in measured.items()] == [
        (at, at) for at in range(circuit.num_qubits)
    ]
    if circuit.layout is not None and is_whole:
        return {place: measured[qubit] for place, qubit in enumerate(circuit.layout.final_index_layout())}
    return measured


def compact(
    source: Any, inputs: Any, weights: Any, model: Any, read: Iterable[int], results: Collection[Any]
) -> tuple[Program, dict[Any, int]]:
    """Leaves out the qubits that are neither used nor `read`. With the program comes its qubit for each of
    the others, and for each classical bit among `results`."""
    is_dynamic = "if_else" in source.count_ops()
    steps = [
        step for step in source.data if (is_dynamic or step.name != "measure") and not is_idle(step.operation)
    ]
    kept = sorted(
        {source.find_bit(qubit).index for step in steps for qubit in step.qubits}.union(read) or {0}
    )
    circuit, holders = converted(Circuit, source, inputs, weights, kept, model, results)
    program = circuit._program
    if any(holders[bit] >= len(kept) for bit in results):
        program = dataclasses.replace(program, qubits=len(kept) + program.ancillas, ancillas=0)
    return program, {qubit: place for place, qubit in enumerate(kept)} | holders
