"""Amplitude encoding of data that starts in host memory or in a file in the page cache."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import mahout, pytorch, simulators
from benchmark.verify import checker
from qdp import _os
from testing.oracle import TOLERANCE
from testing.writers import list_table, scalar_table

Rows = NDArray[Any]
QISKIT_ROWS = 50


def _rows_of(table: Any) -> Rows:
    if table.num_columns > 1:
        return np.stack([column.to_numpy() for column in table.columns]).T
    values = [chunk.flatten().to_numpy() for chunk in table.column(0).chunks]
    rows: Rows = values[0] if len(values) == 1 else np.concatenate(values)
    return rows.reshape(table.num_rows, -1)


#: How the peers read each format: through pyarrow or NumPy, mapped where that is possible.
READERS: dict[str, Callable[[Path], Rows]] = {
    ".parquet": lambda path: _rows_of(pq.read_table(path, memory_map=True)),
    ".arrow": lambda path: _rows_of(pa.ipc.open_file(pa.memory_map(str(path))).read_all()),
    ".npy": lambda path: np.load(path, mmap_mode="r"),
}


@dataclass(frozen=True)
class Source:
    name: str
    #: How many times faster than the best peer we must be on a GPU, at 2000 rows.
    must: float | None = None
    dtype: str = "float64"
    file: str = ""
    write: Callable[[Rows, Path], object] | None = None


def _parquet(shape: Callable[[Rows], Any], **options: Any) -> Callable[[Rows, Path], object]:
    return lambda rows, path: pq.write_table(shape(rows), path, **options)


def _arrow(rows: Rows, path: Path) -> None:
    feather.write_feather(list_table(rows, "fixed"), path, compression="uncompressed")


PARQUET = Source("Parquet, default", 10, file="default.parquet", write=_parquet(list_table))
ARROW = Source("Arrow IPC", 2.5, file="rows.arrow", write=_arrow)
GROUPED = _parquet(list_table, row_group_size=32, use_dictionary=False, compression="none")
SOURCES = [
    Source("NumPy float64", 5),
    Source("NumPy float32", 4, "float32"),
    PARQUET,
    Source("Parquet, plain groups of 32", 4, file="groups.parquet", write=GROUPED),
    ARROW,
    Source(".npy", 2.5, file="rows.npy", write=lambda rows, path: np.save(path, rows)),
]
PIXELS = [
    Source("NumPy pixels", dtype="uint8"),
    Source("Parquet pixels, list", dtype="uint8", file="pixels.parquet", write=_parquet(list_table)),
    Source("Parquet pixels, 784 columns", dtype="uint8", file="wide.parquet", write=_parquet(scalar_table)),
]


@functools.lru_cache(maxsize=1)
def _random_rows(count: int, width: int, dtype: str) -> Rows:
    random = np.random.default_rng(0)
    if dtype == "uint8":  # As in scanned digits, four pixels in five are blank.
        return np.where(
            random.random((count, width)) < 0.2, random.integers(0, 256, (count, width), np.uint8), 0
        )
    return random.random((count, width), dtype)  # type: ignore[call-overload,no-any-return]


def _reading(path: Path) -> Callable[[], object]:
    """Reads the file's bytes on all cores, each into a small buffer of its own."""
    cores, size, step = _os.cores(), path.stat().st_size, 1 << 20
    threads, buffers = ThreadPoolExecutor(cores), [bytearray(step) for _ in range(cores)]

    def read(core: int) -> None:
        with path.open("rb", buffering=0) as file:
            for offset in range(core * step, size, cores * step):
                file.seek(offset)
                file.readinto(buffers[core])

    return lambda: list(threads.map(read, range(cores)))


def _workload(setup: Setup, source: Source, count: int, width: int) -> Workload:
    rows, qubits = _random_rows(count, width, source.dtype), (width - 1).bit_length()
    path = setup.scratch / f"{count}-{source.file}"
    if source.write and not path.exists():
        source.write(rows, path)
    data = str(path) if source.file else rows
    load = functools.partial(READERS[path.suffix], path) if source.file else lambda: rows
    like = torch.zeros((), device=setup.device)

    def ours() -> Contender:
        engine = qdp.QdpEngine(backend=setup.device)
        return Contender(lambda: engine.encode(data, qubits).to_torch())

    def expert(compiled: bool) -> Contender:
        encode = pytorch.encoder("amplitude", qubits, like, compiled)
        real = torch.float32 if source.dtype == "uint8" else None
        return Contender(lambda: encode(torch.from_numpy(load()).to(setup.device).to(dtype=real)))

    def with_pennylane() -> Contender:
        encode = simulators.pennylane("amplitude", qubits)
        return Contender(lambda: encode(load().astype(float, copy=False)).to(setup.device, torch.complex64))

    def with_qiskit() -> Contender:
        # It is timed without reading a file, since a subset of the rows would have to carry all of that.
        some, encode = rows[:QISKIT_ROWS], simulators.qiskit("amplitude", qubits)
        return Contender(
            lambda: encode(some.astype(float)).to(setup.device, torch.complex64), len(some) / count
        )

    contenders: dict[str, Callable[[], Contender]] = {
        OURS: ours,
        "pytorch": lambda: expert(False),
        "compiled": lambda: expert(True),
        "mahout": lambda: Contender(
            functools.partial(mahout.encoder("amplitude", qubits, "float32", setup.device), data)
        ),
        "pennylane": with_pennylane,
    } | ({} if source.file else {"qiskit": with_qiskit})
    error = checker("amplitude", rows, qubits, setup.device)
    return Workload(contenders, error, TOLERANCE[torch.complex64], _reading(path) if source.file else None)


def _sizes(setup: Setup) -> tuple[list[int], int]:
    """The row counts and the width."""
    return ([100], 1 << 10) if setup.quick else ([200, 2000] if setup.device == "cuda" else [200], 1 << 16)


def sources(setup: Setup) -> Iterator[Case]:
    counts, width = _sizes(setup)
    for count in counts:
        for source in SOURCES:
            must = (
                source.must if count == 2000 else 2.5 if (setup.device, source) == ("cpu", PARQUET) else None
            )
            prepare = functools.partial(_workload, setup, source, count, width)
            yield Case(f"{source.name}, {count} rows", prepare, Target("peer", must) if must else None)
    count = 500 if setup.quick else 60_000
    for source in PIXELS:
        yield Case(f"{source.name}, {count} rows", functools.partial(_workload, setup, source, count, 784))


def _with_model(setup: Setup, source: Source, count: int, width: int) -> Workload:
    workload, layer = _workload(setup, source, count, width), torch.nn.Linear(width, 16, device=setup.device)

    def extended(make: Callable[[], Contender]) -> Contender:
        load = make().call

        @torch.no_grad()
        def call() -> Tensor:
            states: Tensor = load()
            for batch in states.split(64):
                layer(batch.abs().float())
            return states

        return Contender(call)

    contenders = {name: functools.partial(extended, make) for name, make in workload.contenders.items()}
    return replace(workload, contenders=dict(contenders))


def end_to_end(setup: Setup) -> Iterator[Case]:
    """From a file to states, their magnitudes, and a linear layer of 16 outputs in batches of 64."""
    counts, width = _sizes(setup)
    for count in counts:
        for source in (PARQUET, ARROW):
            prepare = functools.partial(_with_model, setup, source, count, width)
            yield Case(f"{source.name}, {count} rows", prepare, Target("peer", 1))
