"""Reads version 1 of the text in exported graphs: one-qubit gates with masks of controls, on the bits of an
index."""

from __future__ import annotations

from typing import Any

import numpy as np

from qdp._circuit.expressions import Graph
from qdp._circuit.measurements import Marginal, Measurement, Sums, Word
from qdp._circuit.operations import BASES, Operation
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise, Zero

#: By the number of an instruction's kind: the gate, and its angle over the instruction's.
_KINDS = ("unitary", 0), ("rx", 2), ("ry", 2), ("rz", 2), ("p", 1), ("x", 0), ("global_phase", 1)


def _number(value: Any) -> Any:
    return complex(*value["complex"]) if isinstance(value, dict) else value


def _bits(mask: int) -> tuple[int, ...]:
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def _word(flips: int, signs: int) -> Word:
    return tuple((bit, " XZY"[(flips >> bit & 1) + 2 * (signs >> bit & 1)]) for bit in _bits(flips | signs))


def _measurement(own: dict[str, Any]) -> Measurement:
    if "bits" in own:
        return Marginal(own["bits"], own["is_matrix"])
    return Sums(
        tuple(
            tuple((_word(flips, signs), value) for flips, signs, value in each) for each in own["observables"]
        )
    )


def from_graph(own: dict[str, Any]) -> tuple[Program, Measurement | None]:
    gates, given = own["gates"], own["given"]
    graph, operations = Graph(gates["entries"]), list[Operation]()
    for controls, zeros, scale, argument, kind, target in gates["instructions"]:
        name, factor = _KINDS[kind]
        gate = Operation(name, () if name == "global_phase" else (target,), _bits(controls))
        if factor:
            gate = gate._replace(
                angles=(graph.add("multiply", graph.add("constant", factor * scale), argument),)
            )
        elif name == "unitary":
            matrix = tuple(map(_number, gates["matrices"][argument]))
            is_hadamard = matrix == BASES["h"].matrix
            gate = (
                gate._replace(name="h")
                if is_hadamard
                else gate._replace(argument=np.array(matrix, "<c16").tobytes())
            )
        flips = [Operation("x", (bit,)) for bit in _bits(zeros)]
        operations += [*flips, gate, *flips]
    start = Normalise(_number(given["pad"]), given["tolerance"]) if given else Zero()
    program = Program(
        own["name"], start, features=own["width"], qubits=gates["qubits"], weight_count=gates["weights"]
    )
    return program.with_operations(graph, operations), own["reading"] and _measurement(own["reading"])
