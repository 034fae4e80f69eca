"""A tape's measurements with shots, as calls of the core. They share their shots just where `default.qubit`
does."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP

from qdp._circuit.measurements import Readout
from qdp._circuit.shots import Counts, WithShots, shot_count
from qdp._errors import InvalidInputError
from qdp._pennylane.frameworks import Call, Framework
from qdp._pennylane.measurements import expectations, sentence_of
from qdp._pennylane.operations import Native
from qdp._pennylane.runs import Run
from qdp.readouts import Probabilities, Samples

Wires = tuple[Hashable, ...]
_KINDS = {CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP}
#: More shots are counted in the core, unless they are wanted one by one.
_FEW_SHOTS = 1 << 16


class _Part(NamedTuple):
    """The measurements of one call, by their places."""

    places: Sequence[int]
    #: The gates that turn their basis.
    turns: Sequence[Native]
    readout: Callable[[int], Readout]
    #: Takes the values, with an axis of rows only if the tape is broadcast, and the number of shots.
    finish: Callable[[Any, int], Sequence[Any]]


@functools.lru_cache(maxsize=256)
def _commuting(words: tuple[Any, ...]) -> tuple[tuple[int, ...], ...]:
    if all(letter == "Z" for word in words for letter in word.values()):
        return (tuple(range(len(words))),)
    return tuple(qml.pauli.compute_partition_indices([word.operation() for word in words]))


def _wide(values: Any) -> Any:
    return values.astype(float if isinstance(values, np.ndarray) else qml.math.asarray(0.0, like="jax").dtype)


def _of_means(measurements: Sequence[Any], groups: Sequence[Sequence[int]], wires: Wires) -> _Part:
    """Each group has words that share their shots, or one sum, whose words are grouped among themselves."""
    places, numbers, count = [*itertools.chain(*groups)], list[int](), itertools.count()
    sentences = {place: sentence_of(measurements[place]) for place in places}
    for group in groups:
        words = tuple(word for place in group for word in sentences[place])
        own = {at: number for part, number in zip(_commuting(words), count, strict=False) for at in part}
        numbers += [own[at] for at in range(len(words))]
    exact = expectations(tuple(itertools.chain(*sentences.values())), wires)

    def finish(values: Any, _: int) -> Sequence[Any]:
        values, ends, results = _wide(values), itertools.accumulate(map(len, sentences.values())), []
        for (place, sentence), end in zip(sentences.items(), ends, strict=True):
            factors = qml.math.real(qml.math.stack(qml.math.unwrap([*sentence.values()])))
            mean = values[..., end - len(sentence) : end] @ factors
            results.append(
                qml.math.squeeze(
                    factors[0] ** 2 - mean**2 if type(measurements[place]) is VarianceMP else mean
                )
            )
        return results

    return _Part(places, (), lambda shots: WithShots(exact, shots, numbers), finish)


def _from_counts(measurement: Any, counts: Any, read: Any) -> Any:
    """`counts` has a row for each row of a broadcast tape."""
    if counts.ndim > 1:
        results = [_from_counts(measurement, row, read) for row in counts]
        return results if type(measurement) is CountsMP else np.array(results)
    named = {np.str_(f"{outcome:0{len(read)}b}"): counts[outcome] for outcome in np.flatnonzero(counts)}
    return (
        measurement if measurement.wires else type(measurement)(wires=read, **_options(measurement))
    ).process_counts(named, read)


def _options(measurement: Any) -> dict[str, Any]:
    return {"all_outcomes": measurement.all_outcomes} if type(measurement) is CountsMP else {}


def _of_outcomes(
    group: Sequence[Any],
    places: Sequence[int],
    wires: Wires,
    native: Callable[[Any], Native | None],
    is_traced: bool,
) -> _Part | None:
    if group[0].obs is not None and not group[0].obs.has_diagonalizing_gates:
        return None
    gates = (
        group[0].diagonalizing_gates()
        if len(group) == 1 or group[0].obs is None
        else qml.pauli.diagonalize_qwc_pauli_words([each.obs for each in group])[0]
    )
    turns = [*map(native, gates)]
    is_all = any(not each.wires for each in group)
    read = qml.wires.Wires(wires) if is_all else qml.wires.Wires.all_wires([each.wires for each in group])
    qubits = [*map(wires.index, read)]
    if None in turns:
        return None
    if len(group) == 1 and type(group[0]) is ProbabilityMP:
        return _Part(
            places,
            [*filter(None, turns)],
            functools.partial(WithShots, Probabilities(qubits)),
            lambda values, _: [_wide(values)],
        )

    def is_counted(shots: int) -> bool:
        return shots > max(_FEW_SHOTS, 1 << len(read)) and not is_traced and SampleMP not in map(type, group)

    def finish(values: Any, shots: int) -> Sequence[Any]:
        if not qml.math.is_abstract(values) and (values[..., 0] < 0).any():
            raise InvalidInputError("a parameter is NaN or infinite, so there is no state to draw from")
        if is_counted(shots):
            return [_from_counts(each, values, read) for each in group]
        bits = values[..., None] >> np.arange(len(read))[::-1] & 1
        return [each.process_samples(bits, read) for each in group]

    return _Part(
        places,
        [*filter(None, turns)],
        lambda shots: WithShots((Counts if is_counted(shots) else Samples)(qubits), shots),
        finish,
    )


class Shots:
    def __init__(self, tape: Any, parts: Sequence[_Part], wires: Wires) -> None:
        self._tape, self._parts, self._wires = tape, parts, wires

    def calls(self, run: Run, framework: Framework, states: Any, seeds: Iterator[Any]) -> list[Call]:
        """One for each part and each entry of a shot vector."""
        return [
            run.followed_by(part.turns)
            .call(framework, self._wires, states, part.readout(shots))
            ._replace(seed=next(seeds))
            for shots in self._tape.shots
            for part in self._parts
        ]

    def result(self, made: Sequence[Any], is_broadcast: bool) -> Any:
        values, results = iter(made), []
        for shots in self._tape.shots:
            found: dict[int, Any] = {}
            for part, own in zip(self._parts, values, strict=False):
                found |= zip(part.places, part.finish(own if is_broadcast else own[0], shots), strict=True)
            results.append(
                found[0] if len(found) == 1 else tuple(found[place] for place in range(len(found)))
            )
        return tuple(results) if self._tape.shots.has_partitioned_shots else results[0]


def planned(tape: Any, wires: Wires, native: Callable[[Any], Native | None], is_traced: bool) -> Shots | None:
    """None if PennyLane must draw from the state, as for a classical shadow."""
    measurements = tape.measurements
    if not measurements or any(type(each) not in _KINDS or each.mv is not None for each in measurements):
        return None
    shot_count(tape.shots.total_shots)
    sentences = [*map(sentence_of, measurements)]
    words = [place for place, own in enumerate(sentences) if own and len(own) == 1]
    groups = [
        [words[at] for at in own] for own in _commuting(tuple(word for at in words for word in sentences[at]))
    ]
    groups += [[place for place, each in enumerate(measurements) if each.obs is None]]
    groups += [
        [place] for place, each in enumerate(measurements) if each.obs is not None and place not in words
    ]

    def is_mean(place: int) -> bool:
        kind = type(measurements[place])
        return bool(sentences[place]) and (kind is ExpectationMP or (kind is VarianceMP and place in words))

    means, others = (
        [own for own in groups if own and all(map(is_mean, own)) == wanted] for wanted in (True, False)
    )
    if any(
        type(measurements[own[0]]) is ExpectationMP and isinstance(measurements[own[0]].obs, qml.ops.Sum)
        for own in others
    ):
        return None
    parts = [
        _of_outcomes([measurements[place] for place in own], own, wires, native, is_traced) for own in others
    ]
    parts += [_of_means(measurements, means, wires)] if means else []
    return None if None in parts else Shots(tape, [*filter(None, parts)], wires)


def seeds_of(rng: Any, key: Any, is_jax: bool) -> Iterator[Any]:
    """For the calls of one tape, from the device's generator or from its key."""
    if key is None:
        while True:
            yield int(rng.integers(1 << 63))
    from jax import random

    for count in itertools.count():
        own = random.fold_in(key, count)
        yield own if is_jax else int(random.bits(own))
