"""`stream`: order, batch sizes, errors and clean-up."""

import contextlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qdp
from testing.samples import METHODS, joined, rows_for
from testing.writers import list_table


def stream_threads():
    found = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            if (task / "comm").read_text() == "qdp-stream\n":
                found.add(task.name)
    return found


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_batches_join_to_the_whole(any_engine, place, method):
    rows = rows_for(method, 5, 23)
    for data in (rows, place(rows)):
        whole = any_engine.encode(data, 5, method).to_numpy()
        batches = list(any_engine.stream(data, 5, method, batch_size=10))
        assert [len(batch) for batch in batches] == [10, 10, 3]
        assert np.array_equal(joined(batches), whole)


def test_batches_are_sized_by_bytes_and_few_are_held(engine):
    sizes = [batch.nbytes for batch in engine.stream(np.ones((100, 20)), 20, "angle")]
    assert sizes == [64 << 20] * 12 + [32 << 20]
    assert engine.memory_stats().peak_bytes <= 4 * sizes[0]


def test_bad_arguments_raise_from_the_call(cpu):
    with pytest.raises(qdp.InvalidInputError, match="batch_size"):
        cpu.stream([[1, 2]], batch_size=0)
    with pytest.raises(FileNotFoundError):
        cpu.stream("absent.parquet")


@pytest.mark.parametrize("bad", [[0.0, 0.0], None, [1.0], [1.0, None]])
def test_a_bad_row_comes_after_the_batches_before_it(engine, tmp_path, bad):
    rows = [[3.0, 4.0]] * 1000
    rows[777] = bad
    pq.write_table(pa.table({"x": rows}), tmp_path / "a.parquet", row_group_size=300)
    batches = engine.stream(tmp_path / "a.parquet", batch_size=100)
    assert [len(next(batches)) for _ in range(7)] == [100] * 7
    with pytest.raises(qdp.InvalidInputError, match=r"a\.parquet: row 777") as caught:
        next(batches)
    assert caught.value.row == 777
    assert list(batches) == []


@pytest.mark.parametrize("taken", [0, 2])
@pytest.mark.linux
def test_dropping_a_stream_stops_its_thread(engine, taken):
    before = stream_threads()
    batches = engine.stream(np.ones((1000, 4)), batch_size=1)
    for _ in range(taken):
        next(batches)
    del batches
    assert engine.memory_stats().in_use_bytes == 0
    # A joined thread leaves the process's list a moment later.
    assert any(stream_threads() <= before for _ in range(10_000))


def test_an_endless_table(engine):
    [batch] = list_table(np.ones((10, 4))).to_batches()
    reader = pa.RecordBatchReader.from_batches(batch.schema, iter(lambda: batch, None))
    batches = engine.stream(reader, batch_size=25)
    assert [len(next(batches)) for _ in range(3)] == [25] * 3


def test_exit_with_a_half_read_stream(backend, run_python):
    program = f"""
        import numpy, qdp
        method = qdp.encodings.ZZFeatureMap(data_map_func=lambda x: float(x[0]))
        engine = qdp.QdpEngine(backend="{backend}")
        batches = engine.stream(numpy.ones((10**5, 3)), 3, method, batch_size=1000)
        first = next(batches)
        print(first.shape)
    """
    assert run_python(program) == "(1000, 8)"
