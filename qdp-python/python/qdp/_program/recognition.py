"""Finds the built-in encoding that a circuit's gates spell out, since its own kernels are faster."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from qdp._program.entanglement import iqp_layer, zz_layer
from qdp._program.expansion import expanded
from qdp._program.gates import FIXED, GLOBAL_PHASE, HADAMARD, NOT, PHASE, ROTATE_Z, ROTATIONS, Gates
from qdp._program.program import FEATURE_LIMIT, Hadamards, Phases, Program, Rotations, Step

#: A longer circuit is not looked at.
_MOST_INSTRUCTIONS = 1 << 15

#: The coefficient of each product of up to two features.
_Polynomial: TypeAlias = dict[tuple[int, ...], float]
#: A phase, as the angle that is added where each mask of bits has an odd parity. That of no bits is always
#: added.
_Layer: TypeAlias = dict[int, _Polynomial]


def _add(to: _Polynomial, other: _Polynomial, scale: float) -> _Polynomial:
    for product, value in other.items():
        to[product] = to.get(product, 0) + scale * value
    return to


def _polynomials(gates: Gates) -> list[_Polynomial] | None:
    found: list[_Polynomial] = []
    for name, left, right in gates.entries:
        own: _Polynomial = {}
        if name in ("feature", "constant"):
            own = {(left,): 1.0} if name == "feature" else {(): left}
        elif name in ("add", "subtract"):
            own = _add(dict(found[left]), found[right], 1 if name == "add" else -1)
        elif name == "multiply":
            for product, value in found[left].items():
                _add(
                    own, {tuple(sorted(product + other)): each for other, each in found[right].items()}, value
                )
        if not 0 < len(own) <= 4 or max(map(len, own)) > 2:
            return None
        if any(value and not 1 / FEATURE_LIMIT <= abs(value) <= FEATURE_LIMIT for value in own.values()):
            return None  # Multiplied out, it could overflow or vanish where the expression does not.
        found.append(own)
    return found


def _layers(gates: Gates, angles: list[_Polynomial]) -> list[_Layer] | None:
    """If the gates are phase layers, each after a Hadamard gate on every qubit."""
    layers: list[_Layer] = []
    plain, counts, always = [1 << bit for bit in range(gates.qubits)], [0] * gates.qubits, _Polynomial()
    masks = plain.copy()
    for controls, zeros, scale, argument, kind, target in gates.instructions:
        if kind == GLOBAL_PHASE:
            _add(always, angles[argument], scale)
        elif kind == FIXED and not controls and gates.matrices[argument] == HADAMARD:
            if masks[target] != plain[target] or sum(mask >> target & 1 for mask in masks) > 1:
                return None
            counts[target] += 1
            layers += [{} for _ in range(counts[target] - len(layers))]
        elif (
            kind == NOT
            and controls.bit_count() == 1
            and not zeros
            and counts[controls.bit_length() - 1] == counts[target]
        ):
            masks[target] ^= masks[controls.bit_length() - 1]
        elif kind in (PHASE, ROTATE_Z) and not controls and counts[target]:
            _add(
                layers[counts[target] - 1].setdefault(masks[target], {}),
                angles[argument],
                scale * (1 + (kind == ROTATE_Z)),
            )
            _add(always, angles[argument], -scale * (kind == ROTATE_Z))
        else:
            return None
    return [*layers, {0: always}] if masks == plain and layers and {*counts} == {len(layers)} else None


def _are_alike(a: _Polynomial, b: _Polynomial) -> bool:
    return all(math.isclose(a.get(key, 0), b.get(key, 0), rel_tol=1e-14) for key in a.keys() | b.keys())


def _phase_programs(layers: list[_Layer], bits: range) -> Iterator[tuple[Step, ...]]:
    """Those that have the first layer's pairs and scale."""
    pairs = [
        tuple(k for k, bit in enumerate(bits) if mask >> bit & 1)
        for mask in layers[0]
        if mask.bit_count() == 2
    ]
    alpha, which = layers[0].get(1 << bits[0], {}).get((0,), 0.0), tuple(sorted(pairs))
    for layer in (zz_layer(which, alpha, False), iqp_layer(which)) if pairs else (Phases(alpha),):
        yield (Hadamards(), layer) * (len(layers) - 1)


def _rotations(gates: Gates, angles: list[_Polynomial], bits: range) -> Rotations | None:
    axes: dict[int, Literal["X", "Y", "Z"]] = {kind: axis for axis, kind in ROTATIONS.items()}  # type: ignore[misc]
    found: Counter[Any] = Counter()
    for controls, _, scale, argument, kind, target in gates.instructions:
        if controls or kind not in axes or angles[argument].keys() != {own := (bits.index(target),)}:
            return None
        found[Rotations(axes[kind], 2 * scale * angles[argument][own])] += 1
    is_one_each = len({each[5] for each in gates.instructions}) == len(gates.instructions) == gates.qubits
    return next(iter(found)) if is_one_each and len(found) == 1 else None


def recognised(name: str, gates: Gates, width: int) -> Program | None:
    """A program without gates that gives the same states, if the gates act on |0…0⟩."""
    if gates.weights or width != gates.qubits or len(gates.instructions) > _MOST_INSTRUCTIONS:
        return None
    if (angles := _polynomials(gates)) is None:
        return None
    layers = _layers(gates, angles)
    for is_big_endian in (False, True):
        bits = Program(name, is_big_endian=is_big_endian).bits(width)
        if layer := _rotations(gates, angles, bits):
            return Program(name, steps=(layer,), is_big_endian=is_big_endian)
        for steps in _phase_programs(layers, bits) if layers else ():
            program = Program(name, steps=steps, is_big_endian=is_big_endian)
            spelled = expanded(program, width, width)
            theirs = _layers(spelled, _polynomials(spelled) or [])
            if (
                layers
                and theirs
                and all(
                    _are_alike(a.get(mask, {}), b.get(mask, {}))
                    for a, b in zip(layers, theirs, strict=True)
                    for mask in a.keys() | b.keys()
                )
            ):
                return program
    return None
