"""The kernel matrix, a tile at a time."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qdp import _backend, _methods
from qdp._arguments import integer_in_range, optional_module
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, OutOfMemoryError
from qdp._extension import host_bytes
from qdp._gram.factors import Factors, fidelities
from qdp._gram.precision import full_precision
from qdp._gram.sides import aligned, width_of
from qdp._inputs import sources, tensors
from qdp._inputs.selection import EVERYTHING
from qdp._progress import progress_bar
from qdp.encodings import EncodingMethod

_MAX_QUBITS = 1000
#: A block of rows is held while narrower tiles go by. Narrow tiles waste little of a symmetric matrix.
_BLOCK_ROWS, _TILE_ROWS = 1 << 14, 512
#: Of the free memory, a block may take half and a tile an eighth. On the host, larger blocks gain nothing.
_BLOCK_SHARE, _TILE_SHARE, _HOST_BLOCK_BYTES = 2, 8, 4 << 30


def default_engine(precision: str = "float32", device_id: int = 0) -> QdpEngine:
    """The products need PyTorch on a GPU."""
    on_cpu = _backend.get_backend() == "cuda" and importlib.util.find_spec("torch") is None
    return QdpEngine(device_id, precision, "cpu" if on_cpu else "auto")


def _free_bytes(engine: QdpEngine) -> int:
    if engine.backend != "cpu" and (torch := optional_module("torch", "torch")).cuda.is_available():
        return int(torch.cuda.mem_get_info(engine.device_id)[0]) + engine.memory_stats().cached_bytes
    return min(host_bytes() // 4, _HOST_BLOCK_BYTES)


def _rows(source: sources.Source, start: int, stop: int) -> Any:
    return source.stretch(start, stop).reshape(stop - start, -1)


def _tiles(rows: int, columns: int | None, block: int, tile: int) -> Iterator[tuple[range, list[range]]]:
    """Each block of rows with its tiles of columns. Without `columns`, they cover the upper triangle."""
    for start in range(0, rows, block):
        held = range(start, min(start + block, rows))
        spans = [held, range(held.stop, rows)] if columns is None else [range(columns)]
        yield held, [span[at : at + tile] for span in spans for at in range(0, len(span), tile)]


def allocated(allocate: Callable[[tuple[int, int], str], Any], shape: tuple[int, int], dtype: str) -> Any:
    try:
        return allocate(shape, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(f"the matrix does not fit in host memory ({error}); give fewer rows") from None


def place(result: Any, row: int, column: int, values: Any, mirrored: bool) -> None:
    """Puts a tile in the matrix. A mirrored tile that reaches the diagonal ends on it."""
    values = np.minimum(values, 1)
    rows, columns = slice(row, row + len(values)), slice(column, column + values.shape[1])
    if mirrored and rows.stop > column:
        upper = np.triu(values[column - row :], 1)
        values[column - row :] = upper + upper.T + np.eye(len(upper), dtype=upper.dtype)
    result[rows, columns] = values
    if mirrored:
        result[columns, rows] = values.T


def gram(
    x: sources.Source,
    y: sources.Source | None,
    method: EncodingMethod,
    qubits: int | None,
    engine: QdpEngine,
    progress: bool,
    allocate: Callable[[tuple[int, int], str], Any] = np.empty,
    starts: tuple[int, int] = (0, 0),
) -> Any:
    """The matrix, in the host array that `allocate(shape, dtype)` gives. Errors count rows from `starts`."""
    other = x if y is None else y
    width, other_width = width_of(x), width_of(other)
    if width != other_width:
        raise InvalidInputError(f"x has rows of {width} values and y of {other_width}; they must be alike")
    qubits = None if qubits is None else integer_in_range("num_qubits", qubits, 1, _MAX_QUBITS)
    factors = Factors(engine, _methods.program_of(method), width, qubits)
    result = allocated(allocate, (len(x), len(other)), engine.precision)
    fitting = _free_bytes(engine) // factors.row_bytes
    sizes = min(max(fitting // _BLOCK_SHARE, 1), _BLOCK_ROWS), min(max(fitting // _TILE_SHARE, 1), _TILE_ROWS)
    plan = list(_tiles(len(x), None if y is None else len(y), *sizes))

    def make(source: sources.Source, rows: range) -> list[Any]:
        return factors.of(_rows(source, rows.start, rows.stop), starts[source is not x] + rows.start)

    def product(held: range, left: list[Any], tile: range) -> Any:
        inside = y is None and tile.start in held
        own = slice(tile.start - held.start, tile.stop - held.start)
        right = [factor[own] for factor in left] if inside else make(other, tile)
        with full_precision(engine.backend):
            return fidelities([factor[: own.stop] for factor in left] if inside else left, right)

    with progress_bar(progress, sum(len(tiles) for _, tiles in plan), "tile") as advance:
        store: Callable[[], None] = lambda: None  # noqa: E731
        for held, tiles in plan:
            left = make(x, held)
            for tile in tiles:
                values = product(held, left, tile)
                store()  # The last tile goes into the matrix while a GPU works on this one.
                store = functools.partial(
                    place, result, held.start, tile.start, sources.on_host(values), y is None
                )
                advance(1)
            del left  # Two blocks would not fit.
        store()
    return result


def fidelity_kernel(
    x: Any,
    y: Any = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    num_qubits: int | None = None,
    engine: QdpEngine | None = None,
    progress: bool = False,
) -> Any:
    """The matrix |⟨ψ(x_i)|ψ(y_j)⟩|², in the engine's precision: a tensor if `x` is one, else a NumPy array.

    `x` and `y` are anything that `encode_batch` takes. Without `y` the matrix is that of `x` with itself:
    exactly symmetric, with a unit diagonal. The states need not fit in memory together. Columns of the same
    names are matched by name. Flat data is one sample where a batch of single values would mean nothing.
    """
    is_tensor = tensors.is_torch(type(x))
    engine = engine or default_engine(device_id=(is_tensor and x.device.index) or 0)
    opened = [sources.opened(data, EVERYTHING, engine._threads) for data in ([x] if y is None else [x, y])]
    sides = aligned(opened, encoding_method, num_qubits)
    result = gram(*sides, encoding_method, num_qubits, engine, progress)
    return optional_module("torch", "torch").from_numpy(result).to(x.device) if is_tensor else result
