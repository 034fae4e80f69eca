"""Read-outs with shots, and the groups of words that share theirs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from qdp._arguments import integer_in_range
from qdp._circuit.measurements import Estimate, Marginal, Measurement, Outcomes, Readout, Sums, Word
from qdp._errors import InvalidInputError

#: Counts are doubles on the way.
_MAX_SHOTS = 1 << 53


def shot_count(shots: Any) -> int | None:
    return None if shots is None else integer_in_range("shots", shots, 1, _MAX_SHOTS)


def _masks(word: Word) -> tuple[int, int]:
    """Its qubits with X or Y, and those with Z or Y."""
    flips, signs = (sum(1 << qubit for qubit, letter in word if letter != absent) for absent in "ZX")
    return flips, signs


def grouped(words: Iterable[Word]) -> tuple[int, ...]:
    """The group of each. Those of Z alone come first, and then the longest, and each joins the first group
    with which it commutes qubit by qubit."""
    masks, bases, groups = [*map(_masks, words)], list[tuple[int, int]](), {}
    for flips, signs in sorted({*masks}, key=lambda own: (own[0] > 0, -(own[0] | own[1]).bit_count(), own)):
        fitting = (
            at for at, (x, z) in enumerate(bases) if not (flips | signs) & (x | z) & (flips ^ x | signs ^ z)
        )
        groups[flips, signs] = group = next(fitting, len(bases))
        x, z = bases[group] if group < len(bases) else (0, 0)
        bases[group : group + 1] = [(x | flips, z | signs)]
    return tuple(groups[each] for each in masks)


class WithShots(Readout):
    """`groups` are those of an `Estimate`, where the caller chooses them."""

    def __init__(self, exact: Readout, shots: int, groups: Sequence[int] = ()) -> None:
        self._exact, self._shots, self._groups = exact, shots, tuple(groups)
        self._literal = f"{exact._literal} {shots} {self._groups}"

    def _measurement(self, qubits: int) -> Measurement:
        own = self._exact._measurement(qubits)
        if isinstance(own, Outcomes) or (isinstance(own, Marginal) and not own.is_matrix):
            return Estimate(own, self._shots)
        if not isinstance(own, Sums):
            raise InvalidInputError("a DensityMatrix cannot be estimated from shots; leave shots out")
        terms = [term for each in own.observables for term in each]
        if any(term[2:] for term in terms):
            raise InvalidInputError(
                "a sparse matrix, or one on more than 6 qubits, cannot be estimated from shots; write it "
                "as Pauli words, or leave shots out"
            )
        return Estimate(own, self._shots, self._groups or grouped(term[0] for term in terms))

    def _shape(self, values: int) -> tuple[int, ...]:
        return self._exact._shape(values)


class Counts(Readout):
    """How often each outcome of these qubits came."""

    def __init__(self, qubits: Iterable[int]) -> None:
        self._qubits = tuple(qubits)
        self._literal = f"counts {self._qubits}"

    def _measurement(self, qubits: int) -> Measurement:
        return Outcomes(self._qubits, True)


def with_shots(readout: Readout, shots: int | None) -> Readout:
    return readout if shots is None else WithShots(readout, shots)
