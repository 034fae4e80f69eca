"""The file formats that a Python library reads for the core."""

from __future__ import annotations

import os
import pickle
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import optional_module
from qdp._errors import FileFormatError, InvalidInputError
from qdp._inputs import arrays, csv, tables

if TYPE_CHECKING:
    from qdp._extension import native


def _load_tensor(path: str, columns: list[str] | None, label: str | None, device: str = "cpu") -> Any:
    """The file is not mapped, since a mapped file that is cut short kills the process."""
    torch = optional_module("torch", "torch")
    try:
        loaded = torch.load(path, map_location=device, weights_only=True)
    except pickle.UnpicklingError:
        raise FileFormatError(
            f"{path}: the file is damaged, or holds objects other than tensors, which are never loaded; "
            "save a tensor or a dict of tensors"
        ) from None
    except Exception as error:
        raise FileFormatError(f"{path}: the file is damaged or incomplete ({error})") from None

    if isinstance(loaded, list | tuple):
        loaded = dict(enumerate(loaded))
    if isinstance(loaded, dict):
        held = {str(key): value for key, value in loaded.items() if isinstance(value, torch.Tensor)}
        keys = [key for key in held if key != label] if columns is None else columns
        if held and (len(keys) != 1 or keys[0] not in held):
            raise InvalidInputError(f"{path}: the file holds the tensors {list(held)}; name one with columns")
        loaded = held[keys[0]] if held else loaded
    elif columns is not None:
        raise InvalidInputError(f"{path}: the file holds a single tensor; leave columns out")
    if not isinstance(loaded, torch.Tensor):
        raise FileFormatError(f"{path}: the file holds no tensor; save a tensor or a dict of tensors")
    return loaded.detach()


def find_tensor(
    file_format: str, path: str, columns: list[str] | None, label: str | None
) -> tuple[int, str, list[int], bool] | None:
    """The offset, dtype, shape and order of a tensor that the core can read from the file by itself."""
    import zipfile  # It is slow to import, and rarely needed.

    if file_format != "PyTorch":
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            orders = {archive.read(name) for name in archive.namelist() if name.endswith("/byteorder")}
            if orders != {sys.byteorder.encode()} or any(each.compress_type for each in archive.infolist()):
                return None
        tensor = _load_tensor(path, columns, label, "meta")
        storage, size = tensor.untyped_storage(), tensor.element_size()
        start, transposed = tensor.storage_offset() * size, tensor.permute(*range(tensor.ndim)[::-1])
        offset, dense = storage._checkpoint_offset + start, tensor.is_contiguous()
    except Exception:  # Loading it whole will work, or tell what is wrong.
        return None
    lazy = tensor.is_conj() or tensor.is_neg()
    if lazy or not (dense or transposed.is_contiguous()) or start + tensor.nbytes > storage.nbytes():
        return None
    return offset, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), not dense


def load_without_extension(path: Any, columns: list[str] | None) -> Any:
    """The formats that NumPy or PyTorch reads by itself. Others are left for the extension to refuse."""
    name = os.path.expanduser(os.fsdecode(path))
    os.stat(name)
    if name.lower().endswith(".npy"):
        return np.load(name, mmap_mode="r")
    return _load_tensor(name, columns, None) if name.lower().endswith((".pt", ".pth")) else path


def open_file(
    file_format: str, path: str, columns: list[str] | None, fill_zero: bool, label: str | None
) -> native.Array | native.Table:
    """`label` is never a feature by default. With that name alone in `columns`, the labels are read."""
    if file_format == "CSV":
        return tables.from_arrow(csv.read(path, columns, fill_zero, label), None)
    return arrays.from_torch(_load_tensor(path, columns, label))
