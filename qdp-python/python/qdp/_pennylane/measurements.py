"""PennyLane's measurements as one of our read-outs, where they have one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qdp._circuit.measurements import Readout, word_text
from qdp._pennylane.frameworks import Framework
from qdp._pennylane.operations import is_constant, is_real
from qdp.readouts import Expectations, Probabilities

#: The square of a longer sum has too many terms.
_MAX_SQUARED_TERMS = 16


class Measured(NamedTuple):
    readout: Readout
    #: Those of each observable's words, which are the read-out's columns in turn. They are applied
    #: afterwards, so that they may change and have gradients.
    coefficients: Sequence[Sequence[Any]] = ()
    #: The observables are followed by their squares.
    is_variance: bool = False

    def _sums(self, values: Any, framework: Framework) -> Any:
        flat, sizes = [*itertools.chain(*self.coefficients)], [*map(len, self.coefficients)]
        if not all(map(is_constant, flat)):
            factors = framework.stacked(
                [framework.cast(np.array(each) if is_constant(each) else each) for each in flat]
            )
            factors = factors if is_real(factors) else framework.xp.real(factors)
        elif len(flat) == len(sizes) == flat.count(1):
            return values
        else:
            factors = framework.cast(np.real(np.array(flat, complex)))
        if len(flat) == len(sizes):
            return values * factors
        ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return framework.stacked([values[:, start:stop] @ factors[start:stop] for start, stop in ends])

    def finished(self, values: Any, framework: Framework) -> Any:
        """Of 2-D values, the columns of the measurements."""
        values = self._sums(values, framework) if self.coefficients else values
        half = values.shape[1] // 2
        return values[:, half:] - values[:, :half] ** 2 if self.is_variance else values


@functools.lru_cache(maxsize=256)
def expectations(words: tuple[Any, ...], wires: tuple[Hashable, ...]) -> Expectations:
    places = {wire: place for place, wire in enumerate(wires)}
    return Expectations(
        [word_text(tuple((places[wire], letter) for wire, letter in word.items())) for word in words]
    )


def sentence_of(measurement: Any) -> Any:
    """Its observable's, if that is a sum of Pauli words with a number for each, which is real if it is
    constant."""
    sentence = None if measurement.obs is None else measurement.obs.pauli_rep
    if not sentence or any(
        getattr(each, "ndim", 0) or (is_constant(each) and each.imag) for each in sentence.values()
    ):
        return None
    return sentence


def measured(measurements: Sequence[Any], wires: tuple[Hashable, ...]) -> Measured | None:
    """None unless one read-out gives them all."""
    kinds = {*map(type, measurements)}
    if (
        kinds == {qml.measurements.ProbabilityMP}
        and len(measurements) == 1
        and measurements[0].obs is None
        and measurements[0].mv is None
    ):
        return Measured(Probabilities([*map(wires.index, measurements[0].wires)] or None))
    is_variance = kinds == {qml.measurements.VarianceMP}
    if not (is_variance or kinds == {qml.measurements.ExpectationMP}):
        return None
    sentences = [*map(sentence_of, measurements)]
    if any(each is None for each in sentences):
        return None
    if is_variance:
        if max(map(len, sentences)) > _MAX_SQUARED_TERMS:
            return None
        sentences += [each @ each for each in sentences]
    readout = expectations(tuple(itertools.chain(*sentences)), wires)
    return Measured(readout, [[*each.values()] for each in sentences], is_variance)
