"""A source of each kind, as large as is asked for. It imports a library only where a source needs one."""

import io
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SIDE = 256
WIDTH = SIDE * SIDE
#: A source repeats one block of random values, which has so many bytes.
BLOCK_BYTES = 64 << 20


class Source(NamedTuple):
    name: str
    #: Writes so many blocks to an empty folder, and gives the count of rows.
    write: Callable[[Path, int], int]
    #: What a user would hand over. It runs in the process that is measured.
    given: Callable[[Path], Any] = os.fspath
    is_iterator: bool = False


def _block(width: int = WIDTH) -> Any:
    return np.random.default_rng(0).random((BLOCK_BYTES // 8 // width, width))


def _in_one_group(folder: Path, blocks: int, **columns: Any) -> int:
    """One row group is the hard case for a reader."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({name: pa.chunked_array([block] * blocks) for name, block in columns.items()})
    plain = {"use_dictionary": False, "write_batch_size": 16} if "image" in columns else {}
    pq.write_table(table, folder / "a.parquet", len(table), write_statistics=False, **plain)
    return len(table)


def _lists() -> Any:
    import pyarrow as pa

    return pa.FixedSizeListArray.from_arrays(_block().ravel(), WIDTH)


def _scalars() -> dict[str, Any]:
    return {f"c{place}": column for place, column in enumerate(_block(64).T.copy())}


def _ipc(folder: Path, blocks: int) -> int:
    import pyarrow as pa
    import pyarrow.feather

    table = pa.table({"x": pa.chunked_array([_lists()] * blocks)}).combine_chunks()
    pyarrow.feather.write_feather(table, folder / "a.arrow", "zstd", chunksize=len(table))
    return len(table)


def _npy(folder: Path, blocks: int) -> int:
    rows = blocks * len(block := _block())
    with (folder / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([block.data] * blocks)
    return rows


def _hdf5(folder: Path, blocks: int) -> int:
    import h5py

    with h5py.File(folder / "a.h5", "w") as file:
        return len(file.create_dataset("x", data=np.tile(_block(), (blocks, 1)), chunks=True))


def _h5py_data_set(folder: Path) -> Any:
    import h5py

    return h5py.File(folder / "a.h5")["x"]


def _matlab(folder: Path, blocks: int) -> int:
    """Version 7.3 is HDF5 behind a header, with the axes reversed."""
    import h5py

    columns = np.tile(_block().T, blocks)
    with h5py.File(path := folder / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=columns, chunks=True).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return int(columns.shape[1])


def _csv(folder: Path, blocks: int) -> int:
    import pyarrow as pa
    import pyarrow.csv

    # As text, a value takes over twice its bytes.
    table, text = pa.table(_scalars()), io.BytesIO()
    table = table[: len(table) * 2 // 5]
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
    with (folder / "a.csv").open("wb") as file:
        file.writelines([text.getvalue()] * blocks)
    return blocks * len(table)


def _pngs() -> list[bytes]:
    from PIL import Image

    files = [io.BytesIO() for _ in range(BLOCK_BYTES // WIDTH)]
    for file, pixels in zip(files, _block().view(np.uint8).reshape(-1, SIDE, SIDE), strict=True):
        Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return [file.getvalue() for file in files]


def _image_files(folder: Path, blocks: int) -> int:
    for number, content in enumerate(contents := _pngs() * blocks):
        (folder / f"{number}.png").write_bytes(content)
    return len(contents)


def _image_parquet(folder: Path, blocks: int) -> int:
    import pyarrow as pa

    return _in_one_group(folder, blocks, image=pa.array({"bytes": each, "path": ""} for each in _pngs()))


def _counted(folder: Path, blocks: int) -> int:
    """For rows that are made as they are read."""
    (folder / "rows").write_text(str(rows := blocks * BLOCK_BYTES // 8 // WIDTH))
    return rows


def _count(folder: Path) -> int:
    return int((folder / "rows").read_text())


def _sparse(folder: Path) -> Any:
    import scipy.sparse

    return scipy.sparse.random_array((_count(folder), WIDTH), density=1e-3, format="csr", rng=0)


def _torch_data_set(folder: Path) -> Any:
    import torch

    return torch.utils.data.TensorDataset(torch.rand(WIDTH, dtype=torch.float64).expand(_count(folder), -1))


def _generator(folder: Path) -> Any:
    return itertools.starmap(np.random.default_rng(0).random, [((32, WIDTH),)] * (_count(folder) // 32))


SOURCES = [
    Source("Parquet, a list column", lambda folder, blocks: _in_one_group(folder, blocks, x=_lists())),
    Source(".npy", _npy),
    Source("Parquet, 64 columns", lambda folder, blocks: _in_one_group(folder, blocks, **_scalars())),
    Source("Parquet, images", _image_parquet),
    Source("PNG files", _image_files),
    Source("Arrow IPC, zstd", _ipc),
    Source("HDF5", _hdf5),
    Source("An h5py data set", _hdf5, _h5py_data_set),
    Source("MATLAB 7.3", _matlab),
    Source("CSV", _csv),
    Source("A sparse matrix", _counted, _sparse),
    Source("A torch data set", _counted, _torch_data_set),
    Source("An iterator", _counted, _generator, is_iterator=True),
]
