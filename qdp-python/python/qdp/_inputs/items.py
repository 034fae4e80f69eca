"""Data sets of PyTorch and Hugging Face, in which an item is a row."""

from __future__ import annotations

import copy
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._errors import FileFormatError, InvalidInputError, UnsupportedTypeError, renumbering
from qdp._extension import native
from qdp._inputs import images, sequences, tensors
from qdp._inputs.images import Images
from qdp._inputs.paths import is_path
from qdp._inputs.readers import Reader, Rows
from qdp._inputs.selection import INDEX_PREFIXES, Selection

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Items are fetched so many at a time. One may be far larger than its row.
_FETCHED = 32


def _is_of(data: object, name: str, modules: Sequence[str] = ("torch.utils.data", "datasets")) -> bool:
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for module in modules)


def is_iterable_dataset(data: object) -> bool:
    return _is_of(data, "IterableDataset")


def is_dataset(data: object) -> bool:
    return _is_of(data, "Dataset") and not is_iterable_dataset(data)


def _is_array(value: object) -> bool:
    return (hasattr(value, "ndim") and not isinstance(value, np.generic)) or images.is_image(value)


def _is_encoded(value: object) -> bool:
    return isinstance(value, bytes) or (isinstance(value, Mapping) and value.keys() == {"bytes", "path"})


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, numbers.Number | np.bool_) or getattr(value, "ndim", None) == 0


def _on_host(value: Any) -> Any:
    if not tensors.is_torch(type(value)):
        return value
    tensors.refuse_gradient(value)
    return tensors.on_host(value.to_dense())


class Parser:
    """Takes items apart. The first settles the keys and the shape of all."""

    def __init__(self, selection: Selection, options: Images | None) -> None:
        self._selection, self._options = selection, options
        self._keys: list[Any] | None = None if selection.columns is None else [*selection.columns]
        self.form: tuple[tuple[int, ...], str | None] | None = None
        #: The keys, if each gives one value.
        self.names: tuple[str, ...] = ()

    def _default_keys(self, item: Mapping[Any, Any]) -> list[Any]:
        left_out = {*map(str, self._selection.names)}
        keys = [key for key in item if str(key) not in left_out and not str(key).startswith(INDEX_PREFIXES)]
        pictures = [key for key in keys if images.is_image(item[key]) or _is_encoded(item[key])]
        whole = [key for key in keys if not (_is_scalar(item[key]) or isinstance(item[key], str))]
        if len(chosen := pictures if self._options and pictures else whole) == 1:
            return chosen
        if keys and all(_is_scalar(item[key]) for key in keys):
            if not self._selection.takes_any:
                native.check_default_columns([*map(str, keys)])
            return keys
        raise InvalidInputError(
            f"cannot tell which of the keys {[*item]} hold the features; name them with columns"
        )

    def _of_mapping(self, item: Mapping[Any, Any], row: int) -> tuple[Any, Any]:
        self._keys = self._default_keys(item) if self._keys is None else self._keys
        label = [] if self._selection.label is None else [self._selection.label]
        for key in (*self._keys, *label):
            if key not in item:
                raise InvalidInputError(f"row {row}: it has no key {key!r}; its keys are {[*item]}", row)
        if label and label[0] in self._keys:
            raise InvalidInputError(f"{label[0]!r} holds the labels, so it cannot be in columns too")
        values = [item[key] for key in self._keys]
        if self.form is None and all(map(_is_scalar, values)):
            self.names = tuple(map(str, self._keys))
        return values[0] if len(values) == 1 else values, [item[key] for key in label]

    def _parts(self, item: Any, row: int) -> tuple[Any, list[Any]]:
        """The features, and a list of the label if there is one."""
        if isinstance(item, Mapping) and not _is_encoded(item):
            return self._of_mapping(item, row)
        if self._selection.names:
            raise InvalidInputError(
                "the items are not dicts, so they have no names; leave columns and labels out"
            )
        if not (isinstance(item, tuple | list) and item):
            return item, []
        if _is_scalar(item[0]) and item[0] is not None:
            return item, []
        is_row = _is_array(item[0]) or _is_encoded(item[0]) or (self._options and is_path(item[0]))
        if len(item) == 2 and (is_row or (isinstance(item[0], list) and not isinstance(item[1], list))):
            return item[0], [item[1]]
        if is_row and len(item) > 2 and isinstance(item, tuple):
            raise InvalidInputError(
                f"row {row}: the item has {len(item)} members; give a row, a row and its label, or a dict",
                row,
            )
        return item[0] if is_row and len(item) == 1 else item, []

    def _values(self, value: Any, row: int) -> tuple[NDArray[Any], str | None]:
        is_mixed = isinstance(value, tuple | list) and value and _is_scalar(value[0])
        value = [*map(_on_host, value)] if is_mixed else _on_host(value)
        if isinstance(value, Mapping) and _is_encoded(value):
            value = value["bytes"] or value["path"]
        if value is None or not (self._options or images.is_image(value) or isinstance(value, bytes)):
            if value is None and self.form and self._selection.fill_zero:
                return np.zeros(self.form[0]), self.form[1]
            with renumbering(lambda _: row):
                return sequences.to_array(
                    [value] if _is_scalar(value) and not _is_array(value) else value,
                    self._selection.fill_zero,
                    False,
                ), None
        try:
            return images.pixels(value, self._options)
        except FileFormatError as error:
            name = value if is_path(value) else getattr(value, "filename", None)
            raise FileFormatError(f"{f'{name}: ' if name else ''}row {row}: {error}") from None

    def parsed(self, item: Any, row: int) -> tuple[NDArray[Any], list[Any]]:
        """The flat features, and a list of the label if there is one."""
        features, label = self._parts(item, row)
        values, words = self._values(features, row)
        if values.dtype.kind not in "biufc":
            raise UnsupportedTypeError(f"row {row}: it holds {values.dtype}, not numbers")
        form = values.shape or (1,), words
        if form != (first := self.form or form):
            own, usual = (words or f"of shape {shape}" for shape, words in (form, first))
            name = f" ({features})" if is_path(features) else ""
            remedy = (
                "make them alike with qdp.Images(source, size=, mode=)" if words else "rows must be alike"
            )
            raise InvalidInputError(f"row {row}: it{name} is {own}, but the first is {usual}; {remedy}", row)
        self.form = form
        return values.ravel(), label


