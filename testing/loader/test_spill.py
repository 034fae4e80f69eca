"""Shuffling a source that cannot be entered in the middle, which is decoded once into a temporary file."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import qdp

COUNT = 5000
TABLE = pa.table({"a": np.arange(COUNT), "b": np.ones(COUNT), "y": [*map(str, range(COUNT))]})
pytestmark = pytest.mark.linux


@pytest.fixture(params=["parquet", "arrow"])
def path(request, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    pq.write_table(TABLE, tmp_path / "a.parquet")
    pyarrow.feather.write_feather(TABLE, tmp_path / "a.arrow", "zstd")
    return tmp_path / f"a.{request.param}"


def loader_of(path):
    return qdp.QuantumDataLoader(batch_size=50).backend("cpu").source(path, labels="y")


def copies(path):
    folder = path.parent / "temporary"
    return sum(link.resolve().parent == folder for link in Path("/proc/self/fd").iterdir())


def order(loader):
    rows, labels = (np.concatenate(parts) for parts in zip(*loader.shuffle(200).rows(), strict=True))
    assert rows[:, 0].tolist() == [*map(int, labels)]
    return hashlib.sha256(",".join(labels).encode()).hexdigest()[:16]


#: What version 0.1.0 gave.
ORDER = "c7c4a1f799eac087"


def test_the_order_is_the_same_and_the_copy_has_no_name(path):
    loader = loader_of(path)
    assert order(loader) == ORDER
    assert copies(path) == 2
    assert not [*(path.parent / "temporary").iterdir()]


def test_without_room_for_a_copy_it_is_only_slower(path):
    (path.parent / "temporary").rmdir()
    assert order(loader_of(path)) == ORDER


def test_a_pass_in_order_and_a_checkpoint_need_no_copy(path):
    loader = loader_of(path)
    for _ in range(8):
        assert sum(len(labels) for _, labels in loader) == COUNT
        loader.state_dict()
    assert not copies(path)
