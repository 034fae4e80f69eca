"""Writes a built-in encoding as gates, so that other gates or a read-out can follow it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import assert_never

from qdp._program.expressions import Graph
from qdp._program.gates import HADAMARD, PHASE, ROTATE_Y, ROTATIONS, Gates, GateWriter
from qdp._program.program import Hadamards, Normalise, OneHot, Phases, Program, Rotations, Zero

#: The angle of each qubit's term and of each pair's, by their qubits, as often as it acts.
_Terms = list[tuple[tuple[int, ...], int]]


def _terms(graph: Graph, layer: Phases, qubits: int, width: int) -> _Terms:
    def feature(number: int) -> int:
        return graph.add("feature", number)

    terms: _Terms = [
        ((k,), feature(k)) for k, count in enumerate(layer.counts(qubits)[:width]) for _ in range(count)
    ]
    if (pairs := layer.pairs) is None:
        return terms
    if pairs.shift is None:
        return terms + [
            (pair, feature(at)) for at, pair in enumerate(itertools.combinations(range(qubits), 2), qubits)
        ]
    shifted = [graph.add("subtract", graph.add("constant", pairs.shift), feature(k)) for k in range(qubits)]
    return terms + [((i, j), graph.add("multiply", shifted[i], shifted[j])) for i, j in pairs.listed(qubits)]


def _listed_terms(graph: Graph, layer: Phases, qubits: int, columns: Iterator[int]) -> _Terms:
    """Those that `host_angles` gives, in the next columns."""
    pairs = [] if layer.pairs is None else itertools.combinations(range(qubits), 2)
    return [
        (group, graph.add("feature", next(columns))) for group in [*((k,) for k in range(qubits)), *pairs]
    ]


def _write_phases(writer: GateWriter, layer: Phases, terms: _Terms, bits: range) -> None:
    for group, angle in terms:
        constant, each, both = layer.pairs.weights if layer.pairs and len(group) > 1 else (*layer.weights, 0)
        if constant:
            writer.phase(angle, layer.scale * constant, 0)
        # y y' = (y + y' − y ⊕ y') / 2.
        for qubit in group if each + both / 2 else ():
            writer.phase(angle, layer.scale * (each + both / 2), 1 << bits[qubit])
        if both:
            writer.on_word(PHASE, angle, -layer.scale * both / 2, [(bits[qubit], "Z") for qubit in group])


def _write_steps(writer: GateWriter, program: Program, qubits: int, width: int) -> None:
    graph, columns, bits = writer.graph, itertools.count(width), program.bits(qubits)
    terms = itertools.cycle(
        [
            _listed_terms(graph, layer, qubits, columns)
            if program.data_map
            else _terms(graph, layer, qubits, width)
            for layer in program.layers
        ]
    )
    for step in program.steps:
        match step:
            case Hadamards():
                for bit in bits:
                    writer.fixed(HADAMARD, bit)
            case Rotations(axis, scale):
                for k in range(width):
                    writer.rotate(ROTATIONS[axis], graph.add("feature", k), scale / 2, bits[k])
            case Phases():
                _write_phases(writer, step, next(terms), bits)
            case _:
                assert_never(step)


def _write_basis_state(writer: GateWriter, takes_bits: bool, qubits: int) -> None:
    add = writer.graph.add
    for bit in range(qubits):
        if takes_bits:
            value = add("index", add("feature", qubits - 1 - bit), add("constant", 1.0))
        else:
            index = add("index", add("feature", 0), add("constant", 2.0**qubits - 1))
            value = add("bit", index, add("constant", float(bit)))
        writer.rotate(ROTATE_Y, value, math.pi / 2, bit)


def expanded(program: Program, qubits: int, width: int) -> Gates:
    """All that a fitted program does to |0…0⟩ or, if it starts by normalising, to the normalised row.

    With a data map, the gates read rows that go on with the program's `host_angles`.
    """
    own = program.gates or Gates(qubits)
    if isinstance(program.start, Normalise) or (isinstance(program.start, Zero) and not program.steps):
        return own
    writer = GateWriter(Graph())
    if isinstance(program.start, OneHot):
        _write_basis_state(writer, program.start.bits, qubits)
    _write_steps(writer, program, qubits, width)
    writer.extend(own)
    return writer.finish(qubits, own.weights)
