"""HDF5 and MATLAB files, text under other names, and which files of a folder count."""

import struct

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

import qdp
from testing.samples import assert_states, joined

CUBE = np.random.default_rng(0).integers(1, 99, (30, 2, 3)).astype(float)
ROWS, NUMBERS = CUBE.reshape(30, 6), np.arange(30.0)
NAMES = [f"größe {number}" for number in range(30)]


def read(data, **options):
    loader = qdp.QuantumDataLoader(batch_size=99).backend("cpu").dtype("float64").source(data, **options)
    [batch] = loader.rows()
    return [part.tolist() for part in batch] if isinstance(batch, tuple) else batch.tolist()


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return path


def write_matlab(path, arrays, version):
    if version == "7.3":
        pytest.importorskip("hdf5storage").savemat(str(path), arrays, store_python_metadata=False)
    else:
        scipy.io.savemat(path, arrays, format="4" if version == "4" else "5", do_compression=version == "7")
    return path


@pytest.mark.parametrize("kind", ["plain", "chunks", "5", "7", "7.3"])
def test_every_call(engine, tmp_path, kind):
    for name, rows in (("a", slice(12)), ("b", slice(12, None))):
        arrays = {"x": CUBE[rows], "y": NUMBERS[rows]}
        if kind[0].isdigit():
            write_matlab(tmp_path / f"{name}.mat", arrays, kind)
        else:
            write_hdf5(
                tmp_path / f"{name}.H5", arrays, **({"compression": "gzip"} if kind == "chunks" else {})
            )
    assert_states(engine.encode_batch(tmp_path, columns="x"), "amplitude", ROWS)
    assert np.array_equal(
        joined(engine.stream(tmp_path, columns="x", batch_size=7)), engine.encode(ROWS).to_numpy()
    )
    assert np.allclose(
        qdp.fidelity_kernel(tmp_path, columns="x", engine=engine), qdp.fidelity_kernel(ROWS), atol=1e-5
    )
    seen = []
    for rank in range(2):
        loader = qdp.QuantumDataLoader(batch_size=4).backend(engine.backend).source(tmp_path, labels="y")
        for states, labels in loader.shuffle(8).shard(rank, 2):
            assert_states(states, "amplitude", ROWS[labels.astype(int)])
            seen += labels.tolist()
    assert sorted(seen) == NUMBERS.tolist() != seen


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
@pytest.mark.parametrize(
    "rows",
    [ROWS, ROWS[:6], ROWS[:1], ROWS[:, :1], ROWS * (1 + 2j), ROWS.astype("u1"), ROWS > 50],
    ids=range(7),
)
def test_a_matlab_file_has_the_same_rows_in_every_version(tmp_path, version, rows):
    for labels in (NUMBERS[: len(rows), None], NUMBERS[None, : len(rows)]):
        path = write_matlab(tmp_path / f"{labels.shape}.mat", {"X": rows, "y": labels}, version)
        assert read(path, labels="y") == [rows.tolist(), labels.ravel().tolist()]


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_matlab_text_is_only_labels(cpu, tmp_path, version):
    path = write_matlab(tmp_path / "a.mat", {"X": ROWS, "y": np.array(NAMES, object), "s": {"a": 1}}, version)
    assert read(path, columns="X", labels="y") == [ROWS.tolist(), NAMES]
    for name in "ys":
        with pytest.raises(qdp.UnsupportedTypeError, match="not numbers"):
            cpu.encode(path, columns=name)


def test_a_sparse_matlab_matrix(tmp_path):
    matrix = scipy.sparse.csc_array(ROWS * (ROWS > 50))
    with h5py.File(path := write_matlab(tmp_path / "new.mat", {"y": NUMBERS}, "7.3"), "a") as file:
        group = file.create_group("X")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(30))
        group.update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))
    for each in (path, write_matlab(tmp_path / "old.mat", {"X": matrix}, "7")):
        assert read(each, columns="X") == matrix.toarray().tolist()


