"""The exceptions."""

import contextlib
from collections.abc import Callable, Iterator


class QdpError(RuntimeError):
    """The base of qdp's errors. An engine still works after any of them."""


class InvalidInputError(QdpError, ValueError):
    """A bad argument, shape or value. `row` is the first bad row of the whole source, or None."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class BadRow(Exception):
    """Raised with a message and a row by a reader that the core calls, which makes an `InvalidInputError` of
    it."""


class UnsupportedTypeError(QdpError, TypeError):
    """Data or a dtype that cannot be encoded."""


class FileFormatError(QdpError, ValueError):
    """A damaged or unsupported file."""


class OutOfMemoryError(QdpError, MemoryError):
    """A request that does not fit in device or host memory."""


class DeviceError(QdpError):
    """No usable GPU, data on the wrong device, a CUDA failure, or CUDA after `fork`."""


@contextlib.contextmanager
def renumbering(source_row: Callable[[int], int]) -> Iterator[None]:
    """Gives a bad row of a batch the number that it has in the whole source."""
    try:
        yield
    except InvalidInputError as error:
        if error.row is None:
            raise
        row = int(source_row(error.row))
        raise InvalidInputError(str(error).replace(f"row {error.row}:", f"row {row}:", 1), row) from None
