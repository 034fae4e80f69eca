"""Writes small files for the fuzzers to start from, in a folder for each format."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def repeating(seed: int, dtype: str, width: int) -> pa.Array:
    values = np.repeat(np.random.default_rng(seed).integers(0, 9, 30), [1] * 28 + [12, 20]).astype(dtype)
    return pa.array(list(values.reshape(-1, width)))


def write_parquet(folder: Path) -> None:
    """Their pages are most of their bytes."""
    layouts = itertools.product(
        ["u1", "i2", "f4", "f8"], [1, 3, 20], ["1.0", "2.0"], [0, 24, 999], ["none", "snappy"]
    )
    for number, (dtype, width, version, dictionary, codec) in enumerate(layouts):
        pq.write_table(
            pa.table({"x": repeating(number, dtype, width)}),
            folder / f"seed-{number}",
            row_group_size=50,
            compression=codec,
            data_page_version=version,
            data_page_size=40,
            write_batch_size=25,
            use_dictionary=dictionary > 0,
            dictionary_pagesize_limit=dictionary or None,
            write_statistics=False,
            store_schema=False,
        )


def write_ipc(folder: Path) -> None:
    """Each kind of column that the parser reads or steps over."""
    lists, words = repeating(0, "f4", 10), pa.array(["cat", "a label of more than twelve bytes", "dog"] * 2)
    features = [
        lists,
        lists.cast(pa.large_list(pa.bool_())),
        lists.cast(pa.list_(pa.int16(), 10)),
        pa.array(lists.to_pylist(), pa.list_view(pa.float64())),
        pa.array([[[1, None], [3, 4]]] * 6),
        pa.array([1.5, 2, None] * 2).dictionary_encode(),
        pa.array(range(6), pa.decimal128(9, 2)),
    ]
    labels = [
        None,
        words,
        words.cast(pa.string_view()),
        words.dictionary_encode(),
        pa.array([{"a": [1]}] * 6),
    ]
    layouts = itertools.product(features, labels, [None, "lz4", "zstd"], [pa.ipc.new_file, pa.ipc.new_stream])
    for number, (x, y, codec, new) in enumerate(layouts):
        table = pa.table({"x": x} if y is None else {"y": y, "x": x})
        with new(
            folder / f"seed-{number}", table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)
        ) as out:
            out.write_table(table, max_chunksize=4)


for name, write in [("parquet", write_parquet), ("ipc", write_ipc)]:
    Path(sys.argv[1], name).mkdir(parents=True, exist_ok=True)
    write(Path(sys.argv[1], name))