def test_hdf5_names_and_text(cpu, tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", {"train/x": ROWS.astype(">f4"), "train/y": NAMES, "version": 3})
    for options in ({"labels": "train/y"}, {"labels": "/train/y", "columns": "/train/x"}):
        assert read(path, **options) == [ROWS.tolist(), NAMES]
    for columns in (None, "train", "x", ["train/x", "train/y"]):
        with pytest.raises(qdp.InvalidInputError, match=r"a\.hdf5.*train/x.*columns"):
            cpu.encode(path, columns=columns)
    with pytest.raises(qdp.UnsupportedTypeError, match="not numbers"):
        cpu.encode(path, columns="train/y")
    assert_states(cpu.encode(write_hdf5(path, {"x": ROWS[0]})), "amplitude", ROWS[:1])


@pytest.mark.parametrize("kind", ["h5", "7", "7.3", "csv.gz", "csv.zst"])
def test_a_truncated_file_is_named(cpu, tmp_path, kind):
    rows, path = (
        np.random.default_rng(0).random((3000, 8)),
        tmp_path / f"a.{'mat' if kind[0] == '7' else kind}",
    )
    if kind.startswith("csv"):
        with pa.output_stream(path) as file:
            np.savetxt(file, rows)
    else:
        write_hdf5(path, {"x": rows}) if kind == "h5" else write_matlab(path, {"x": rows}, kind)
    assert len(cpu.encode(path)) == 3000
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(qdp.FileFormatError, match=path.name):
        cpu.encode(path)


@pytest.mark.parametrize("name", ["a.txt", "a.data", "a.DAT", "a.tab", "a.csv.gz", "a.TSV.GZ", "a.data.zst"])
def test_text_under_other_names(tmp_path, name):
    codec = {".gz": "gzip", ".zst": "zstd"}.get((tmp_path / name).suffix.lower())
    with pa.output_stream(tmp_path / name, codec) as file:
        file.write(b"5.1,3.5,Iris-setosa\r\n4.9,3.0,Iris-virginica\r\n\r\n")
    (tmp_path / "a.names").write_text("Iris Plants Database")
    for data in (tmp_path / name, tmp_path, tmp_path / "a*", qdp.CsvFile(tmp_path, header=False)):
        assert read(data, labels=2) == [[[5.1, 3.5], [4.9, 3.0]], ["Iris-setosa", "Iris-virginica"]]


@pytest.mark.parametrize("kind", ["parquet", "csv", "h5"])
def test_what_lies_beside_data_is_skipped(tmp_path, kind):
    for name in ["README.txt", "notes.dat.gz", *(["plot.png", "model.h5", "a.mat"] if kind != "h5" else [])]:
        (tmp_path / name).write_text("1,2\n")
    {
        "parquet": lambda path: pq.write_table(pa.table({"a": [3], "b": [4]}), path),
        "csv": lambda path: path.write_text("3,4\n"),
        "h5": lambda path: write_hdf5(path, {"x": [[3, 4]]}),
    }[kind](tmp_path / f"data.{kind}")
    assert (
        read(tmp_path)
        == read(tmp_path / "*")
        == read(qdp.CsvFile(tmp_path) if kind == "csv" else tmp_path)
        == [[3, 4]]
    )


def test_compressed_csv_beside_plain_csv_is_neither_lost_nor_doubled(tmp_path):
    (tmp_path / "a.csv").write_text("3,4\n")
    with pa.output_stream(tmp_path / "b.csv.gz") as file:
        file.write(b"5,6\n")
    assert read(tmp_path) == [[3, 4], [5, 6]]
    (tmp_path / "b.csv").write_text("5,6\n")
    with pytest.raises(qdp.FileFormatError, match="also there uncompressed"):
        read(tmp_path)


def test_a_shuffled_window_of_many_stretches(tmp_path):
    rows = np.random.default_rng(0).random((640, 8192))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["y"] = rows.astype(">f8"), np.arange(len(rows))
    loader = qdp.QuantumDataLoader().backend("cpu").source(tmp_path / "a.h5", labels="y").shuffle()
    seen = []
    for states, labels in loader:
        assert_states(states, "amplitude", rows[labels])
        seen += labels.tolist()
    assert sorted(seen) == [*range(len(rows))] != seen


def test_links_in_an_hdf5_file(cpu, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["data"] = [[3, 4]]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["data"], file["alias"], file["lost"] = [[1, 0]], h5py.SoftLink("/data"), h5py.SoftLink("/none")
    assert cpu.encode(path).to_numpy().tolist() == [[1, 0]]
    with h5py.File(path, "a") as file:
        file["test"] = h5py.ExternalLink("other.h5", "/data")
    np.testing.assert_allclose(cpu.encode(path, columns="test").to_numpy(), [[0.6, 0.8]])
    with pytest.raises(qdp.InvalidInputError, match="'test'"):
        cpu.encode(path)


def test_a_matlab_file_that_also_holds_a_string(cpu, tmp_path):
    def element(kind, body):
        return struct.pack("<II", kind, len(body)) + body + bytes(-len(body) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    one = struct.pack("<I", 1)
    reference = matrix(13, element(5, one * 2), element(1, b""), element(6, one))
    string = matrix(17, *(element(1, text) for text in (b"note", b"MCOS", b"string")), reference)
    scipy.io.savemat(path := tmp_path / "a.mat", {"X": [[3.0, 4.0]]})
    path.write_bytes(path.read_bytes()[:128] + string + path.read_bytes()[128:])
    np.testing.assert_allclose(cpu.encode(path, columns="X").to_numpy(), [[0.6, 0.8]])


@pytest.mark.parametrize("labels", ["y", np.arange(400)])
def test_samples_that_are_columns(tmp_path, labels):
    scipy.io.savemat(tmp_path / "a.mat", {"X": np.ones((64, 400)), "y": np.arange(400)})
    with pytest.raises(qdp.InvalidInputError, match="samples seem to be columns"):
        len(qdp.QuantumDataLoader().source(tmp_path / "a.mat", columns="X", labels=labels))
