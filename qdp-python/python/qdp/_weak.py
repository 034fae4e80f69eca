"""Entries of a dictionary that last as long as an object does."""

import functools
import weakref
from typing import Any, TypeVar

T = TypeVar("T")


def tied(owner: T, entries: dict[Any, Any], key: object) -> weakref.ref[T]:
    """A reference to keep in `entries[key]`. It removes that entry when `owner` is freed.

    The containers of `weakref` do this with Python code, and Python ignores a Ctrl-C that arrives in it.
    """
    return weakref.ref(owner, functools.partial(entries.pop, key))
