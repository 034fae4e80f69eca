"""Parquet from several writers and in random layouts, against pyarrow's reading."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qdp
from testing.samples import assert_states, joined, rows_for
from testing.writers import list_table, scalar_table

DTYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
]


def assert_same(engine, path, rows, **options):
    """Amplitudes of equal values have equal bits. Padding gives a row of zeros a state too."""
    method, qubits = qdp.encodings.AmplitudeEmbedding(pad_with=1), rows.shape[1].bit_length()
    expected = engine.encode(rows, qubits, method).to_numpy()
    assert np.array_equal(engine.encode(path, qubits, method, **options).to_numpy(), expected)
    batches = engine.stream(path, qubits, method, batch_size=len(rows) // 3 + 1, **options)
    assert np.array_equal(joined(batches), expected)


@st.composite
def layouts(draw):
    dtype, dictionary = np.dtype(draw(st.sampled_from(DTYPES))), draw(st.booleans())
    encodings = ["PLAIN", "BYTE_STREAM_SPLIT"] + ["DELTA_BINARY_PACKED"] * (dtype.kind != "f")
    return dtype, {
        "use_dictionary": dictionary,
        "column_encoding": None if dictionary else draw(st.sampled_from(encodings)),
        "dictionary_pagesize_limit": draw(st.sampled_from([64, 4096, 1 << 20])),
        "data_page_size": draw(st.sampled_from([40, 300, 5000, 1 << 20])),
        "write_batch_size": draw(st.sampled_from([7, 1024])),
        "data_page_version": draw(st.sampled_from(["1.0", "2.0"])),
        "row_group_size": draw(st.sampled_from([17, 100, 10**6])),
        "compression": draw(st.sampled_from(["none", "snappy", "gzip", "zstd", "lz4", "brotli"])),
        "write_page_checksum": draw(st.booleans()),
        "write_page_index": draw(st.booleans()),
        "use_compliant_nested_type": draw(st.booleans()),
        "store_schema": draw(st.booleans()),
    }


@settings(max_examples=250)
@given(
    layout=layouts(),
    shape=st.sampled_from(["list", "large", "fixed", "scalar"]),
    count=st.integers(1, 300),
    width=st.sampled_from([1, 2, 7, 8, 9, 64, 300]),
    distinct=st.sampled_from([1, 3, 200, 10**6]),
    nulls=st.sampled_from([0, 0, 1, 50]),
)
def test_random_layouts(cpu, tmp_path, layout, shape, count, width, distinct, nulls):
    (dtype, options), random = layout, np.random.default_rng([count, width])
    limits = (-1000, 1000) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows = random.choice(random.uniform(*limits, min(distinct, count * width)), (count, width)).astype(dtype)
    mask = np.zeros(rows.shape, bool)
    mask.flat[random.integers(0, rows.size, nulls)] = True
    if shape == "scalar":
        table = pa.table({f"f{k}": pa.array(rows[:, k], mask=mask[:, k]) for k in range(width)})
    else:
        lists = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel(), mask=mask.ravel()), width)
        table = pa.table({"x": lists}).cast(list_table(rows, shape).schema)
    pq.write_table(table, path := tmp_path / "a.parquet", **options)

    read = [column.combine_chunks() for column in pq.read_table(path).columns]
    flat = [
        (column if shape == "scalar" else column.flatten()).cast(pa.float64(), safe=False) for column in read
    ]
    expected = np.stack([column.fill_null(0) for column in flat], 1).reshape(rows.shape)
    assert_same(cpu, path, expected, null_handling="fill_zero")
    if nulls:
        with pytest.raises(qdp.InvalidInputError, match="null") as caught:
            cpu.encode(path, None, qdp.encodings.AmplitudeEmbedding(pad_with=1), null_handling="reject")
        assert caught.value.row <= mask.any(1).argmax()
        assert caught.value.row == mask.any(1).argmax() or not rows[caught.value.row].any()


@settings(max_examples=60)
@given(layout=layouts(), first=st.integers(1, 197), gap=st.integers(1, 2), change=st.sampled_from([-1, 1]))
def test_ragged_rows_whose_lengths_add_up(cpu, tmp_path, layout, first, gap, change):
    lengths = np.full(200, 9)
    lengths[[first, first + gap]] += change, -change
    lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], np.ones(1800, layout[0]))
    pq.write_table(pa.table({"x": lists}), tmp_path / "a.parquet", **layout[1])
    for read in (cpu.encode, lambda path: list(cpu.stream(path, batch_size=first + 1))):
        with pytest.raises(qdp.InvalidInputError, match=f"row {first}: .*equal length"):
            read(tmp_path / "a.parquet")


@pytest.mark.parametrize("shape", [list_table, scalar_table])
@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb", "duckdb v2"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_other_writers(cpu, tmp_path, shape, writer, dtype):
    rows, path = np.abs(rows_for("amplitude", 7, 3000, reach=200)).astype(dtype), str(tmp_path / "a.parquet")
    table = shape(rows)
    if writer == "pandas":
        table.to_pandas().to_parquet(path)
    elif writer == "polars":
        pytest.importorskip("polars").from_arrow(table).write_parquet(path)
    else:
        version = "V2" if writer.endswith("v2") else "V1"
        connection = pytest.importorskip("duckdb").connect()
        connection.register("data", table).execute(
            f"COPY data TO '{path}' (PARQUET_VERSION {version})"
        ).fetchall()
    assert_same(cpu, path, rows.astype(float))


def test_one_row_group_larger_than_a_chunk(engine, tmp_path):
    rows = np.tile(rows_for("amplitude", 13, 11)[:, :8000], (210, 1))
    pq.write_table(list_table(rows), tmp_path / "a.parquet")
    expected = engine.encode(rows).to_torch()
    assert engine.encode(tmp_path / "a.parquet").to_torch().equal(expected)
    for index, batch in enumerate(engine.stream(tmp_path / "a.parquet", batch_size=70)):
        assert batch.to_torch().equal(expected[70 * index : 70 * index + 70])


@pytest.mark.parametrize("shape", [list_table, scalar_table])
def test_page_checksums_are_verified(cpu, tmp_path, shape):
    rows, path = rows_for("amplitude", 2, 100), tmp_path / "a.parquet"
    pq.write_table(shape(rows), path, compression="none", use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(rows[50, 1].tobytes(), np.float64(1).tobytes()))
    with pytest.raises(qdp.FileFormatError, match=r"a\.parquet: .*(CRC|checksum)"):
        cpu.encode(path)


PUBLIC = {
    "byte_stream_split.zstd": ["f32", "f64"],
    "alltypes_plain": ["id", "bool_col", "tinyint_col", "bigint_col", "float_col", "double_col"],
    "alltypes_dictionary": ["id", "bool_col", "smallint_col", "int_col", "double_col"],
    "alltypes_tiny_pages": ["id", "bool_col", "tinyint_col", "bigint_col", "float_col", "double_col"],
    "lz4_raw_compressed": ["c0", "v11"],
    "hadoop_lz4_compressed": ["c0", "v11"],
    "datapage_v2.snappy": ["b", "c", "d"],
    "datapage_v1-snappy-compressed-checksum": ["a", "b"],
    "map_no_value": ["my_list"],
    "int32_decimal": ["value"],
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_files(cpu, public_data, name):
    path = public_data / "parquet-testing" / f"{name}.parquet"
    columns = pq.read_table(path, columns=PUBLIC[name]).to_pydict().values()
    rows = np.column_stack([np.array(column, float) for column in columns])
    assert_states(cpu.encode(path, None, "phase", columns=PUBLIC[name]), "phase", rows)


@pytest.mark.parametrize(
    ("name", "column", "null_handling", "message"),
    [
        ("datapage_v2.snappy", "e", "reject", "row 1: .*null"),
        ("datapage_v2.snappy", "e", "fill_zero", "row 4: .*equal length"),
        ("list_columns", "int64_list", "reject", "row 1: .*(null|equal length)"),
        ("float16_nonzeros_and_nans", "x", "reject", "row 0: .*null"),
        ("float16_nonzeros_and_nans", "x", "fill_zero", "row 3: .*NaN"),
        ("alltypes_plain", None, "reject", "cannot tell which columns"),
    ],
)
def test_public_files_with_bad_rows(cpu, public_data, name, column, null_handling, message):
    path = public_data / "parquet-testing" / f"{name}.parquet"
    with pytest.raises(qdp.InvalidInputError, match=f"{name}.parquet: {message}"):
        cpu.encode(path, None, "phase", columns=column, null_handling=null_handling)


@pytest.mark.parametrize("claimed", [36, 38])
def test_a_footer_that_miscounts_the_rows(cpu, tmp_path, claimed):
    pq.write_table(list_table(np.ones((37, 2))), path := tmp_path / "a.parquet", store_schema=False)
    # In Thrift's compact form a count is the byte 0x16 and then twice the number.
    path.write_bytes(path.read_bytes().replace(bytes([0x16, 2 * 37]), bytes([0x16, 2 * claimed])))
    assert pq.read_metadata(path).num_rows == claimed
    with pytest.raises(qdp.FileFormatError, match="rows than it says"):
        cpu.encode(path)


def test_a_footer_with_a_field_of_its_writers_own(cpu, public_data):
    path = public_data / "parquet-testing" / "dict-page-offset-zero.parquet"
    [rows] = qdp.QuantumDataLoader().backend("cpu").source(path).rows()
    assert rows.ravel().tolist() == pq.read_table(path)[0].to_pylist()