def _as_labels(labels: list[list[Any]], rows: list[int]) -> NDArray[Any] | None:
    if not any(labels):
        return None
    for row, label in zip(rows, labels, strict=True):
        if not label or label[0] is None:
            raise InvalidInputError(f"row {row}: the label is null; fill it, or leave the row out", row)
    values = [label for [label] in labels]
    if len({np.shape(value) for value in values}) == 1:
        return np.array(values)
    return np.fromiter(values, object)


class Items(Reader):
    def __init__(self, dataset: Any, selection: Selection, options: Images | None = None) -> None:
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise UnsupportedTypeError(f"this {type(dataset).__name__} has no length, or no items by number")
        if not len(dataset):
            raise InvalidInputError("the data has no rows; give at least one")
        self._dataset, self.parser = dataset, Parser(selection, options)
        first, _ = self.parser.parsed(next(iter(self._fetch([0]))), 0)
        # A later item may need more digits than the first.
        self.shape, self.dtype = (len(dataset), first.size), np.result_type(first, np.float64)

    def _fetch(self, rows: list[int]) -> Iterable[Any]:
        """An item is good only until the next is taken, since a data set may use its memory again."""
        if hasattr(self._dataset, "to_pylist"):  # A table of pyarrow.
            return [self._dataset.slice(row, 1).to_pylist()[0] for row in rows]
        if _is_of(self._dataset, "Dataset", ["datasets"]):
            return list(self._dataset.__getitems__(rows))
        return (self._dataset[row] for row in rows)

    def _read(self, rows: list[int]) -> tuple[NDArray[Any], list[list[Any]]]:
        features, labels = np.empty((len(rows), self.shape[1]), self.dtype), []
        for start in range(0, len(rows), _FETCHED):
            for place, item in enumerate(self._fetch(rows[start : start + _FETCHED]), start):
                values, label = self.parser.parsed(item, row := rows[place])
                if values.dtype.kind == "c" != self.dtype.kind:
                    raise InvalidInputError(
                        f"row {row}: it is complex, but the first is real; make all complex", row
                    )
                features[place] = values
                labels.append(
                    [tensors.on_host(own).copy() if _is_array(own) else copy.copy(own) for own in label]
                )
        return features, labels

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        return self._read([*range(start, stop)])[0]

    def pick(self, rows: Rows) -> tuple[NDArray[Any], NDArray[Any] | None]:
        features, labels = self._read(rows.tolist())
        return features, _as_labels(labels, rows.tolist())
