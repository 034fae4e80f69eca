"""Checks of the arguments that several classes share."""

import importlib
import operator
import os
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from qdp._errors import InvalidInputError

T = TypeVar("T")
Columns: TypeAlias = str | int | Iterable[str | int] | None

MAX_QUBITS = 40
MAX_SIZE = 2**62
HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

PRECISIONS = {"float32": "float32", "float64": "float64", "f32": "float32", "f64": "float64"}
#: Whether each policy turns nulls into zeros.
NULL_HANDLING = {"reject": False, "fill_zero": True}


def whole(name: str, value: Any, least: int, most: int = MAX_SIZE) -> int:
    """`value` as an int from `least` to `most`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if least <= number <= most and value is not True and value is not False:
        return number
    bounds = f"of at least {least}" if most == MAX_SIZE and number < least else f"from {least} to {most}"
    raise InvalidInputError(f"{name} must be a whole number {bounds}, not {value!r}")


def qubit_count(value: object) -> int | None:
    return None if value is None else whole("num_qubits", value, 1, MAX_QUBITS)


def choice(name: str, value: object, options: Mapping[str, T]) -> T:
    """What `options` holds for `value`, in any letter case."""
    if isinstance(value, str) and value.lower() in options:
        return options[value.lower()]
    raise InvalidInputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def column_names(columns: Columns) -> list[str] | None:
    """The names as Arrow has them, where the number that labels a pandas column is text."""
    if columns is None:
        return None
    if isinstance(columns, set | frozenset):
        raise InvalidInputError("columns gives the order of the features, so it cannot be a set; use a list")
    several = isinstance(columns, Iterable) and not isinstance(columns, str | bytes)
    return [str(name) for name in (columns if several else [columns])]  # type: ignore[union-attr]


def optional_module(name: str, extra: str, package: str | None = None) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"this needs {name}; run `pip install {package or name}`, or install qdp's `{extra}` extra"
        raise ImportError(message, name=name) from error
