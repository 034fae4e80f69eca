"""Paths, patterns and partitioned folders mean what they mean to the system and to other readers."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qdp
from testing.samples import assert_states, joined
from testing.writers import WRITERS


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*names, writer="c.npy"):
    """File k holds the basis state k."""
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        WRITERS[writer](np.eye(8)[index : index + 1] * 0.5, Path(name))


def found(states):
    return np.abs(np.asarray(states)).argmax(1).tolist()


@pytest.mark.parametrize("writer", ["a.csv", "c.npy", "tensor.pt", "list.parquet"])
@pytest.mark.linux
def test_a_path_through_a_link(cpu, writer):
    save(writer, f"far/{writer}", f"far/inner/{writer}", writer=writer)
    os.symlink("far/inner", "link")
    assert found(cpu.encode(f"link/../{writer}")) == found(cpu.encode(f"link/../*{writer[1:]}")) == [1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("data", [0, 1, 2]),
        ("data/**", [0, 1, 2]),
        ("data/**/*", [0, 1, 2]),
        ("data/**/*.npy", [0, 1, 2]),
        ("data/**/**/*.npy", [0, 1, 2]),
        ("data/*/*.npy", [1]),
        ("data/_temporary/*.npy", [3]),
        ("data/_*/*.npy", [3]),
    ],
)
def test_patterns(cpu, pattern, expected):
    save(
        "data/a.npy",
        "data/b/b.npy",
        "data/b/c/c.npy",
        "data/_temporary/d.npy",
        "data/.cache/e.npy",
        "data/b/_f.npy",
    )
    assert found(cpu.encode(pattern)) == expected


@pytest.mark.parametrize("writer", ["a.csv", "c.npy", "tensor.pt", "list.parquet"])
@pytest.mark.parametrize("form", ["data", "data/*"])
def test_a_relative_path_keeps_its_meaning(cpu, tmp_path, writer, form):
    save(*(f"{top}/data/{index}{writer}" for top in ("he[r]e", "there") for index in range(3)), writer=writer)
    os.chdir("he[r]e")
    loader, stream = qdp.QuantumDataLoader(batch_size=1).source(form), cpu.stream(form, batch_size=1)
    os.chdir(tmp_path / "there")
    assert found(joined(loader)) == found(joined(stream)) == [0, 1, 2]


@pytest.fixture
def partitioned():
    table = pa.table({"a": [1.0, 2, 3], "b": [4.0, 5, 6], "y": [7, 7, 9], "kind": ["a/b", "a/b", "c"]})
    pq.write_to_dataset(table, "data", partition_cols=["y", "kind"])
    return np.array([[1, 4, 7], [2, 5, 7], [3, 6, 9]])


@pytest.mark.parametrize(("label", "expected"), [("y", [7, 7, 9]), ("kind", ["a/b", "a/b", "c"])])
def test_a_partition_column_as_labels(partitioned, label, expected):
    [(states, labels)] = qdp.QuantumDataLoader().source("data", columns=["a", "b"], labels=label)
    assert_states(states, "amplitude", partitioned[:, :2])
    assert labels.tolist() == expected


def test_a_partition_column_as_a_feature(cpu, partitioned):
    assert_states(cpu.encode("data", columns=["y", "a"]), "amplitude", partitioned[:, [2, 0]])
    assert_states(cpu.encode("data", columns="y"), "amplitude", partitioned[:, 2:])


@pytest.mark.parametrize("path", ["data", "data/*/*/*.parquet"])
def test_an_unused_partition_column_is_named(cpu, partitioned, path):
    with pytest.raises(qdp.InvalidInputError, match=r'partitioned by "kind".*columns'):
        cpu.encode(path)
    assert_states(cpu.encode(path, columns=["a", "b"]), "amplitude", partitioned[:, :2])
