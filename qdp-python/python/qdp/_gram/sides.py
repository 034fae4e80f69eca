"""Brings the two inputs of a kernel into rows whose features correspond."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from qdp import _methods
from qdp._errors import InvalidInputError, renumbering
from qdp._gram.factors import qubit_count
from qdp._inputs.sources import Blocks, Rows, Source
from qdp._program.program import Program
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


def width_of(source: Source) -> int:
    return int(source.stretch(0, 1).reshape(1, -1).shape[1])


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
        warnings.warn(
            "x and y do not have the same column names, so they are matched by position, although "
            f"{moved[0]!r} is at another position in each; give both the same columns",
            UserWarning,
            stacklevel=4,
        )
    return y


def aligned(sides: list[Source], method: EncodingMethod, qubits: int | None) -> tuple[Source, Source | None]:
    """`sides` is x, or x and y."""
    program = _methods.program_of(method)
    flat = [side for side in sides if side.is_flat and len(side) > 1]
    if flat and _takes_single_values(program, qubits) and all(width_of(side) == 1 for side in sides):
        for name, side in zip("xy", sides, strict=False):
            if side in flat and not program.takes_indices:
                warnings.warn(
                    f"{name} is flat, and is taken as {len(side)} samples of one value; write "
                    f"{name}.reshape(-1, 1) for that, or {name}.reshape(1, -1) for one sample",
                    UserWarning,
                    stacklevel=3,
                )
    else:
        sides = [_OneSample(side) if side in flat else side for side in sides]
    return sides[0], _by_name(*sides) if len(sides) > 1 else None
