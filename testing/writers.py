"""Writes rows in each file format, the way that its own library does."""

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import safetensors.numpy
import torch


def list_table(rows, kind="list"):
    values = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    types = {"list": pa.list_, "large": pa.large_list, "fixed": lambda item: pa.list_(item, rows.shape[1])}
    return pa.table({"x": values.cast(types[kind](values.type.value_type))})


def scalar_table(rows):
    return pa.table({f"f{k}": np.ascontiguousarray(column) for k, column in enumerate(rows.T)})


def write_ipc_stream(table, path, **options):
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=7)


def write_csv(rows, path, delimiter):
    header = delimiter.join(f"f{k}" for k in range(rows.shape[1]))
    np.savetxt(path, rows, "%.17g", delimiter, header=header, comments="")


#: By file name.
WRITERS = {
    "list.parquet": lambda rows, path: pq.write_table(list_table(rows), path),
    "large.parquet": lambda rows, path: pq.write_table(list_table(rows, "large"), path, row_group_size=7),
    "fixed.parquet": lambda rows, path: pq.write_table(list_table(rows, "fixed"), path, compression="zstd"),
    "scalar.parquet": lambda rows, path: pq.write_table(scalar_table(rows), path, row_group_size=11),
    "plain.arrow": lambda rows, path: feather.write_feather(
        list_table(rows), path, compression="uncompressed"
    ),
    "lz4.feather": lambda rows, path: feather.write_feather(list_table(rows, "fixed"), path, chunksize=9),
    "zstd.feather": lambda rows, path: feather.write_feather(scalar_table(rows), path, compression="zstd"),
    "stream.ipc": lambda rows, path: write_ipc_stream(list_table(rows, "large"), path),
    "lz4-stream.arrow": lambda rows, path: write_ipc_stream(list_table(rows), path, compression="lz4"),
    "c.npy": lambda rows, path: np.save(path, rows),
    "fortran.npy": lambda rows, path: np.save(path, np.asfortranarray(rows, rows.dtype.newbyteorder(">"))),
    "stored.npz": lambda rows, path: np.savez(path, x=rows),
    "deflated.npz": lambda rows, path: np.savez_compressed(path, x=np.asfortranarray(rows)),
    "a.safetensors": lambda rows, path: safetensors.numpy.save_file({"x": rows}, path),
    "tensor.pt": lambda rows, path: torch.save(torch.tensor(rows), path),
    "dict.pth": lambda rows, path: torch.save({"x": torch.tensor(rows), "epoch": 3}, path),
    "a.csv": lambda rows, path: write_csv(rows, path, ","),
    "a.tsv": lambda rows, path: write_csv(rows, path, "\t"),
}
