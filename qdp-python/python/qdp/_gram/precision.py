"""Keeps PyTorch's matrix products from using TF32, which is a setting of the whole process."""

import contextlib
import os
import threading
from collections.abc import Iterator

from qdp._arguments import optional_module

_lock = threading.RLock()
# A fork waits until the setting is the user's again, and so never leaves the lock taken.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextlib.contextmanager
def full_precision(backend: str) -> Iterator[None]:
    """The setting has three levels, and one that is unset reads as the one above it. So they are changed from
    the top, and only while that is needed: a level that still reads as TF32 has then been set to it."""
    if backend == "cpu":
        yield
        return
    backends = optional_module("torch", "torch").backends
    with _lock, contextlib.ExitStack() as changes:
        for level in (backends, backends.cudnn, backends.cuda.matmul):
            if backends.cuda.matmul.fp32_precision == level.fp32_precision == "tf32":
                level.fp32_precision = "ieee"
                changes.callback(setattr, level, "fp32_precision", "tf32")
        yield
