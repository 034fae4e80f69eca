"""The quantum data plane: classical data to batches of quantum state vectors, on the GPU or the CPU."""

from qdp import encodings
from qdp._backend import is_cuda_available
from qdp._engine import MemoryStats, QdpEngine
from qdp._errors import (
    DeviceError,
    FileFormatError,
    InvalidInputError,
    OutOfMemoryError,
    QdpError,
    UnsupportedTypeError,
)
from qdp._native import VERSION as __version__
from qdp._tensor import QuantumTensor

__all__ = [
    "DeviceError",
    "FileFormatError",
    "InvalidInputError",
    "MemoryStats",
    "OutOfMemoryError",
    "QdpEngine",
    "QdpError",
    "QuantumTensor",
    "UnsupportedTypeError",
    "__version__",
    "encodings",
    "is_cuda_available",
]

# Pickles and tracebacks name the public path, so that private modules may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
