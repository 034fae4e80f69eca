"""The files of `torch.save`."""

from __future__ import annotations

import collections
import pickle
import struct
import sys
import zipfile
from typing import Any

from qdp._arguments import optional_module
from qdp._errors import FileFormatError, InvalidInputError

#: The start of a zip member's local header, which ends with the lengths of its name and its extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def _load(path: str, columns: list[str] | None, left_out: list[str], device: str) -> tuple[Any, Any]:
    """The chosen tensor, and its key if it has one. A mapped file that is cut short would kill the
    process."""
    torch = optional_module("torch", "torch")
    try:
        loaded = torch.load(path, map_location=device, weights_only=True, mmap=False)
    except pickle.UnpicklingError:
        raise FileFormatError(
            f"{path}: the file is damaged, or holds objects other than tensors, which are never loaded; "
            "save a tensor or a dict of tensors"
        ) from None
    except Exception as error:
        raise FileFormatError(f"{path}: the file is damaged or incomplete ({error})") from None

    if isinstance(loaded, torch.Tensor):
        if columns is not None:
            raise InvalidInputError(f"{path}: the file holds a single tensor; leave columns out")
        return loaded.detach(), None
    items = (
        enumerate(loaded)
        if isinstance(loaded, list | tuple)
        else loaded.items()
        if isinstance(loaded, dict)
        else ()
    )
    held = {str(key): key for key, value in items if isinstance(value, torch.Tensor)}
    if not held:
        raise FileFormatError(f"{path}: the file holds no tensor; save a tensor or a dict of tensors")
    names = [name for name in held if name not in left_out] if columns is None else columns
    if len(names) != 1 or names[0] not in held:
        raise InvalidInputError(f"{path}: the file holds the tensors {list(held)}; name one with columns")
    return loaded[held[names[0]]].detach(), held[names[0]]


def load(path: str, columns: list[str] | None, left_out: list[str]) -> Any:
    return _load(path, columns, left_out, "cpu")[0]


class _Call:
    """Stands in for whatever a pickle would call, and only keeps the arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


class _Outline(pickle.Unpickler):
    """Reads a pickle's structure without running any of it."""

    def find_class(self, module: str, name: str) -> Any:
        return collections.OrderedDict if (module, name) == ("collections", "OrderedDict") else _Call

    def persistent_load(self, reference: Any) -> Any:
        return reference


def _storage_member(archive: zipfile.ZipFile, folder: str, key: Any) -> zipfile.ZipInfo:
    """A tensor is rebuilt from its storage, and a parameter from its tensor. Either is the first argument."""
    with archive.open(f"{folder}/data.pkl") as file:
        found = _Outline(file).load()
    found = found if key is None else found[key]
    while isinstance(found, _Call):
        found = found.arguments[0]
    _, _, storage_name, *_ = found
    return archive.getinfo(f"{folder}/data/{storage_name}")


def find(
    path: str, columns: list[str] | None, left_out: list[str]
) -> tuple[int, str, list[int], bool] | None:
    """The offset, dtype, shape and order of a tensor that the core can read from the file by itself."""
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            folder, is_unique = names[0].partition("/")[0], len({*map(str.lower, names)}) == len(names)
            if not is_unique or archive.read(f"{folder}/byteorder") != sys.byteorder.encode():
                return None
            tensor, key = _load(path, columns, left_out, "meta")
            member = _storage_member(archive, folder, key)
            file.seek(member.header_offset)
            signature, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        start, stored = tensor.storage_offset() * tensor.itemsize, tensor.untyped_storage().nbytes()
        dense, transposed = tensor.is_contiguous(), tensor.permute(*range(tensor.ndim)[::-1])
    except Exception:  # Loading it whole will work, or tell what is wrong.
        return None
    is_plain = signature == b"PK\3\4" and member.compress_type == zipfile.ZIP_STORED
    fits = start + tensor.nbytes <= stored == member.file_size
    if (
        not (is_plain and fits and (dense or transposed.is_contiguous()))
        or tensor.is_conj()
        or tensor.is_neg()
    ):
        return None
    offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths) + start
    return offset, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), not dense
