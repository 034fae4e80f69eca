"""The gates of Qiskit's `pauli_feature_map`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from qdp._circuit.expressions import Graph
from qdp._circuit.operations import MAX_GATES, Operation
from qdp._errors import InvalidInputError, UnsupportedTypeError


def _named_blocks(name: str, qubits: int, size: int, repeat: int) -> list[tuple[int, ...]]:
    if name == "full":
        return list(itertools.islice(itertools.combinations(range(qubits), size), MAX_GATES + 1))
    line = [tuple(range(first, first + size)) for first in range(qubits - size + 1)]
    if name == "pairwise" and size > 2:
        raise InvalidInputError(f'entanglement="pairwise" takes Pauli strings of up to 2 letters, not {size}')
    if name not in ("circular", "sca"):
        return {"linear": line, "reverse_linear": line[::-1], "pairwise": line[::2] + line[1::2]}[name]
    closing = range(len(line), qubits) if size < qubits else ()
    ring = [tuple((first + k) % qubits for k in range(size)) for first in closing] + line
    if name == "circular":
        return ring
    cut = len(ring) - repeat % len(ring)
    return [block[:: -1 if repeat % 2 else 1] for block in ring[cut:] + ring[:cut]]


def _blocks(entanglement: Any, qubits: int, size: int, repeat: int) -> Sequence[tuple[int, ...]]:
    """The groups of qubits that a Pauli string of this size acts on."""
    if isinstance(entanglement, str):
        return _named_blocks(entanglement, qubits, size, repeat)
    by_size = (
        entanglement
        if isinstance(entanglement, dict)
        else {1: [(k,) for k in range(qubits)], 2: entanglement}
    )
    blocks: Sequence[tuple[int, ...]] = by_size.get(size, ())
    for block in blocks:
        if max(block) >= qubits:
            raise InvalidInputError(f"entanglement has {block}, but the qubits are 0 to {qubits - 1}")
    return blocks


def _angle(features: Any, data_map: Callable[[Any], Any] | None) -> Any:
    if data_map is None:
        return features[0] if len(features) == 1 else (math.pi - features).prod()
    try:
        return data_map(features)
    except TypeError as error:
        raise UnsupportedTypeError(
            f"PauliFeatureMap calls data_map_func with symbols, as Qiskit does, and: {error}"
        ) from error


def _word_phase(angle: int, word: list[tuple[int, str]]) -> list[Operation]:
    """A phase gate with a product of Pauli matrices in the place of Z."""
    *others, (last, _) = word
    there, back = (
        [Operation("h" if letter == "X" else from_y, (qubit,)) for qubit, letter in word if letter != "Z"]
        for from_y in ("sx", "sxdg")
    )
    parity = [Operation("cx", (qubit, last)) for qubit, _ in others]
    return [*there, *parity, Operation("p", (last,), (), (angle,)), *parity, *back]


def pauli_map(
    paulis: Sequence[str] | None,
    entanglements: Sequence[Any],
    alpha: float,
    data_map: Callable[[Any], Any] | None,
    graph: Graph,
    qubits: int,
) -> list[Operation]:
    """There is an entanglement for each repeat."""
    operations: list[Operation] = []
    features, paulis = graph.symbols("feature", qubits), ("Z", "ZZ")[:qubits] if paulis is None else paulis
    for repeat, entanglement in enumerate(entanglements):
        operations += [Operation("h", (qubit,)) for qubit in range(qubits)]
        for pauli in paulis:
            if len(pauli) > qubits:
                raise InvalidInputError(f"paulis has {pauli!r}, but the rows have only {qubits} values")
            blocks = _blocks(entanglement, qubits, len(pauli), repeat) if pauli.strip("I") else ()
            if len(operations) + len(blocks) * (2 * len(pauli) - 1) > MAX_GATES:
                raise InvalidInputError(
                    f"this PauliFeatureMap has more than {MAX_GATES:,} gates on {qubits} qubits"
                )
            for block in blocks:
                angle = graph.place_of(_angle(features[list(block)], data_map), "data_map_func's result")
                word = [
                    (qubit, letter) for qubit, letter in zip(block, pauli[::-1], strict=True) if letter != "I"
                ]
                operations += _word_phase(graph.add("multiply", graph.add("constant", alpha), angle), word)
    return operations
