"""An operation, and the one table of gates and channels. The table drives the checks, the converters and the
tests."""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp._circuit.expressions import Graph
from qdp._circuit.unitary import matrix_of
from qdp._errors import InvalidInputError

#: The most gates that a user's circuit may have.
MAX_GATES = 1_000_000


class Base(NamedTuple):
    angles: int
    #: None for any number.
    qubits: int | None
    #: Of a constant gate, row by row.
    matrix: tuple[complex, ...] | None = None
    #: The letters of P, if the gate is exp(−i angle P / 2).
    word: str | None = None


def _fixed(*matrix: complex) -> Base:
    return Base(0, 1, matrix)


_HALF = math.sqrt(0.5)
#: Any of them may have controls.
BASES: dict[str, Base] = {
    "h": _fixed(_HALF, _HALF, _HALF, -_HALF),
    "x": _fixed(0, 1, 1, 0),
    "y": _fixed(0, -1j, 1j, 0),
    "z": _fixed(1, 0, 0, -1),
    "s": _fixed(1, 0, 0, 1j),
    "sdg": _fixed(1, 0, 0, -1j),
    "t": _fixed(1, 0, 0, cmath.exp(0.25j * math.pi)),
    "tdg": _fixed(1, 0, 0, cmath.exp(-0.25j * math.pi)),
    "sx": _fixed(0.5 + 0.5j, 0.5 - 0.5j, 0.5 - 0.5j, 0.5 + 0.5j),
    "sxdg": _fixed(0.5 - 0.5j, 0.5 + 0.5j, 0.5 + 0.5j, 0.5 - 0.5j),
    **{f"r{word.lower()}": Base(1, 1, word=word) for word in "XYZ"},
    "p": Base(1, 1),
    "u": Base(3, 1),
    "swap": Base(0, 2, (1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1)),
    **{f"r{word.lower()}": Base(1, 2, word=word) for word in ("XX", "YY", "ZZ", "ZX")},
    "pauli_rotation": Base(1, None),
    "unitary": Base(0, None),
    "global_phase": Base(1, 0),
}

#: Each with its base and its number of controls, which come first. None stands for all qubits but the last.
CONTROLLED: dict[str, tuple[str, int | None]] = {
    **{f"c{base}": (base, 1) for base in ("x", "y", "z", "h", "rx", "ry", "rz", "p", "swap")},
    "ccx": ("x", 2),
    "mcx": ("x", None),
}

#: The channels, with the names of their strengths. One with controls measures those, and acts where all are
#: one.
CHANNELS: dict[str, tuple[str, ...]] = {
    "depolarizing": ("p",),
    "pauli_channel": ("a probability",),
    "amplitude_damping": ("gamma",),
    "generalized_amplitude_damping": ("gamma", "p"),
    "phase_damping": ("gamma",),
    "thermal_relaxation": ("t1", "t2", "time", "excited_state_population"),
    "kraus": (),
    "measure": (),
    "reset": (),
    "reset_error": ("p0", "p1"),
    "readout_error": ("p1_given_0", "p0_given_1"),
}

_ADJOINTS = {"s": "sdg", "sdg": "s", "t": "tdg", "tdg": "t", "sx": "sxdg", "sxdg": "sx"}


class Operation(NamedTuple):
    """A gate or a channel as its user wrote it."""

    name: str
    qubits: tuple[int, ...]
    controls: tuple[int, ...] = ()
    #: Their places among the circuit's expressions.
    angles: tuple[int, ...] = ()
    #: A Pauli rotation's letters, or the bytes of a unitary's matrix. A unitary without them has the real and
    #: the imaginary part of each element for its angles. A Pauli channel has a word for each probability,
    #: with a letter for each qubit, and a Kraus channel the bytes of its matrices.
    argument: Any = None

    def moved(self, places: Mapping[int, int] | Sequence[int]) -> Operation:
        """The same, with its angles at their new places."""
        name, qubits, controls, angles, argument = self
        return (
            Operation(name, qubits, controls, tuple([places[at] for at in angles]), argument)
            if angles
            else self
        )

    def as_base(self) -> Operation:
        """The same as a gate of `BASES`, with all of its controls in `controls`."""
        if self.name not in CONTROLLED:
            return self
        base, leading = CONTROLLED[self.name]
        count = leading or len(self.qubits) - 1
        return Operation(base, self.qubits[count:], self.controls + self.qubits[:count], self.angles)

    def inverted(self, graph: Graph) -> Operation:
        name, qubits, controls, angles, argument = self
        if name in CHANNELS:
            raise InvalidInputError(f"only gates have an inverse, but {name} is noise")
        if name == "unitary" and angles:
            real, imaginary = np.reshape(angles, (1 << len(qubits), -1, 2)).T.reshape(2, -1).tolist()
            return self._replace(
                angles=tuple(itertools.chain(*zip(real, map(graph.negated, imaginary), strict=True)))
            )
        angles = (angles[0], angles[2], angles[1]) if name == "u" else angles
        argument = matrix_of(argument).conj().T.tobytes() if name == "unitary" else argument
        return Operation(
            _ADJOINTS.get(name, name), qubits, controls, tuple(map(graph.negated, angles)), argument
        )

    @property
    def word(self) -> str | None:
        """The letters of P, if its base is exp(−i angle P / 2)."""
        return self.argument if self.name == "pauli_rotation" else BASES[self.as_base().name].word

    @property
    def matrix(self) -> np.ndarray[Any, Any] | None:
        """Of its base, if that is constant."""
        if self.name == "unitary":
            return None if self.angles else matrix_of(self.argument)
        flat = BASES[self.as_base().name].matrix
        return None if flat is None else np.array(flat, complex).reshape(math.isqrt(len(flat)), -1)

    @property
    def is_real(self) -> bool:
        if self.name == "unitary":
            return not (self.angles or matrix_of(self.argument).imag.any())
        return self.as_base().name in ("h", "x", "z", "ry", "swap")
