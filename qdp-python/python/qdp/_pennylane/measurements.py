"""PennyLane's measurements as our read-outs, where they have one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pennylane as qml

from qdp._circuit.measurements import Readout, Word, word_text
from qdp._pennylane.operations import is_constant
from qdp.readouts import Expectations, Probabilities

#: The square of a longer sum has too many terms.
_MAX_SQUARED_TERMS = 16


class Group(NamedTuple):
    """Consecutive measurements that one call makes."""

    readout: Readout
    #: The observables are followed by their squares.
    is_variance: bool = False

    def finished(self, values: Any) -> Any:
        """Of 2-D values, the columns of the measurements."""
        half = values.shape[1] // 2
        return values[:, half:] - values[:, :half] ** 2 if self.is_variance else values


@functools.lru_cache(maxsize=256)
def _expectations(observables: tuple[tuple[tuple[Word, float], ...], ...]) -> Expectations:
    return Expectations([{word_text(word): value for word, value in each} for each in observables])


def _terms(sentence: Any, places: Mapping[Hashable, int]) -> tuple[tuple[Word, float], ...]:
    return tuple(
        (tuple(sorted([(places[wire], letter) for wire, letter in word.items()])), complex(value).real)
        for word, value in sentence.items()
    )


def _sentence(measurement: Any) -> Any:
    """Its observable's, if that is a sum of Pauli words with constant, real coefficients."""
    sentence = None if measurement.obs is None else measurement.obs.pauli_rep
    if sentence is None or not all(map(is_constant, measurement.obs.data)):
        return None
    are_real = all(
        is_constant(each) and not getattr(each, "ndim", 0) and not complex(each).imag
        for each in sentence.values()
    )
    return sentence if are_real else None


def groups(measurements: Sequence[Any], places: Mapping[Hashable, int]) -> list[Group] | None:
    """None unless each has a read-out. `places` has the qubit of each wire."""
    found = []
    for kind, run in itertools.groupby(measurements, type):
        members = [*run]
        if kind is qml.measurements.ProbabilityMP and all(
            each.obs is None and each.mv is None for each in members
        ):
            found += [Group(Probabilities([places[wire] for wire in each.wires] or None)) for each in members]
            continue
        is_variance, sentences = kind is qml.measurements.VarianceMP, [*map(_sentence, members)]
        if not (is_variance or kind is qml.measurements.ExpectationMP) or any(
            each is None for each in sentences
        ):
            return None
        if is_variance:
            if max(map(len, sentences)) > _MAX_SQUARED_TERMS:
                return None
            sentences += [each @ each for each in sentences]
        found.append(Group(_expectations(tuple([_terms(each, places) for each in sentences])), is_variance))
    return found
