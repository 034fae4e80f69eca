"""How the time grows with ten times the rows, columns or files."""

import collections
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

import qdp
from benchmark.model import Contender, Setup
from benchmark.runner import median_ms

#: Fewer rows than any of the shuffled files has, as with a file that is larger than memory.
BUFFER_ROWS = 4096


class Job(NamedTuple):
    name: str
    #: The smaller count of whatever grows.
    usual: int
    #: Makes the data for a count, in an empty folder.
    prepare: Callable[[int, Path], Any]
    call: Callable[[Any], Any]


def _rows(count: int, width: int = 256) -> Any:
    return np.random.default_rng(0).random((count, width))


def _scalars(count: int, width: int) -> pa.Table:
    return pa.table({f"c{place}": column for place, column in enumerate(_rows(width, count))})


def _parquet(table: pa.Table, folder: Path) -> Path:
    pq.write_table(table, folder / "a.parquet", row_group_size=len(table))
    return folder


def _lists(count: int, folder: Path) -> Path:
    return _parquet(pa.table({"x": pa.FixedSizeListArray.from_arrays(_rows(count).ravel(), 256)}), folder)


def _ipc(table: pa.Table, folder: Path, codec: str = "zstd") -> Path:
    pyarrow.feather.write_feather(table, folder / "a.arrow", codec, chunksize=len(table))
    return folder


def _reversed_columns(width: int, folder: Path) -> tuple[Path, list[str]]:
    return _ipc(table := _scalars(100, width), folder, "uncompressed"), table.column_names[::-1]


def _csv_files(count: int, folder: Path, rows: int = 30) -> Path:
    for number in range(count):
        _scalars(rows, 16).to_pandas().to_csv(folder / f"{number}.csv", index=False)
    return folder


def _ending_in_text(width: int, folder: Path) -> Path:
    (folder / "a.csv").write_text("".join(",".join([cell] * width) + "\n" for cell in ["1.5"] * 20 + ["abc"]))
    return folder


def _hdf5(count: int, folder: Path) -> Any:
    import h5py

    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=_rows(count, 16), compression="gzip")
    return h5py.File(folder / "a.h5")["x"]


def _images(count: int, folder: Path) -> Path:
    from PIL import Image

    for number, pixels in enumerate(_rows(count, 784) * 255):
        Image.fromarray(pixels.astype(np.uint8).reshape(28, 28)).save(folder / f"{number}.png")
    return folder


def _jobs(device: str) -> list[Job]:
    engine = qdp.QdpEngine(backend=device)

    def streamed(data: Any) -> None:
        collections.deque(engine.stream(data, batch_size=256), 0)

    def shuffled(data: Any, buffer_rows: int | None = BUFFER_ROWS) -> None:
        collections.deque(
            qdp.QuantumDataLoader(batch_size=256).backend(device).source(data).shuffle(buffer_rows), 0
        )

    def labelled(data: Any) -> None:
        collections.deque(qdp.QuantumDataLoader().backend(device).source(data, labels="c0"), 0)

    def refused(data: Any) -> None:
        try:
            engine.encode(data)
        except qdp.InvalidInputError:
            return
        raise AssertionError("a row of text was taken")

    def with_pandas(folder: Path) -> Any:
        return pd.concat(map(pd.read_csv, sorted(folder.iterdir()))).to_numpy()

    def one_csv_file(rows: int, folder: Path) -> Path:
        return _csv_files(1, folder, rows)

    longer_csv_files = functools.partial(_csv_files, rows=1000)
    return [
        Job("Rows of 256 values, NumPy", 20_000, lambda count, _: _rows(count), engine.encode),
        Job("Rows of 16 values, lists", 20_000, lambda count, _: _rows(count, 16).tolist(), engine.encode),
        Job("Rows of a Parquet list column", 20_000, _lists, engine.encode),
        Job("The same, streamed", 20_000, _lists, streamed),
        Job("The same, shuffled", 20_000, _lists, functools.partial(shuffled, buffer_rows=None)),
        Job(
            "Rows of one Parquet group of 16 columns, shuffled",
            50_000,
            lambda count, folder: _parquet(_scalars(count, 16), folder),
            shuffled,
        ),
        Job(
            "Rows of one zstd IPC batch, shuffled",
            50_000,
            lambda count, folder: _ipc(_scalars(count, 16), folder),
            shuffled,
        ),
        Job("Rows of a compressed h5py data set, streamed", 100_000, _hdf5, streamed),
        Job("The same, shuffled", 100_000, _hdf5, shuffled),
        Job(
            "Columns of Parquet",
            2000,
            lambda width, folder: _parquet(_scalars(100, width), folder),
            engine.encode,
        ),
        Job(
            "Columns of IPC, in reverse order",
            2000,
            _reversed_columns,
            lambda data: engine.encode(data[0], columns=data[1]),
        ),
        Job("Columns of a CSV file that ends in text, refused", 200, _ending_in_text, refused),
        Job("CSV files of 30 rows", 200, _csv_files, engine.encode),
        Job("The same, through a loader with labels", 200, _csv_files, labelled),
        Job("The same, read by pandas", 200, _csv_files, with_pandas),
        Job("CSV files of 1000 rows", 10, longer_csv_files, engine.encode),
        Job("The same, read by pandas", 10, longer_csv_files, with_pandas),
        Job("Rows of a CSV file", 10_000, one_csv_file, engine.encode),
        Job("The same, through a loader with labels", 10_000, one_csv_file, labelled),
        Job("The same, read by pandas", 10_000, one_csv_file, with_pandas),
        Job("PNG files of 28 × 28, shuffled", 1000, _images, functools.partial(shuffled, buffer_rows=256)),
    ]


def table(setup: Setup) -> list[str]:
    def timed(job: Job, count: int) -> float:
        (folder := setup.scratch / "growth").mkdir()
        (call := functools.partial(job.call, job.prepare(count, folder)))()
        ms = median_ms(Contender(call), setup)
        shutil.rmtree(folder)
        return ms

    lines = [
        "### growth",
        "",
        "| What grows | Count | ms | Ten times as many, ms | Ratio |",
        "|---|--:|--:|--:|--:|",
    ]
    for job in _jobs(setup.device):
        count = max(job.usual // 100, 1) if setup.quick else job.usual
        few, many = timed(job, count), timed(job, 10 * count)
        lines.append(f"| {job.name} | {count} | {few:.1f} | {many:.1f} | {many / few:.1f} |")
    return lines
