"""Runs a job on a framework's own arrays and stream."""

from __future__ import annotations

import functools

from qdp import _methods
from qdp._capture import watch_pytorch
from qdp._extension import native
from qdp._program.job import Job, from_text, job_for

#: Results are the framework's. What a core keeps for reuse is working space.
_CACHE_BYTES = 1 << 30


@functools.cache
def core_for(gpu: int | None, double: bool) -> native.Engine:
    if gpu is not None:
        watch_pytorch()
    return native.Engine(gpu, double, native.Threads(None), _CACHE_BYTES)


@functools.lru_cache(maxsize=256)
def job_of_text(text: str, width: int, qubits: int | None) -> Job:
    """The way back from `Job.text`."""
    if text.startswith("{"):
        return from_text(text)
    return job_for(_methods.program_of(_methods.from_stamp(text)), None, width, qubits)
