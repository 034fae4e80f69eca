"""All that is particular to an operating system."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import BinaryIO

#: Those that end a process unless they are handled.
ENDING_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")
    if hasattr(signal, name)
]
_ZEROS_BYTES = 1 << 20


def at_fork(**handlers: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def lock_across_forks() -> AbstractContextManager[object]:
    """A module's reentrant lock. A fork waits for it, so a child finds it free and what it guards whole."""
    lock = threading.RLock()  # noqa: TID251
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def physical_bytes() -> int:
    """The machine's memory, where the system tells Python."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reserve(file: BinaryIO, size: int) -> None:
    """Takes disk space for so many bytes after the file's position, which stays."""
    start = file.tell()
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), start, size)
        return
    file.writelines(bytes(min(_ZEROS_BYTES, size - done)) for done in range(0, size, _ZEROS_BYTES))
    file.seek(start)
