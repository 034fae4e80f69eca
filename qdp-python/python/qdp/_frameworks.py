"""Runs a job on a framework's own arrays and stream."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from qdp import _methods
from qdp._capture import watch_pytorch
from qdp._extension import native
from qdp._program.job import Job, from_text, job_for

E = TypeVar("E")

#: Results are the framework's. What a core keeps for reuse is working space.
_CACHE_BYTES = 1 << 30

_shared: list[Any] = []


def shared(engine: E) -> E:
    """Notes an engine that lasts as long as the process, and that no user holds."""
    _shared.append(engine)
    return engine


def empty_cache() -> None:
    """Frees the memory that the layers, kernel matrices and drop-ins keep for reuse.

    An engine of your own has its own `empty_cache`.
    """
    for engine in _shared:
        engine.empty_cache()


@functools.cache
def core_for(gpu: int | None, double: bool) -> native.Engine:
    if gpu is not None:
        watch_pytorch()
    return shared(native.Engine(gpu, double, native.Threads(None), _CACHE_BYTES))


@functools.lru_cache(maxsize=256)
def job_of_text(text: str, width: int, qubits: int | None) -> Job:
    """The way back from `Job.text`."""
    if text.startswith("{"):
        return from_text(text)
    return job_for(_methods.program_of(_methods.from_stamp(text)), None, width, qubits)
