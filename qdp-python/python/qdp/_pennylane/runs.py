"""A run of native operations as a circuit whose features and weights are all of their angles."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml

from qdp._circuit.circuit import Circuit
from qdp._circuit.measurements import Readout
from qdp._circuit.program import Program
from qdp._os import lock_across_forks
from qdp._pennylane.frameworks import Call, Framework
from qdp._pennylane.operations import Native, is_constant
from qdp.encodings import AmplitudeEmbedding

_AS_GIVEN = AmplitudeEmbedding(validate_norm=False)
_CACHED = 256

#: Parameters are joined by their kind, which is the sum of these: each takes few of the framework's calls.
_FRAMEWORKS, _ARRAY, _BROADCAST = 1, 2, 4
#: A parameter's kind, where it starts among those of that kind, and its shape for one row.
Slot: TypeAlias = tuple[int, int, tuple[int, ...]]

_programs: dict[Hashable, Program] = {}
_lock = lock_across_forks()


class _Wired(Circuit):
    """It takes the labels of wires for its qubits."""

    places: dict[Hashable, int]

    def _checked_qubits(self, name: str, qubits: Sequence[Any]) -> tuple[int, ...]:
        return super()._checked_qubits(name, [self.places[wire] for wire in qubits])


class Run:
    def __init__(self) -> None:
        self.operations: list[Native] = []
        self._keys: list[tuple[Hashable, tuple[Slot, ...]]] = []
        self._values: list[list[Any]] = [[] for _ in range(8)]
        self._sizes = [0] * 8
        self._seen: dict[tuple[int, int], Slot] = {}

    def add(self, native: Native) -> None:
        self.operations.append(native)
        self._keys.append((native.key, tuple(map(self._slot, native.values, native.axes))))

    def followed_by(self, natives: Sequence[Native]) -> Run:
        if not natives:
            return self
        longer = Run()
        for each in (*self.operations, *natives):
            longer.add(each)
        return longer

    def _slot(self, value: Any, axes: int) -> Slot:
        """An array that stands twice is read once. Equal numbers may be one object by chance."""
        is_own, shape = not is_constant(value), tuple(getattr(value, "shape", ()))
        if (slot := self._seen.get((id(value), axes))) is not None:
            return slot
        is_broadcast = len(shape) > axes
        kind = _FRAMEWORKS * is_own + _ARRAY * (axes > 0) + _BROADCAST * is_broadcast
        slot = kind, self._sizes[kind], shape[is_broadcast:]
        self._values[kind].append(value)
        self._sizes[kind] += math.prod(slot[2])
        if is_own or shape:
            self._seen[id(value), axes] = slot
        return slot

    @property
    def is_broadcast(self) -> bool:
        return any(self._values[_BROADCAST:])

    def _traced(self, wires: tuple[Hashable, ...], is_given: bool) -> Program:
        starts, shared = np.cumsum([0, *self._sizes]), sum(self._sizes[:_BROADCAST])
        if is_given:
            circuit = _Wired(len(wires), 1 << len(wires), starts[-1], start=_AS_GIVEN)
        else:
            circuit = _Wired(len(wires), starts[-1] - shared, shared, bit_order="big")
        circuit.places = {wire: place for place, wire in enumerate(wires)}
        symbols = circuit.weights if is_given else np.concatenate([circuit.weights, circuit.features])
        with qml.QueuingManager.stop_recording():
            for operation, (_, slots) in zip(self.operations, self._keys, strict=True):
                angles = [
                    symbols[starts[kind] + at :][: math.prod(shape)].reshape(shape).copy()[()]
                    for kind, at, shape in slots
                ]
                operation.write(circuit, angles, ())
        return circuit._program

    def _program(self, wires: tuple[Hashable, ...], is_given: bool) -> Program:
        key = wires, is_given, tuple(self._keys)
        with _lock:
            program = _programs.pop(key, None)
        program = program or self._traced(wires, is_given)
        with _lock:
            _programs[key] = program
            if len(_programs) > _CACHED:
                del _programs[next(iter(_programs))]
        return program

    def _joined(self, framework: Framework, first_kind: int) -> Any:
        """The parameters that all rows share, or from `_BROADCAST` on those of each row, side by side."""
        parts = []
        for kind, values in enumerate(self._values[first_kind : first_kind + _BROADCAST]):
            if not values:
                continue
            xp = framework.xp if kind & _FRAMEWORKS else np
            if kind & _ARRAY:
                values = [*map(framework.placed if kind & _FRAMEWORKS else np.asarray, values)]
                rows = values[0].shape[:1] if first_kind else ()
                values = [
                    each if each.ndim == len(rows) + 1 else each.reshape((*rows, -1)) for each in values
                ]
                joined = values[0] if len(values) == 1 else xp.concatenate(values, -1)
            else:
                joined = framework.stacked(values) if kind & _FRAMEWORKS else np.array(values, float).T
            parts.append(framework.cast(joined))
        return None if not parts else parts[0] if len(parts) == 1 else framework.xp.concatenate(parts, -1)

    def call(
        self, framework: Framework, wires: tuple[Hashable, ...], states: Any, readout: Readout | None
    ) -> Call:
        """Acts on 2-D states, or else on |0…0⟩. The result has a row even without broadcasting."""
        program = self._program(wires, states is not None)
        weights, rows = self._joined(framework, 0), self._joined(framework, _BROADCAST)
        if states is None:
            return Call(program, readout, framework.cast(np.empty((1, 0))) if rows is None else rows, weights)
        states = framework.cast(states)
        if rows is not None:
            count = rows.shape[0]
            states = states if states.shape[0] == count else framework.repeated(states[0], count)
            weights = (
                rows
                if weights is None
                else framework.xp.concatenate([framework.repeated(weights, count), rows], -1)
            )
        return Call(program, readout, states, weights)
