"""The Rust extension. Where it cannot load, the package still imports, and the PyTorch back end works."""

from typing import TYPE_CHECKING, NoReturn

from qdp._errors import DeviceError

__all__ = ["FAILURE", "native"]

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
