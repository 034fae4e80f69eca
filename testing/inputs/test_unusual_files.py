"""Files and tables that their own libraries read, and that are easy to misread or to call damaged."""

import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import qdp
from qdp import _native
from testing.samples import assert_states, rows_for
from testing.writers import list_table, scalar_table, write_ipc_stream

ROWS = rows_for("amplitude", 2, 30)
WORDS = ["cat", "a label of more than twelve bytes", "größe"] * 10


def labels_of(source, **options):
    [(states, labels)] = (
        qdp.QuantumDataLoader(batch_size=10**6).backend("cpu").source(source, labels="y", **options)
    )
    return states, labels.tolist()


@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_lists_take_the_fast_path(cpu, tmp_path, dictionary, version):
    pq.write_table(
        list_table(ROWS), tmp_path / "a.parquet", use_dictionary=dictionary, data_page_version=version
    )
    before = _native.fast_parquet_pages()
    assert_states(cpu.encode(tmp_path / "a.parquet"), "amplitude", ROWS)
    assert _native.fast_parquet_pages() > before


@pytest.mark.parametrize("codec", ["none", "zstd", "brotli", "gzip", "snappy"])
@pytest.mark.parametrize("length", [300, 20_000])
def test_long_text_labels_in_parquet(tmp_path, codec, length):
    words = ["a" * length, "b" * length] * 600
    pq.write_table(
        pa.table({"x": np.ones(1200), "y": words}),
        tmp_path / "a.parquet",
        compression=codec,
        use_dictionary=False,
    )
    assert labels_of(tmp_path / "a.parquet")[1] == words


def with_footer(path, old, new):
    data = path.read_bytes()
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    footer = data[start:-8].replace(old, new, 1)
    assert footer != data[start:-8]
    path.write_bytes(data[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


@pytest.mark.parametrize("shape", [list_table, scalar_table])
def test_a_parquet_footer_that_says_no_rows(cpu, tmp_path, shape):
    pq.write_table(shape(ROWS), path := tmp_path / "a.parquet", row_group_size=20)
    with_footer(path, b"\x16\x3c\x19\x2c", b"\x16\x00\x19\x2c")
    assert (pq.read_metadata(path).num_rows, len(pq.read_table(path))) == (0, 30)
    assert_states(cpu.encode(path), "amplitude", ROWS)


@pytest.mark.parametrize("shape", [list_table, scalar_table])
def test_a_dictionary_page_offset_of_zero(cpu, tmp_path, shape):
    pq.write_table(shape(ROWS), path := tmp_path / "a.parquet", use_dictionary=False)
    with_footer(path, b"\x26\x08\x3c", b"\x26\x08\x26\x00\x1c")
    assert pq.read_metadata(path).row_group(0).column(0).dictionary_page_offset == 0
    assert_states(cpu.encode(path), "amplitude", ROWS)


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_text_labels_in_ipc(tmp_path, kind, codec):
    table = list_table(ROWS).add_column(0, "y", pa.array(WORDS, kind))
    feather.write_feather(table, tmp_path / "a.arrow", codec or "uncompressed", chunksize=8)
    write_ipc_stream(table, tmp_path / "a.arrows", compression=codec)
    for name in ("a.arrow", "a.arrows"):
        states, labels = labels_of(tmp_path / name)
        assert_states(states, "amplitude", ROWS)
        assert labels == WORDS


@pytest.mark.parametrize("deltas", [False, True])
def test_an_ipc_dictionary_that_changes(tmp_path, deltas):
    parts = [
        pa.table({"x": [1.0] * len(words), "y": pa.array(words).dictionary_encode()})
        for words in (["a"], ["a", "b"], ["c"])
    ]
    write_ipc_stream(pa.concat_tables(parts), tmp_path / "a.arrows", emit_dictionary_deltas=deltas)
    assert labels_of(tmp_path / "a.arrows")[1] == ["a", "a", "b", "c"]


def test_polars(cpu, tmp_path):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1], "y": WORDS})
    frame = frame.with_columns(none=None, wide=polars.lit(1, polars.Int128))
    assert_states(cpu.encode(frame, columns=["a", "b"]), "amplitude", ROWS[:, :2])
    for kind in (polars.String, polars.Categorical):
        frame.select("a", "b", polars.col("y").cast(kind)).write_ipc(tmp_path / "a.arrow")
        assert labels_of(tmp_path / "a.arrow")[1] == labels_of(frame, columns="a")[1] == WORDS


@pytest.mark.parametrize("dtype", ["U", ">U40"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_text_labels_in_npz(tmp_path, save, dtype):
    save(tmp_path / "a.npz", x=ROWS, y=np.array(WORDS, dtype))
    assert labels_of(tmp_path / "a.npz")[1] == WORDS


def test_npy_from_python_2(cpu, tmp_path):
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (30L, 4L), }".ljust(69) + b"\n"
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", 70) + header + ROWS.tobytes())
    assert_states(cpu.encode(tmp_path / "a.npy"), "amplitude", ROWS)


@pytest.mark.parametrize("save", [None, pq.write_table, feather.write_feather])
def test_an_extension_type_is_not_read_as_its_storage(cpu, tmp_path, save):
    def stored(table):
        if save is None:
            return table
        save(table, path := tmp_path / ("a.parquet" if save is pq.write_table else "a.arrow"))
        return path

    periods = pa.table(pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "x": [1, 2]}))
    for columns in (None, ["month", "x"]):
        with pytest.raises(qdp.QdpError, match="month"):
            cpu.encode(stored(periods), columns=columns)
    if not hasattr(pa, "bool8"):
        pytest.skip("this pyarrow cannot write bool8")
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 5, -1], pa.int8()))
    assert_states(
        cpu.encode(stored(pa.table({"x": flags})), None, "angle"), "angle", np.array([[0], [1], [1]])
    )
