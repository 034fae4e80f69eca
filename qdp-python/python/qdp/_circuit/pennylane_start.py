"""Tells which `start` a PennyLane function's leading state preparation is, from what it makes of known
rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from qdp.encodings import AmplitudeEmbedding, BasisEmbedding, _Encoding

Array = np.ndarray[Any, Any]


class Probe(Array):
    """A row of numbers whose items are symbols, for the gates that use features after a start."""

    _symbols: Array | None = None

    @classmethod
    def of(cls, row: Array, symbols: Array) -> Probe:
        probe = row.copy().view(cls)
        probe._symbols = symbols
        return probe

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key] if self._symbols is None else self._symbols[key]


def probe_sets(qubits: int, features: int) -> Iterator[list[Array]]:
    """Rows of any norm, rows of norm one, and bits. A set shows any change of a row's values or order."""
    rows = np.random.default_rng(0).normal(size=(3, features)) * [[0.1], [1], [100]]
    if features:
        yield [*rows]
        yield [*rows / np.linalg.norm(rows, axis=1, keepdims=True)]
    if features == qubits:
        places = np.arange(features)
        yield [
            bits
            for bit in range(features.bit_length())
            for bits in (places >> bit & 1, 1 - (places >> bit & 1))
        ]


def _swaps(wires: list[int], qubits: int) -> list[tuple[int, int]]:
    """Those that bring the last qubits, in their order, to these wires."""
    held, swaps = list(range(qubits)), []
    for wanted, wire in enumerate(wires, qubits - len(wires)):
        if (place := held.index(wanted)) != wire:
            held[place], held[wire] = held[wire], held[place]
            swaps.append((place, wire))
    return swaps


def _amplitudes(operation: Any, row: Array, qubits: int) -> AmplitudeEmbedding | None:
    options, state = operation.hyperparameters, np.asarray(operation.data[0])
    if state.ndim != 1 or len(state) < len(row):
        return None
    pad, is_checked = options["pad_with"], options["validate_norm"]
    padded = np.concatenate([row, np.full(len(state) - len(row), pad or 0)])
    is_scaled = bool(options["normalize"]) or pad is not None
    if not is_scaled and not np.array_equal(
        state, padded
    ):  # The function itself may have normalised the row.
        is_scaled = True
    if is_scaled and not np.allclose(state, padded / np.linalg.norm(padded), rtol=1e-12, atol=0):
        return None
    if len(state) == 1 << qubits:
        pad = 0 if pad is None and len(row) < len(state) else pad
        return AmplitudeEmbedding(pad, is_scaled, validate_norm=is_scaled or is_checked)
    # Zeros leave the other qubits as they are.
    return AmplitudeEmbedding(0) if (is_scaled or is_checked) and not padded[len(row) :].any() else None


def leading_start(operation: Any, row: Array, qubits: int) -> tuple[_Encoding, list[tuple[int, int]]] | None:
    """The start that does to `row` what the operation did, and the swaps that then put it on its wires."""
    start: _Encoding | None
    if "pad_with" in operation.hyperparameters:
        start = _amplitudes(operation, row, qubits)
    else:
        is_alike = len(operation.wires) == qubits and np.array_equal(np.asarray(operation.data[0]), row)
        start = BasisEmbedding() if is_alike else None
    return None if start is None else (start, _swaps(list(operation.wires), qubits))
