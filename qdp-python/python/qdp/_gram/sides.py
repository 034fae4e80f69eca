"""Brings the two inputs of a kernel into rows whose features correspond."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from qdp import _methods
from qdp._arguments import MAX_QUBITS, integer_in_range
from qdp._circuit.program import Program
from qdp._errors import InvalidInputError, renumbering
from qdp._extension import native
from qdp._gram.features import Features, qubit_count
from qdp._inputs import sources
from qdp._inputs.readers import Blocks, Rows
from qdp._inputs.selection import Selection
from qdp._inputs.sources import Source
from qdp._inputs.tensors import is_dense, is_torch
from qdp.encodings import EncodingMethod


class _OneSample(Source):
    def __init__(self, values: Source) -> None:
        with renumbering(lambda _: 0):
            self._row = values.stretch(0, len(values)).reshape(1, -1)

    def __len__(self) -> int:
        return 1

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, None]:
        return self._row, None


class _Reordered(Source):
    def __init__(self, table: Source, names: tuple[str, ...]) -> None:
        places = {name: place for place, name in enumerate(table.names)}
        self._table, self._places = table, [places[name] for name in names]

    def __len__(self) -> int:
        return len(self._table)

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, None]:
        return np.take(self._table.read(rows, blocks)[0], self._places, axis=1), None


def opened(data: Any, selection: Selection, threads: native.Threads | None) -> Source:
    """A kernel reads only stretches, during its call, so a plain array needs no copy."""
    is_plain = is_dense(data) or (type(data) is np.ndarray and data.dtype.kind in "biufc")
    if is_plain and data.ndim and selection.columns is None:
        return sources.IndexedSource(data)
    return sources.opened(data, selection, threads)


def _is_complex(rows: Any) -> bool:
    return bool(rows.is_complex() if is_torch(type(rows)) else rows.dtype.kind == "c")


def rows_of(source: Source, rows: range) -> Any:
    stretch = source.stretch(rows.start, rows.stop)
    return stretch if stretch.ndim == 2 else stretch.reshape(len(rows), -1)


def features_for(
    sides: tuple[Source, Source | None], program: Program, qubits: int | None, has_core: bool
) -> Features:
    samples = [side.sample() for side in sides if side is not None]
    width, other_width = math.prod(samples[0].shape[1:]), math.prod(samples[-1].shape[1:])
    if width != other_width:
        raise InvalidInputError(f"x has rows of {width} values and y of {other_width}; they must be alike")
    qubits = None if qubits is None else integer_in_range("num_qubits", qubits, 1, MAX_QUBITS)
    return Features(program, width, qubits, not any(map(_is_complex, samples)), has_core)


def _takes_single_values(program: Program, qubits: int | None) -> bool:
    """Whether rows of one value are valid, and can differ in more than a phase."""
    try:
        count = qubit_count(program, 1, qubits)
        for layer in program.layers:
            if layer.pairs is not None:
                layer.pairs.listed(count), layer.counts(count)
    except InvalidInputError:
        return False
    return not program.ignores_single_values


def _by_name(x: Source, y: Source) -> Source:
    places = {name: place for place, name in enumerate(x.names)}
    if x.names != y.names and len(places) == len(x.names) == len(y.names) and places.keys() == {*y.names}:
        return _Reordered(y, x.names)
    if moved := [
        name for place, name in enumerate(y.names) if name in places and x.names[place : place + 1] != (name,)
    ]:
        raise InvalidInputError(
            f"x and y have different columns, and {moved[0]!r} is at another position in each; name those "
            "that both have with columns, or give arrays to match them by position"
        )
    return y


def aligned(
    sides: list[Source], method: EncodingMethod | Program, qubits: int | None
) -> tuple[Source, Source | None]:
    """`sides` is x, or x and y."""
    program = _methods.program_of(method)
    flat = [side for side in sides if side.is_flat and len(side) > 1]
    if (
        flat
        and _takes_single_values(program, qubits)
        and all(rows_of(side, range(1)).shape[1] == 1 for side in sides)
    ):
        for name, side in zip("xy", sides, strict=False):
            if side in flat and not program.takes_indices:
                raise InvalidInputError(
                    f"{name} is flat, and could be {len(side)} samples of one value or one sample; write "
                    f"{name}.reshape(-1, 1) for the first, or {name}.reshape(1, -1) for the second"
                )
    else:
        sides = [_OneSample(side) if side in flat else side for side in sides]
    return sides[0], _by_name(*sides) if len(sides) > 1 else None
