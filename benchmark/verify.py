"""Checks a contender's states against the oracle."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from testing import oracle

#: The oracle is asked for about this many amplitudes, in rows spread from the first to the last.
CHECKED_AMPLITUDES = 1 << 18
#: Norms are taken of so many amplitudes at a time, since they are first widened.
NORMED_AMPLITUDES = 1 << 27


def checker(
    method: Any, rows: Any, qubits: int, device: str, dtype: torch.dtype = torch.complex64
) -> Callable[[Tensor], float]:
    """The largest error among the checked rows and among all norms. A slow peer gives only the first rows.

    States that are narrower than `dtype` are wrong, however exact their values.
    """

    @functools.cache
    def expected(count: int) -> tuple[list[int], Tensor]:
        checked = min(max(CHECKED_AMPLITUDES >> qubits, 2), count)
        chosen = [(count - 1) * index // max(checked - 1, 1) for index in range(checked)]
        return chosen, oracle.states(method, rows[chosen], qubits, device)

    def error(states: Tensor) -> float:
        if len(states) > len(rows) or states.itemsize < dtype.itemsize:
            return math.inf
        chosen, exact = expected(len(states))
        parts = torch.view_as_real(states).split(max(NORMED_AMPLITUDES >> qubits, 1))
        norms = torch.cat([torch.linalg.vector_norm(part, dim=(1, 2), dtype=torch.float64) for part in parts])
        return max(oracle.error(states[chosen], exact), float((norms - 1).abs().nan_to_num(math.inf).max()))

    return error
