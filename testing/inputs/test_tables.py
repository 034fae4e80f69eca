"""Tables in memory, the choice of columns, and nulls. Each rule also holds for the same table in a file."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import qdp
from testing.samples import METHODS, assert_states, joined, rows_for
from testing.writers import list_table, scalar_table

ROWS = rows_for("amplitude", 2, 12)


def in_pieces(table):
    padded = pa.concat_tables([table.slice(0, 1), table]).combine_chunks()
    return pa.concat_tables([padded.slice(1, 4), table.slice(0, 0), padded.slice(5)])


PRODUCERS = {
    "pyarrow": lambda table: table,
    "pieces": in_pieces,
    "record batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(5),
    "pandas": lambda table: table.to_pandas().set_axis(np.arange(len(table))[::-1] ** 2),
    "polars": lambda table: pytest.importorskip("polars").from_arrow(in_pieces(table), rechunk=False),
    "duckdb": lambda table: pytest.importorskip("duckdb").from_arrow(table),
}


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize("shape", ["list", "large", "fixed", "scalar"])
def test_every_encoding(engine, producer, shape):
    for method in METHODS:
        rows = rows_for(method, 3, 12)
        table = scalar_table(rows) if shape == "scalar" else list_table(rows, shape)
        result = engine.encode(PRODUCERS[producer](table), 3, method)
        assert_states(result, method, rows)
        batches = engine.stream(PRODUCERS[producer](table), 3, method, batch_size=5)
        assert np.array_equal(joined(batches), result.to_numpy())


def test_bare_columns(cpu):
    lists = list_table(ROWS)["x"]
    for column in (
        lists,
        lists.chunk(0),
        lists.to_pandas(),
        pa.array(ROWS.tolist(), pa.list_view(pa.float64())),
    ):
        assert_states(cpu.encode(column), "amplitude", ROWS)
    for numbers in (pa.array([3, 1]), pa.chunked_array([[3], [1]]), pd.Series([3, 1], name="")):
        assert_states(cpu.encode(numbers), "amplitude", np.array([[3, 1]]))
        assert_states(cpu.encode_batch(numbers, 2, "basis"), "basis", np.array([[3], [1]]))


@pytest.fixture(params=["memory", "parquet", "feather"])
def kept(request, tmp_path):
    """Gives a table back as it is, or as a file."""

    def keep(table):
        if request.param == "memory":
            return table
        path = tmp_path / f"a.{request.param}"
        (pq.write_table if request.param == "parquet" else feather.write_feather)(pa.table(table), path)
        return path

    return keep


def test_the_choice_of_columns(cpu, kept):
    data = kept(scalar_table(ROWS).append_column("x", list_table(ROWS * 2 + 1)["x"]))
    assert_states(cpu.encode(data), "amplitude", ROWS * 2 + 1)
    assert_states(cpu.encode(data, columns=["f3", "f0", "f3"]), "amplitude", ROWS[:, [3, 0, 3]])
    assert_states(cpu.encode(data, 1, "angle", columns="f1"), "angle", ROWS[:, [1]])
    for columns in ("y", ["x", "f0"], []):
        with pytest.raises(qdp.InvalidInputError, match=r'the columns are "f0" \(Float64\)'):
            cpu.encode(data, columns=columns)


def test_text_is_no_feature(cpu, kept):
    data = kept(pa.table({"a": [1.0], "name": ["2"]}))
    with pytest.raises(qdp.InvalidInputError, match=r'"a" \(Float64\), "name" \(Utf8\)'):
        cpu.encode(data)
    with pytest.raises(qdp.UnsupportedTypeError, match='column "name"'):
        cpu.encode(data, columns=["a", "name"])


@pytest.mark.parametrize("index", [None, "f0", ["f0", "f1"]])
def test_a_pandas_index_is_no_feature(cpu, kept, index):
    frame = scalar_table(ROWS).to_pandas().iloc[[5, 2, 7]]
    frame = frame if index is None else frame.set_index(index)
    assert_states(cpu.encode(kept(frame)), "amplitude", frame.to_numpy())


def test_pandas_columns_of_any_kind(cpu):
    frame = pd.DataFrame(ROWS).assign(mixed=[1, "x", None] * 4)
    assert_states(cpu.encode(frame, columns=[2, 0]), "amplitude", ROWS[:, [2, 0]])
    with pytest.raises(qdp.UnsupportedTypeError, match="mixed"):
        cpu.encode(frame)


def test_columns_of_different_types(cpu, kept):
    table = pa.table(
        {"a": [True], "b": pa.array([2**24 + 1], pa.int32()), "c": [Decimal("1.25")], "d": np.float16([2])}
    )
    assert_states(cpu.encode(kept(table), 4, "angle"), "angle", np.array([[1, 2**24 + 1, 1.25, 2]]))


@pytest.mark.parametrize("is_dictionary", [False, True])
@pytest.mark.parametrize(
    "kind",
    [pa.bool_(), pa.int8(), pa.uint16(), pa.float32(), pa.int64(), pa.decimal128(9, 2), pa.decimal256(9, 2)],
    ids=str,
)
def test_a_sliced_column_with_nulls(cpu, kind, is_dictionary):
    values = ([5, 0, None, 3, 5, 1] if kind != pa.bool_() else [1, 0, None, 1, 1, 0]) * 25
    column = pa.array(values, pa.int8()).cast(kind)
    if is_dictionary:
        column = pa.DictionaryArray.from_arrays([None, 0, 1, 2, None, 4, 5], column)
        values = [None, *values[:3], None, *values[4:6]]
    result = cpu.encode(pa.table({"x": column[1:]}), 1, "angle", null_handling="fill_zero")
    assert_states(result, "angle", np.array([[each or 0] for each in values[1:]], float))


def test_a_key_beyond_its_dictionary_is_refused(cpu):
    column = pa.DictionaryArray.from_arrays([0, 2], [1.0, 2.0], safe=False)
    with pytest.raises(qdp.FileFormatError, match="dictionary"):
        cpu.encode(pa.table({"x": column}), 1, "angle")


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_tensor_columns(engine, kept, axes):
    images = np.random.default_rng(0).random((5, 2, 3, 4))
    kind = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=[axis - 1 for axis in axes[1:]])
    column = pa.ExtensionArray.from_storage(kind, list_table(images.reshape(5, -1), "fixed")["x"].chunk(0))
    result = engine.encode_batch(kept(pa.table({"image": column})))
    assert_states(result, "amplitude", images.transpose(axes).reshape(5, -1))


def test_nested_lists_are_flattened(cpu, kept):
    assert_states(cpu.encode_batch(kept(pa.table({"x": ROWS.reshape(-1, 2, 2).tolist()}))), "amplitude", ROWS)


@pytest.mark.parametrize(
    "table",
    [
        pa.table({"x": [[1, 2], [0, 0], [3, None], None]}),
        pa.table({"x": pa.array([[1, 2], [0, 0], [3, None], None], pa.list_(pa.float32(), 2))}),
        pa.table({"w": [1, 0, 3, None], "x": [2, 0, None, None]}),
    ],
)
def test_nulls(engine, kept, table):
    with pytest.raises(qdp.InvalidInputError, match='column "x" has a null') as caught:
        engine.encode(kept(table), 2, "angle")
    assert caught.value.row == 2
    filled = engine.encode(kept(table), 2, "angle", null_handling="fill_zero")
    assert_states(filled, "angle", np.array([[1, 2], [0, 0], [3, 0], [0, 0]]))
    with pytest.raises(qdp.InvalidInputError, match="row 1: all values are zero"):
        engine.encode(kept(table))


@pytest.mark.parametrize("rows", [[[1, 2], [3], [4, 5, 6]], [[1, 2], [3, 4, 5]], [[1, 2], []]])
def test_ragged_rows(engine, kept, rows):
    with pytest.raises(qdp.InvalidInputError, match=r'row 1: column "x" .* equal length'):
        engine.encode(kept(pa.table({"x": rows})), null_handling="fill_zero")
