"""The exceptions."""


class QdpError(RuntimeError):
    """The base of qdp's errors. An engine still works after any of them."""


class InvalidInputError(QdpError, ValueError):
    """A bad argument, shape or value. `row` is the first bad row of the whole source, or None."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row

    def _at(self, row: int) -> "InvalidInputError":
        """The same error, for a source in which its row has another number."""
        return InvalidInputError(str(self).replace(f"row {self.row}:", f"row {row}:", 1), row)


class UnsupportedTypeError(QdpError, TypeError):
    """Data or a dtype that cannot be encoded."""


class FileFormatError(QdpError, ValueError):
    """A damaged or unsupported file."""


class OutOfMemoryError(QdpError, MemoryError):
    """A request that does not fit in device or host memory."""


class DeviceError(QdpError):
    """No usable GPU, data on the wrong device, a CUDA failure, or CUDA after `fork`."""
