"""The engines that last as long as the process, and that no user holds."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from qdp._capture import watch_pytorch
from qdp._extension import FAILURE, native

E = TypeVar("E")

_shared: list[Any] = []


def shared(engine: E) -> E:
    """Notes one that the core does not know of."""
    _shared.append(engine)
    return engine


def all_shared() -> list[Any]:
    return _shared if FAILURE else [*_shared, *native.Engine.all_shared()]


def empty_cache() -> None:
    """Frees the memory that the layers, kernel matrices and drop-ins keep for reuse.

    An engine of your own has its own `empty_cache`.
    """
    for engine in all_shared():
        engine.empty_cache()


@functools.cache
def core_for(gpu: int | None, double: bool) -> native.Engine:
    if gpu is not None:
        watch_pytorch()
    return native.Engine.shared(gpu, double)
