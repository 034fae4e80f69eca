"""Every file format, folders and globs."""

import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

import qdp
from testing.inputs.test_arrays import REAL_DTYPES
from testing.samples import METHODS, assert_states, joined, rows_for
from testing.writers import WRITERS, list_table, scalar_table

ROWS = rows_for("amplitude", 3, 30)


@pytest.fixture(params=WRITERS)
def name(request):
    return request.param


def test_every_encoding(any_engine, tmp_path, name):
    for index, method in enumerate(METHODS):
        rows, path = rows_for(method, 3, 30), tmp_path / f"{index}{name}"
        WRITERS[name](rows, path)
        result = any_engine.encode(path, 3, method)
        assert_states(result, method, rows)
        assert np.array_equal(any_engine.encode_batch(str(path), 3, method).to_numpy(), result.to_numpy())
        assert np.array_equal(joined(any_engine.stream(path, 3, method, batch_size=4)), result.to_numpy())


def test_a_file_that_threads_share(engine, tmp_path, name):
    rows = rows_for("amplitude", 9, 300 if name.endswith("sv") else 2500)
    WRITERS[name](rows, tmp_path / name)
    result = engine.encode(tmp_path / name)
    assert_states(result, "amplitude", rows)
    assert np.array_equal(joined(engine.stream(tmp_path / name, batch_size=2100)), result.to_numpy())


def test_a_folder_in_sorted_order(engine, tmp_path, name):
    folder = tmp_path / "données de 'l'an' [1]"
    folder.mkdir()
    for part in (2, 0, 1):
        WRITERS[name](ROWS[10 * part : 10 * part + 10], folder / name)
        (folder / name).rename(folder / f"part {part} {name.upper()}")
    for ignored in ("_SUCCESS", f".hidden{name}", f"_temporary{name}", "README.md"):
        (folder / ignored).write_text("not data")
    for path in (folder, tmp_path / "*" / "part*"):
        assert_states(engine.encode(path), "amplitude", ROWS)
        assert np.array_equal(joined(engine.stream(path, batch_size=7)), engine.encode(path).to_numpy())
    assert len(engine.encode(folder / f"part 1 {name.upper()}")) == 10


def test_a_bad_row_is_counted_over_all_files(engine, tmp_path, name):
    rows = ROWS.copy()
    rows[23] = 0
    WRITERS[name](rows[:20], tmp_path / f"0{name}")
    WRITERS[name](rows[20:], tmp_path / f"1{name}")
    with pytest.raises(qdp.InvalidInputError, match=rf"1{name}: row 23 \(row 3 of this file\)") as caught:
        engine.encode(tmp_path)
    assert caught.value.row == 23


def test_files_that_disagree(cpu, tmp_path, name):
    WRITERS[name](ROWS, tmp_path / f"0{name}")
    WRITERS[name](ROWS[:, :5].copy(), tmp_path / f"1{name}")
    with pytest.raises(qdp.FileFormatError, match=f"1{name}: the files' schemas disagree"):
        cpu.encode(tmp_path)


def test_no_rows(cpu, tmp_path, name):
    WRITERS[name](ROWS[:0], tmp_path / name)
    with pytest.raises(qdp.InvalidInputError, match=f"{name}: .*no rows"):
        cpu.encode(tmp_path / name)
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(qdp.FileFormatError, match=f"{name}: the file is empty"):
        cpu.encode(tmp_path / name)


@pytest.mark.linux
def test_paths_that_lead_to_no_data(cpu, tmp_path):
    for path in (tmp_path / "absent.npy", tmp_path / "*.npy"):
        with pytest.raises(FileNotFoundError, match=r"\.npy"):
            cpu.encode(path)
    (tmp_path / "a.xlsx").write_text("1,2")
    os.mkfifo(tmp_path / "pipe.npy")
    for path, message in [("a.xlsx", r"use one of \.parquet"), ("pipe.npy", "not a regular file")]:
        with pytest.raises(qdp.FileFormatError, match=message):
            cpu.encode(tmp_path / path)


