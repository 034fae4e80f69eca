"""Estimates of a kernel matrix from a finite number of draws."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from qdp._inputs.tensors import is_torch

#: So many entries are drawn at a time.
_DRAWN_ENTRIES = 1 << 22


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
