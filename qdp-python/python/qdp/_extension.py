"""The Rust extension. Where it cannot load, the package still imports, and the PyTorch back end works."""

import atexit
import functools
from typing import TYPE_CHECKING, NoReturn

from qdp._errors import DeviceError
from qdp._os import at_fork, physical_bytes

__all__ = ["FAILURE", "host_bytes", "native"]

#: Why the extension did not load, or None.
FAILURE: str | None = None


class _Missing:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DeviceError(f'{FAILURE}; install qdp again, or give arrays to backend="pytorch"')


if TYPE_CHECKING:
    from qdp import _native as native
else:
    try:
        import qdp._native as native
    except ImportError as error:
        FAILURE, native = f"qdp's extension cannot be loaded ({error})", _Missing()

if FAILURE is None:
    atexit.register(native.before_exit)
    at_fork(
        before=native.before_fork,
        after_in_parent=native.after_fork_in_parent,
        after_in_child=native.after_fork,
    )


@functools.cache
def host_bytes() -> int:
    """All host memory, within the limit of this process's container."""
    return physical_bytes() if FAILURE else native.host_bytes()
