"""PennyLane's measurements as one of our read-outs, where they have one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qdp._circuit.measurements import MAX_MATRIX_QUBITS, Readout, word_text
from qdp._pennylane.frameworks import Framework
from qdp._pennylane.operations import is_constant, is_real
from qdp.readouts import DensityMatrix, Expectations, Probabilities

#: The square of a longer sum has too many terms.
_MAX_SQUARED_TERMS = 16
#: Beyond so many wires, a few read-outs each run the circuit themselves, and beyond the second number any do.
_FEW_WIRES, _LARGEST_STATE, _FEW_READOUTS = 20, 28, 3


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

    def finished(self, values: Any, framework: Framework, is_broadcast: bool) -> Sequence[Any]:
        """The result of each measurement, from the read-out's values for some rows."""
        if isinstance(self.readout, DensityMatrix):
            values = values.reshape((-1, *(1 << len(self.readout.qubits),) * 2))
        if not isinstance(self.readout, Expectations):
            return [values if is_broadcast else values[0]]
        values = self._sums(values, framework) if self.coefficients else values
        half = values.shape[1] // 2
        values = values[:, half:] - values[:, :half] ** 2 if self.is_variance else values
        return tuple(values.T if is_broadcast else values[0])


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


def _alone(measurement: Any, wires: tuple[Hashable, ...]) -> Measured | None:
    places = {wire: place for place, wire in enumerate(wires)}
    if (
        type(measurement) is qml.measurements.DensityMatrixMP
        and 0 < len(measurement.wires) <= MAX_MATRIX_QUBITS
    ):
        return Measured(DensityMatrix([places[wire] for wire in measurement.wires]))
    has_matrix = type(measurement) is qml.measurements.ExpectationMP and measurement.obs is not None
    if has_matrix and sentence_of(measurement) is None and all(map(is_constant, measurement.obs.data)):
        return Measured(Expectations(measurement.obs.map_wires(places)))
    return measured([measurement], wires)


def measured_apart(
    measurements: Sequence[Any], wires: tuple[Hashable, ...]
) -> list[tuple[list[int], Measured]]:
    """Read-outs that give them all between them, each with the numbers of its measurements. There are none
    where whole states are needed, or are likely to be less work."""
    if len(wires) <= _FEW_WIRES:
        return []
    groups: dict[Any, list[int]] = {}
    for number, each in enumerate(measurements):
        is_sum = type(each) in (qml.measurements.ExpectationMP, qml.measurements.VarianceMP) and sentence_of(
            each
        )
        groups.setdefault(type(each) if is_sum else number, []).append(number)
    if len(groups) > _FEW_READOUTS and len(wires) <= _LARGEST_STATE:
        return []
    chosen = ([measurements[number] for number in own] for own in groups.values())
    found = [measured(own, wires) if own[1:] else _alone(own[0], wires) for own in chosen]
    return [*zip(groups.values(), filter(None, found), strict=True)] if all(found) else []
