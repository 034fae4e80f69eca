"""States and kernels on a Ray cluster. Ray schedules and retries, and only rows and results travel."""

from __future__ import annotations

import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from qdp import _backend, _methods, readouts
from qdp._arguments import (
    NULL_HANDLING,
    PRECISIONS,
    choice,
    integer_in_range,
    optional_module,
    qubit_count,
)
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, QdpError
from qdp._gram import matrix, results
from qdp._gram.device import Device
from qdp._gram.sides import aligned, features_for
from qdp._inputs import sources
from qdp._inputs.selection import EVERYTHING, Columns, column_names
from qdp._inputs.tensors import on_host
from qdp._progress import progress_bar

if TYPE_CHECKING:
    import pyarrow as pa
    import ray

    from qdp._circuit.measurements import Readout
    from qdp.encodings import EncodingMethod
else:
    ray = optional_module("ray", "ray", "'ray[data]'")

__all__ = ["fidelity_kernel", "map_states"]

#: Rows that Ray hands to an actor at a time, unless a batch size is given.
_RAY_BATCH_ROWS = 1024
#: The rows of a tile's side. Smaller tiles encode each row more often, and larger ones leave workers idle.
_TILE_ROWS = 64, 8192
#: The tiles that are with Ray at a time, for each worker.
_TILES_AHEAD = 4


def _placement(backend: str) -> tuple[str, dict[str, int]]:
    """The workers' back end, and what each asks of Ray."""
    named = choice("backend", backend, _backend.NAMES)
    if not ray.is_initialized():
        ray.init()
    if named == "cuda" or (named != "cpu" and ray.cluster_resources().get("GPU")):
        return named or "cuda", {"num_gpus": 1}
    return named or "cpu", {"num_cpus": 1}


def _room(options: dict[str, Any]) -> int:
    """How many tasks with these options the cluster has room for now."""
    name = "GPU" if options.get("num_gpus") else "CPU"
    each = options.get("num_gpus") or options.get("num_cpus") or 1
    return max(int(ray.cluster_resources().get(name, 0) / each), 1)


@functools.cache
def _engine(backend: str, precision: str) -> QdpEngine:
    """A worker's engine. Ray shows it only its own GPU, and on a CPU it keeps to its own cores."""
    cores = None if backend == "cuda" else ray.get_runtime_context().get_assigned_resources().get("CPU")
    return QdpEngine(0, precision, backend, threads=None if cores is None else max(int(cores), 1))


