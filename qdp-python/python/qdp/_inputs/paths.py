"""Paths, which keep their meaning when the working directory changes, and the options of a CSV file."""

from __future__ import annotations

import contextlib
import io
import os
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

from qdp._arguments import check_version, integer_in_range
from qdp._errors import InvalidInputError

_PICKLE_VERSION = 1


def _working_directory() -> str:
    with contextlib.suppress(FileNotFoundError):  # It has been removed, which an absolute path survives.
        return os.getcwd()
    return ""


@dataclass(frozen=True)
class AnchoredPath:
    """A path, a pattern or a URL, with the folder in which it was given."""

    path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        if not is_path(self.path) or not os.fspath(self.path):
            raise InvalidInputError(f"path must be a path, not {self.path!r:.60}")
        self.__dict__["_base"] = _working_directory()

    @property
    def _parts(self) -> tuple[str, str]:
        """The folder, and the path from there."""
        return self.__dict__["_base"], os.path.expanduser(os.fsdecode(self.path))

    def __fspath__(self) -> str:
        return os.path.join(*self._parts)

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> AnchoredPath:
        """For a pickle that must not name this class."""
        path = cls.__new__(cls)
        path.__setstate__(state)
        return path

    def __getstate__(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"version": _PICKLE_VERSION, "base": self._parts[0], **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        self.__dict__.update({field.name: state[field.name] for field in fields(self)})
        # On another machine the folder may not exist, and the path is then relative again.
        self.__dict__["_base"] = state["base"] if os.path.isdir(state["base"]) else _working_directory()


@dataclass(frozen=True)
class CsvFile(AnchoredPath):
    """A CSV file of any extension, or a folder or pattern of them. It is an input like a path.

    Args:
        header: Whether the first record names the columns. "auto" tells from the file, or raises.
        delimiter: One character. A space stands for any run of spaces and tabs. By default it is found.
        decimal: "." or ",".
        skip_rows: The lines above the table. By default a title is found.
        text_encoding: Any of Python's names, such as "cp1252" or "utf-16".
    """

    _: KW_ONLY
    header: bool | Literal["auto"] = "auto"
    delimiter: str | None = None
    decimal: str = "."
    skip_rows: int | None = None
    text_encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.header not in ("auto", True, False) or type(self.header) is int:
            raise InvalidInputError(f'header must be True, False or "auto", not {self.header!r}')
        mark = self.delimiter
        if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n\0'):
            raise InvalidInputError(
                f"delimiter must be one character, and no quote or line end, not {mark!r}"
            )
        if self.decimal not in (".", ","):
            raise InvalidInputError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.skip_rows is not None:
            integer_in_range("skip_rows", self.skip_rows, 0)
        try:
            io.TextIOWrapper(io.BytesIO(), self.text_encoding or "none")
        except (LookupError, TypeError):
            raise InvalidInputError(
                f'text_encoding must be a name such as "utf-8" or "cp1252", not {self.text_encoding!r}'
            ) from None


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def anchored(path: Any) -> AnchoredPath:
    return path if isinstance(path, AnchoredPath) else AnchoredPath(path)