def test_mixed_and_mislabelled_formats(cpu, tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.npy").read_bytes())
    with pytest.raises(qdp.FileFormatError, match="choose one format"):
        cpu.encode(tmp_path)
    with pytest.raises(qdp.FileFormatError, match=r"b\.parquet: .*look like NumPy"):
        cpu.encode(tmp_path / "b.parquet")


@pytest.mark.parametrize("dtype", [*REAL_DTYPES, "complex64", "complex128"])
def test_npy_dtypes_and_orders(engine, tmp_path, dtype):
    images = (
        np.random.default_rng(0).uniform(1, 100, (9, 3, 4)) * (1 + 2j if "complex" in dtype else 1)
    ).astype(dtype)
    for byte_order in "<>":
        for order in "CF":
            np.save(tmp_path / "a.npy", images.astype(images.dtype.newbyteorder(byte_order), order=order))
            result = engine.encode_batch(tmp_path / "a.npy")
            assert_states(result, "amplitude", images.reshape(9, -1).astype(complex))
            assert np.array_equal(joined(engine.stream(tmp_path / "a.npy", batch_size=2)), result.to_numpy())


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("shape", [list_table, scalar_table])
def test_ipc_dtypes_among_other_columns(cpu, tmp_path, dtype, shape):
    rows = np.random.default_rng(0).uniform(1, 100, (21, 3)).astype(dtype)
    table = shape(rows)
    others = {
        "text": pa.array(["a"] * 21).dictionary_encode(),
        "view": pa.array(["b" * 20] * 21, pa.string_view()),
    }
    mixed = pa.table(
        others | {"nested": [{"a": [1]}] * 21} | dict(zip(table.column_names, table.columns, strict=True))
    )
    for compression in ("uncompressed", "lz4"):
        feather.write_feather(mixed, tmp_path / "a.arrow", compression=compression, chunksize=13)
        result = cpu.encode(tmp_path / "a.arrow", columns=table.column_names)
        assert_states(result, "amplitude", rows.astype(float))


def test_files_of_different_dtypes(engine, tmp_path):
    parts = [ROWS[:5].astype(np.float32), ROWS[5:9], (ROWS[9:] * 50).astype(np.int16)]
    for index, part in enumerate(parts):
        pq.write_table(list_table(part), tmp_path / f"{index}.parquet")
    assert_states(engine.encode(tmp_path), "amplitude", np.concatenate(parts))


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("a.npz", lambda tensors, path: np.savez(path, **tensors)),
        ("a.safetensors", safetensors.torch.save_file),
        ("a.pt", torch.save),
    ],
)
def test_columns_is_an_archives_key(cpu, tmp_path, file, save):
    save({"labels": torch.arange(30), "features": torch.tensor(ROWS)}, tmp_path / file)
    assert_states(cpu.encode(tmp_path / file, columns="features"), "amplitude", ROWS)
    for columns in (None, "other"):
        with pytest.raises(qdp.InvalidInputError, match=f"{file}.*features"):
            cpu.encode(tmp_path / file, columns=columns)


def test_bfloat16_safetensors(engine, tmp_path):
    rows = torch.tensor(ROWS).bfloat16()
    safetensors.torch.save_file({"x": rows}, tmp_path / "a.safetensors")
    assert_states(engine.encode(tmp_path / "a.safetensors"), "amplitude", rows)


def test_a_pickles_code_never_runs(cpu, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(MakesAFolder(), tmp_path / "a.pt")
    (tmp_path / "b.pt").write_bytes(pickle.dumps(MakesAFolder(), protocol=2))
    np.save(tmp_path / "a.npy", np.array([MakesAFolder()]))
    np.savez(tmp_path / "a.npz", np.array([MakesAFolder()]))
    for file in ("a.pt", "b.pt", "a.npy", "a.npz"):
        with pytest.raises(qdp.FileFormatError, match="never loaded"):
            cpu.encode(tmp_path / file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_saved_views_of_tensors(cpu, tmp_path, zipped):
    x = torch.randn(6, 4, 2, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))
    for view in (
        x,
        x[2:],
        x.permute(2, 1, 0),
        x[::2],
        x.mT,
        x.conj(),
        x.conj().imag,
        x.real.bfloat16(),
        x.real > 0,
    ):
        torch.save(
            {"other": torch.ones(3), "x": view}, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped
        )
        assert np.array_equal(cpu.encode_batch(tmp_path / "a.pt", columns="x"), cpu.encode_batch(view))