class _Encoder:
    """An actor of `map_states`."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        engine: tuple[str, str],
        keep: list[str],
        options: dict[str, Any],
        readout: Readout | None,
    ) -> None:
        self._fn, self._engine, self._keep, self._options = fn, _engine(*engine), keep, options
        self._readout = readout

    def __call__(self, table: pa.Table) -> Iterator[dict[str, Any]]:
        from ray.data.block import BlockAccessor

        if missing := [name for name in self._keep if name not in table.column_names]:
            raise InvalidInputError(f"keep names {missing}, but the columns are {table.column_names}")
        if not len(table):
            return
        features = table if self._options["columns"] else table.drop_columns(self._keep)
        done = 0
        for states in self._batches(features):
            given = self._fn(states)
            named = given if isinstance(given, Mapping) else {"value": given}
            made = {name: on_host(values) for name, values in named.items()}
            kept = table.select(self._keep).slice(done, len(states))
            if self._keep and any(
                name in self._keep or values.shape[:1] != (len(states),) for name, values in made.items()
            ):
                raise InvalidInputError(
                    "with keep, fn must give one result for each row, under names that are not kept"
                )
            done += len(states)
            yield (BlockAccessor.for_block(kept).to_numpy() if self._keep else {}) | made

    def _batches(self, features: pa.Table) -> Iterator[Any]:
        try:
            if self._readout is None:
                yield from self._engine.stream(features, **self._options)
            else:
                options = {name: value for name, value in self._options.items() if name != "batch_size"}
                yield self._engine.measure(features, readout=self._readout, **options)
        except InvalidInputError as error:
            if error.row is None:
                raise
            # An actor cannot know where its rows stand in the whole data set.
            raise InvalidInputError(f"in one of Ray's batches, {error}") from None


def map_states(
    dataset: ray.data.Dataset,
    fn: Callable[[Any], Any],
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    readout: Readout | None = None,
    columns: Columns = None,
    keep: Columns = None,
    batch_size: int | None = None,
    null_handling: str = "reject",
    precision: str = "float32",
    backend: str = "auto",
    workers: int | None = None,
    **ray_options: Any,
) -> ray.data.Dataset:
    """A Dataset of what `fn` makes of the states, from actors that keep an engine each.

    Args:
        fn: Takes a batch of states on the actor's device. It gives a dict of arrays or tensors, or just one,
            which becomes the column "value".
        readout: With one, `fn` takes a NumPy array of its values in the place of the states. A noisy circuit
            needs one.
        columns: The features. By default they are chosen as for any table, among those not kept.
        keep: Columns that are carried into the result.
        batch_size: The most rows that `fn` is given. By default, about 64 MiB of states.
        backend: "auto" gives each actor a GPU if the cluster has any.
        workers: The number of actors. By default Ray starts as many as are of use.
        ray_options: Passed on to `Dataset.map_batches`, such as `num_gpus=0.5`.
    """
    choice("null_handling", null_handling, NULL_HANDLING)
    readout = None if readout is None else readouts._checked(readout)
    options = {
        "num_qubits": qubit_count(num_qubits),
        "encoding_method": _methods.kept(encoding_method),
        "columns": column_names(columns),
        "batch_size": None if batch_size is None else integer_in_range("batch_size", batch_size, 1),
        "null_handling": null_handling,
    }
    precision, size = (
        choice("precision", precision, PRECISIONS),
        None if workers is None else integer_in_range("workers", workers, 1),
    )
    backend, resources = _placement(backend)
    return dataset.map_batches(
        _Encoder,
        fn_constructor_args=(
            fn,
            (backend, precision),
            [*map(str, column_names(keep) or ())],
            options,
            readout,
        ),
        batch_format="pyarrow",
        batch_size=batch_size or _RAY_BATCH_ROWS,
        **{"compute": ray.data.ActorPoolStrategy(size=size), **resources, **ray_options},
    )


def _tile(
    x: Any,
    y: Any,
    starts: tuple[int, int],
    method: EncodingMethod,
    qubits: int | None,
    engine: tuple[str, str],
) -> Any:
    """The kernel between two blocks of rows, or of one with itself."""
    try:
        threads = _engine(*engine)._threads
        sides = _opened(x, threads), None if y is None else _opened(y, threads)
        device = Device(_engine(*engine))
        features = features_for(sides, _methods.program_of(method), qubits, device.has_core)
        values = results.allocated((len(x), len(x if y is None else y)), engine[1])
        matrix.fill(values, sides, features, device, starts=starts)
        return values
    except InvalidInputError as error:
        # Raised, it would be logged by Ray for each other tile that holds the same row.
        return error


def _results(options: dict[str, Any], calls: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
    """What `_tile` gives for each call, in order, so that the first bad row is the one that is reported.

    Only a few calls are with Ray at a time, and after an error they run out. They are never cancelled: in
    Ray 2.61, cancelling a task just as it is dispatched aborts the caller's process.
    """
    task, started = ray.remote(**options)(_tile), deque[Any]()
    for call in calls:
        started.append(task.remote(*call))
        most = _TILES_AHEAD * _room(options)  # A cluster can grow and shrink.
        while len(started) >= most:
            yield _fetched(started.popleft())
    while started:
        yield _fetched(started.popleft())


def _fetched(tile: ray.ObjectRef[Any]) -> Any:
    try:
        values = ray.get(tile)
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, QdpError) else error) from None
    if isinstance(values, InvalidInputError):
        raise values
    return values


def _opened(data: Any, threads: Any) -> sources.Source:
    if "ray.data" in sys.modules and isinstance(data, ray.data.Dataset):
        import pyarrow as pa

        # By default Ray gives the blocks in the order in which they are ready.
        options = data.context.execution_options
        before, options.preserve_order = options.preserve_order, True
        try:
            data = pa.concat_tables(data.iter_batches(batch_size=None, batch_format="pyarrow"))
        finally:
            options.preserve_order = before
    return sources.opened(data, EVERYTHING, threads)


def fidelity_kernel(
    x: Any,
    y: Any = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    num_qubits: int | None = None,
    precision: str = "float32",
    backend: str = "auto",
    tile_rows: int | None = None,
    progress: bool = False,
    **ray_options: Any,
) -> Any:
    """`qdp.fidelity_kernel` as a NumPy array, with a Ray task for each tile.

    Args:
        x, y: Anything that `encode_batch` takes, or Ray Datasets. The caller's process reads them, in order.
        backend: "auto" gives each task a GPU if the cluster has any.
        tile_rows: The side of a tile. By default there are several tiles for each worker.
        ray_options: Passed on to `ray.remote`, such as `num_cpus=4`.
    """
    method, precision = _methods.checked(encoding_method), choice("precision", precision, PRECISIONS)
    backend, resources = _placement(backend)
    # Ray would otherwise end a GPU worker, and its engine, after each task.
    options = {"max_calls": 0, **resources, **ray_options}
    threads = sources.new_threads()
    opened = [_opened(data, threads) for data in ([x] if y is None else [x, y])]
    sides = [side for side in aligned(opened, method, num_qubits) if side is not None]
    wanted = int((len(sides[0]) * len(sides[-1]) / (8 * _room(options))) ** 0.5) + 1
    step = (
        min(max(wanted, _TILE_ROWS[0]), _TILE_ROWS[1])
        if tile_rows is None
        else integer_in_range("tile_rows", tile_rows, 1)
    )
    result = results.allocated((len(sides[0]), len(sides[-1])), precision)
    blocks = [
        {
            at: ray.put(on_host(side.stretch(at, min(at + step, len(side)))))
            for at in range(0, len(side), step)
        }
        for side in sides
    ]
    tiles = [(row, column) for row in blocks[0] for column in blocks[-1] if y is not None or column >= row]

    def call(row: int, column: int) -> tuple[Any, ...]:
        left, right = blocks[0][row], blocks[-1][column]
        return left, None if left is right else right, (row, column), method, num_qubits, (backend, precision)

    with progress_bar(progress, len(tiles), "tile") as advance:
        for (row, column), values in zip(
            tiles, _results(options, itertools.starmap(call, tiles)), strict=True
        ):
            rows, columns = slice(row, row + step), slice(column, column + step)
            mirror = result[columns, rows] if y is None and row != column else None
            results.place(threads, values, result[rows, columns], mirror)
            advance(1)
    return result
