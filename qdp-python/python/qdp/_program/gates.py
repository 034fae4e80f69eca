"""Any circuit as the core takes it: one-qubit gates with controls. A qubit here is a bit of a state's
index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from qdp._program.expressions import LEAVES, Entry, Graph, pruned

#: The kinds of instruction, in the core's order. With u = scale × the angle, a rotation is exp(−i u σ), a
#: phase is diag(1, e^iu), and a global phase is e^iu.
FIXED, ROTATE_X, ROTATE_Y, ROTATE_Z, PHASE, NOT, GLOBAL_PHASE = range(7)
ROTATIONS = {"X": ROTATE_X, "Y": ROTATE_Y, "Z": ROTATE_Z}
WITHOUT_ANGLE = (FIXED, NOT)

#: The most gates that a user's circuit may have.
MAX_GATES = 1_000_000

#: Row by row.
Matrix: TypeAlias = tuple[complex, complex, complex, complex]
#: The mask of the controls, those of them that must be zero, the scale, the place of the angle or of the
#: matrix, the kind, and the target.
Instruction: TypeAlias = tuple[int, int, float, int, int, int]

_HALF = math.sqrt(0.5)
HADAMARD: Matrix = (_HALF, _HALF, _HALF, -_HALF)
#: What turns a Pauli matrix into Z, and back.
_TO_Z: dict[str, tuple[Matrix, Matrix]] = {
    "X": (HADAMARD, HADAMARD),
    "Y": ((_HALF, -1j * _HALF, _HALF, 1j * _HALF), (_HALF, _HALF, 1j * _HALF, -1j * _HALF)),
}


@dataclass(frozen=True)
class Gates:
    qubits: int
    weights: int = 0
    entries: tuple[Entry, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    instructions: tuple[Instruction, ...] = ()

    @property
    def is_product(self) -> bool:
        """Whether each gate acts on one qubit alone."""
        return not any(each[0] for each in self.instructions)

    @property
    def is_real(self) -> bool:
        return all(each[4] in (FIXED, ROTATE_Y, NOT) for each in self.instructions) and not any(
            entry.imag for matrix in self.matrices for entry in matrix
        )

    @property
    def features(self) -> int:
        """How many of a row's first values it may read."""
        return max((number + 1 for name, number, _ in self.entries if name == "feature"), default=0)


class GateWriter:
    """Collects instructions. Controls are masks, and angles are places in the graph."""

    def __init__(self, graph: Graph, matrices: Sequence[Matrix] = ()) -> None:
        self.graph = graph
        self.instructions: list[Instruction] = []
        self._matrices = {matrix: place for place, matrix in enumerate(matrices)}

    def fixed(self, matrix: Matrix, target: int, controls: int = 0, zeros: int = 0) -> None:
        place = self._matrices.setdefault(matrix, len(self._matrices))
        self.instructions.append((controls, zeros, 0.0, place, FIXED, target))

    def flip(self, target: int, controls: int = 0) -> None:
        self.instructions.append((controls, 0, 0.0, 0, NOT, target))

    def rotate(self, kind: int, angle: int, scale: float, target: int, controls: int = 0) -> None:
        if abs(scale) > 1:  # The core checks an angle, which then must not overflow.
            angle, scale = self.graph.add("multiply", self.graph.add("constant", float(scale)), angle), 1.0
        self.instructions.append((controls, 0, scale, angle, kind, target))

    def phase(self, angle: int, scale: float, ones: int) -> None:
        """Where all of these qubits are one."""
        if ones:
            target = ones.bit_length() - 1
            self.rotate(PHASE, angle, scale, target, ones ^ 1 << target)
        else:
            self.rotate(GLOBAL_PHASE, angle, scale, 0)

    def on_word(
        self, kind: int, angle: int, scale: float, word: Sequence[tuple[int, str]], controls: int = 0
    ) -> None:
        """`ROTATE_Z` or `PHASE`, with a product of Pauli matrices in the place of Z."""
        *others, (last, _) = word
        turned = [(bit, _TO_Z[letter]) for bit, letter in word if letter != "Z"]
        for bit, (there, _) in turned:
            self.fixed(there, bit)
        for bit, _ in others:
            self.flip(last, 1 << bit)
        self.rotate(kind, angle, scale, last, controls)
        for bit, _ in others:
            self.flip(last, 1 << bit)
        for bit, (_, back) in turned:
            self.fixed(back, bit)

    def extend(self, gates: Gates) -> None:
        places: list[int] = []
        for name, left, right in gates.entries:
            places.append(
                self.graph.add(name, left)
                if name in LEAVES
                else self.graph.add(name, places[left], places[right])
            )
        matrices = [self._matrices.setdefault(matrix, len(self._matrices)) for matrix in gates.matrices]
        self.instructions += (
            each
            if each[4] == NOT
            else (*each[:3], (matrices if each[4] == FIXED else places)[each[3]], *each[4:])
            for each in gates.instructions
        )

    def finish(self, qubits: int, weights: int = 0) -> Gates:
        angles = (each[3] for each in self.instructions if each[4] not in WITHOUT_ANGLE)
        entries, places = pruned(self.graph.entries, angles)
        instructions = tuple(
            each if each[4] in WITHOUT_ANGLE else (*each[:3], places[each[3]], *each[4:])
            for each in self.instructions
        )
        return Gates(qubits, weights, entries, tuple(self._matrices), instructions)
