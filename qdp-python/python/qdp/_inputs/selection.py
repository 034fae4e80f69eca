"""Which of a table's columns, or of an archive's arrays, make a row."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from qdp._errors import InvalidInputError

#: A whole number stands for the same text, except in a CSV file without a header, where it is a position.
Name: TypeAlias = str | int
Columns: TypeAlias = Name | Iterable[Name] | None
#: How the columns start in which pandas saves an index. They are no features by default.
INDEX_PREFIXES = ("Unnamed: 0", "__index_level_")


def column_name(name: object) -> Name:
    return int(name) if isinstance(name, numbers.Integral) and not isinstance(name, bool) else str(name)


def column_names(columns: Columns) -> tuple[Name, ...] | None:
    if columns is None:
        return None
    if isinstance(columns, set | frozenset):
        raise InvalidInputError("columns gives the order of the features, so it cannot be a set; use a list")
    several = isinstance(columns, Iterable) and not isinstance(columns, str | bytes)
    return tuple(map(column_name, columns if several else [columns]))  # type: ignore[arg-type]


class Selection(NamedTuple):
    columns: tuple[Name, ...] | None = None
    #: Nulls are zeros, and not errors.
    fill_zero: bool = False
    label: Name | None = None
    #: What else is no feature by default.
    excluded: tuple[Name, ...] = ()
    #: A column named `id` or the like may be a feature by default, as it is for a loader stored by 0.2.0.
    takes_any: bool = False

    @property
    def names(self) -> list[Name]:
        """All that it mentions."""
        return [*(self.columns or ()), *self.excluded, *([] if self.label is None else [self.label])]

    def for_core(self) -> tuple[list[str] | None, bool, str | None, list[str], bool] | None:
        if self is EVERYTHING:
            return None
        columns = None if self.columns is None else [*map(str, self.columns)]
        return (
            columns,
            self.fill_zero,
            None if self.label is None else str(self.label),
            [*map(str, self.excluded)],
            self.takes_any,
        )


EVERYTHING = Selection()
