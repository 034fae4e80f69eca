"""Which back end an engine takes."""

import warnings

from qdp import _native
from qdp._arguments import choice

_NAMES = {"auto": "auto", "cuda": "cuda", "cpu": "cpu"}


def is_cuda_available() -> bool:
    """Whether this process has a GPU and a driver that qdp can use."""
    return _native.cuda_status()[0] > 0


def resolve(backend: object) -> str:
    """The back end that a `backend` argument stands for here."""
    name = choice("backend", backend, _NAMES)
    if name != "auto":
        return name
    devices, cause = _native.cuda_status()
    if cause is not None:
        warnings.warn(
            f"qdp is using the CPU, because CUDA is unusable: {cause}", RuntimeWarning, stacklevel=3
        )
    return "cuda" if devices else "cpu"
