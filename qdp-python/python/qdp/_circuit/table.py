"""The one table of gates. It drives the checks, the lowering, the converters, the tests and the manual."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from qdp._circuit.unitary import matrix_of, rotations
from qdp._program.expressions import Graph
from qdp._program.gates import HADAMARD, PHASE, ROTATE_X, ROTATE_Y, ROTATE_Z, GateWriter, Matrix

#: A gate of `BASES` with its qubits, its controls, the places of its angles, and any letters or matrix.
Operation: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...], tuple[int, ...], Any]
#: Takes the bits of the qubits, the least significant first; the mask of the controls; the angles; and the
#: rest.
_Write: TypeAlias = Callable[[GateWriter, Sequence[int], int, Sequence[int], Any], None]


class Base(NamedTuple):
    angles: int
    #: None for any number.
    qubits: int | None
    write: _Write


def _fixed(matrix: Matrix) -> Base:
    return Base(0, 1, lambda writer, bits, controls, *_: writer.fixed(matrix, bits[0], controls))


def _turn(half_turns: float) -> Base:
    return Base(
        0,
        1,
        lambda writer, bits, controls, *_: writer.rotate(
            PHASE, writer.graph.add("constant", math.pi), half_turns, bits[0], controls
        ),
    )


def _rotation(kind: int, scale: float) -> Base:
    return Base(
        1,
        1,
        lambda writer, bits, controls, angles, _: writer.rotate(kind, angles[0], scale, bits[0], controls),
    )


def _write_u(writer: GateWriter, bits: Sequence[int], controls: int, angles: Sequence[int], _: None) -> None:
    for kind, angle, scale in ((PHASE, angles[2], 1), (ROTATE_Y, angles[0], 0.5), (PHASE, angles[1], 1)):
        writer.rotate(kind, angle, scale, bits[0], controls)


def _write_swap(writer: GateWriter, bits: Sequence[int], controls: int, *_: object) -> None:
    writer.flip(bits[1], 1 << bits[0])
    writer.flip(bits[0], 1 << bits[1] | controls)
    writer.flip(bits[1], 1 << bits[0])


def _write_word(
    writer: GateWriter, bits: Sequence[int], controls: int, angles: Sequence[int], letters: str
) -> None:
    if letters:
        writer.on_word(ROTATE_Z, angles[0], 0.5, list(zip(bits, letters, strict=True)), controls)
    else:
        writer.phase(angles[0], -0.5, controls)


def _word(letters: str) -> Base:
    return Base(
        1, 2, lambda writer, bits, controls, angles, _: _write_word(writer, bits, controls, angles, letters)
    )


def _write_unitary(writer: GateWriter, bits: Sequence[int], controls: int, _: object, entries: bytes) -> None:
    for matrix, target, values in rotations(entries):
        others = [(1 << bit, values >> at & 1) for at, bit in enumerate(bits) if at != target]
        writer.fixed(
            matrix,
            bits[target],
            controls | sum(mask for mask, _ in others),
            sum(mask for mask, one in others if not one),
        )


#: Any of them may have controls.
BASES: dict[str, Base] = {
    "h": _fixed(HADAMARD),
    "x": Base(0, 1, lambda writer, bits, controls, *_: writer.flip(bits[0], controls)),
    "y": _fixed((0, -1j, 1j, 0)),
    "z": _turn(1),
    "s": _turn(0.5),
    "sdg": _turn(-0.5),
    "t": _turn(0.25),
    "tdg": _turn(-0.25),
    "sx": _fixed((0.5 + 0.5j, 0.5 - 0.5j, 0.5 - 0.5j, 0.5 + 0.5j)),
    "sxdg": _fixed((0.5 - 0.5j, 0.5 + 0.5j, 0.5 + 0.5j, 0.5 - 0.5j)),
    "rx": _rotation(ROTATE_X, 0.5),
    "ry": _rotation(ROTATE_Y, 0.5),
    "rz": _rotation(ROTATE_Z, 0.5),
    "p": _rotation(PHASE, 1),
    "u": Base(3, 1, _write_u),
    "swap": Base(0, 2, _write_swap),
    "rxx": _word("XX"),
    "ryy": _word("YY"),
    "rzz": _word("ZZ"),
    "rzx": _word("ZX"),
    "pauli_rotation": Base(1, None, _write_word),
    "unitary": Base(0, None, _write_unitary),
    "global_phase": Base(1, 0, lambda writer, _, controls, angles, __: writer.phase(angles[0], 1, controls)),
}

#: Each with its base and its number of controls, which come first. None stands for a list of them.
CONTROLLED: dict[str, tuple[str, int | None]] = {
    **{f"c{base}": (base, 1) for base in ("x", "y", "z", "h", "rx", "ry", "rz", "p", "swap")},
    "ccx": ("x", 2),
    "mcx": ("x", None),
}

_ADJOINTS = {"s": "sdg", "sdg": "s", "t": "tdg", "tdg": "t", "sx": "sxdg", "sxdg": "sx"}


def inverted(operation: Operation, graph: Graph) -> Operation:
    name, qubits, controls, angles, rest = operation
    angles = (angles[0], angles[2], angles[1]) if name == "u" else angles
    negated = tuple([graph.add("multiply", angle, graph.add("constant", -1.0)) for angle in angles])
    rest = matrix_of(rest).conj().T.tobytes() if name == "unitary" else rest
    return _ADJOINTS.get(name, name), qubits, controls, negated, rest
