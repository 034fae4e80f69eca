"""All that is particular to an operating system."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import BinaryIO

#: Those that end a process unless they are handled.
ENDING_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")
    if hasattr(signal, name)
]
_ZEROS_BYTES = 1 << 20
#: A fork waits no longer for an import, which may itself be waiting for the thread that forks.
_IMPORT_SECONDS = 30


def at_fork(**handlers: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def _is_importing_for_us(frame: FrameType) -> bool:
    modules = (str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
    return "importlib._bootstrap" in modules and any(name.partition(".")[0] == "qdp" for name in modules)


def wait_for_imports() -> None:
    """A child would wait for ever on a module that another thread was importing. A feature's first use
    imports what it needs, and so do the libraries that it calls."""
    own, end = threading.get_ident(), time.monotonic() + _IMPORT_SECONDS
    while time.monotonic() < end and any(
        _is_importing_for_us(frame) for thread, frame in sys._current_frames().items() if thread != own
    ):
        time.sleep(0.001)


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
