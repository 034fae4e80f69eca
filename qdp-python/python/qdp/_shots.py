"""Estimates of a read-out from a finite number of draws.

One generator draws for the rows in their order, on the host, so neither parts nor threads change a result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qdp._errors import InvalidInputError
from qdp._program.readings import Readout, word_text
from qdp.readouts import DensityMatrix, Expectations, Probabilities

Array = np.ndarray[Any, Any]


def sampled(readout: Readout, shots: int, seed: int | None) -> tuple[Readout, Callable[[Array], Array]]:
    """What to read exactly, and what turns the next rows of that into estimates. A row with NaN stays so."""
    if isinstance(readout, DensityMatrix):
        raise InvalidInputError("a DensityMatrix cannot be estimated from shots; leave shots out")
    random = np.random.default_rng(seed)

    def frequencies(exact: Array) -> Array:
        sums = exact.sum(1, np.float64, keepdims=True)
        is_good = np.isfinite(sums) & (sums > 0)
        chances = np.divide(exact, sums, out=np.zeros(exact.shape), where=is_good)
        return np.where(is_good, random.multinomial(shots, chances) / shots, np.nan)

    def means(exact: Array) -> Array:
        ones = random.binomial(shots, (1 + np.nan_to_num(exact).astype(float).clip(-1, 1)) / 2)
        return np.where(np.isfinite(exact), 2 * (ones / shots) - 1, np.nan)

    if isinstance(readout, Probabilities):
        return readout, frequencies
    if not isinstance(readout, Expectations) or readout._observables is None:
        return readout, means
    terms = [term for each in readout._observables for term in each]
    words = {word: place for place, word in enumerate(sorted(dict(terms)))}
    places, coefficients = [words[word] for word, _ in terms], np.array([value for _, value in terms])
    starts = np.cumsum([0, *map(len, readout._observables[:-1])])

    def sums_of_means(exact: Array) -> Array:
        estimates = means(exact)
        if () in words:  # The identity needs no draws.
            estimates[:, 0] = np.where(np.isfinite(exact[:, 0]), 1, np.nan)
        return np.add.reduceat(estimates[:, places] * coefficients, starts, axis=1)

    return Expectations([*map(word_text, words)]), sums_of_means
