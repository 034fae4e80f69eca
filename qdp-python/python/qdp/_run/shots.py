"""Estimates of a read-out or a kernel matrix from a finite number of draws.

One generator draws for the rows in their order, so neither parts nor threads change a result.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qdp._circuit.measurements import Readout, word_text
from qdp._errors import InvalidInputError
from qdp._inputs.tensors import is_torch
from qdp.readouts import DensityMatrix, Expectations, Probabilities

Array = np.ndarray[Any, Any]

#: So many entries of a kernel matrix are drawn at a time.
_DRAWN_ENTRIES = 1 << 22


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
    terms = [term[:2] for each in readout._observables for term in each]
    if any(term[2:] for each in readout._observables for term in each):
        raise InvalidInputError(
            "a sparse matrix, or one on more than 6 qubits, cannot be estimated from shots; write "
            "it as Pauli "
            "words, or leave shots out"
        )
    words = {word: place for place, word in enumerate(sorted(dict(terms)))}
    places, coefficients = [words[word] for word, _ in terms], np.array([value for _, value in terms])
    starts = np.cumsum([0, *map(len, readout._observables[:-1])])

    def sums_of_means(exact: Array) -> Array:
        estimates = means(exact)
        if () in words:  # The identity needs no draws.
            estimates[:, 0] = np.where(np.isfinite(exact[:, 0]), 1, np.nan)
        return np.add.reduceat(estimates[:, places] * coefficients, starts, axis=1)

    return Expectations([*map(word_text, words)]), sums_of_means


def sample_matrix(matrix: Any, is_symmetric: bool, shots: int, seed: int | None) -> None:
    """Turns fidelities into binomial estimates, in place. A tensor on a GPU is drawn there."""
    if is_torch(type(matrix)) and not matrix.is_cpu:
        xp: Any = sys.modules["torch"]
        generator = xp.Generator(matrix.device)
        generator.seed() if seed is None else generator.manual_seed(seed)

        def counts(exact: Any) -> Any:
            chances = exact.double()
            return xp.binomial(xp.full_like(chances, shots), chances, generator)
    else:
        xp, matrix = np, matrix.numpy() if is_torch(type(matrix)) else matrix
        counts = functools.partial(np.random.default_rng(seed).binomial, shots)
    step = max(_DRAWN_ENTRIES // matrix.shape[1], 1)
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        panel = matrix[rows, start if is_symmetric else 0 :]
        panel[...] = counts(panel) / shots
        if is_symmetric:
            square = panel[:, : len(panel)]
            square[...] = xp.triu(square) + xp.triu(square, 1).T
            matrix[rows.stop :, rows] = panel[:, len(panel) :].T
