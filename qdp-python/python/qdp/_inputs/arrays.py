"""Arrays and tensors, which are read where they are."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from qdp._errors import QdpError, UnsupportedTypeError
from qdp._extension import native

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DLPACK_VERSION = (1, 3)
_CUDA_DEVICES = (2, 13)
_LEGACY_STREAM = 1


def refusal(data: object, cause: Exception) -> QdpError:
    if isinstance(cause, QdpError):
        return cause
    return UnsupportedTypeError(
        f"this {type(data).__name__} cannot be read through DLPack ({cause}); give a dense array of numbers"
    )


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out in Python, which takes longer than a small call."""
    return dtype.name


def from_numpy(array: NDArray[Any]) -> native.Array:
    return native.Array.from_numpy(array, _dtype_name(array.dtype), not array.dtype.isnative)


def _current_stream(data: Any, ordinal: int) -> int | None:
    """DLPack cannot tell a producer's current stream, so the frameworks that have one are asked."""
    if "cupy" in sys.modules and isinstance(data, sys.modules["cupy"].ndarray):
        return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)
    if "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor):
        return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)
    return None


def from_dlpack(data: Any) -> native.Array:
    try:
        device, ordinal = data.__dlpack_device__()
        current = _current_stream(data, ordinal) if device in _CUDA_DEVICES else None
        stream = (current or _LEGACY_STREAM) if device in _CUDA_DEVICES else None
        try:
            capsule = data.__dlpack__(stream=stream, max_version=DLPACK_VERSION)
        except TypeError:  # The protocol's way to find a producer from before version 1.
            capsule = data.__dlpack__(stream=stream)
        return native.Array.from_capsule(capsule, current)
    except Exception as error:
        raise refusal(data, error) from None
