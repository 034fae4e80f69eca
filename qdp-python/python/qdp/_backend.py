"""Which back end an engine takes."""

import enum
import warnings

from qdp._arguments import choice
from qdp._extension import FAILURE, native


class Backend(enum.StrEnum):
    CUDA = "cuda"
    CPU = "cpu"
    PYTORCH = "pytorch"


_BY_NAME = {backend.value: backend for backend in Backend}
#: None stands for "auto", which Mahout's builders call "rust".
NAMES: dict[str, Backend | None] = {"auto": None, **_BY_NAME, "rust": None}

_forced: Backend | None = None


def is_cuda_available() -> bool:
    """Whether this process has a GPU and a driver that qdp can use."""
    return FAILURE is None and native.cuda_status()[0] > 0


def cuda_fault() -> str | None:
    """Why CUDA does not work although it might. A missing driver is no fault."""
    return FAILURE or native.cuda_status()[1]


def _automatic() -> tuple[Backend, str | None]:
    """The back end, and the fault that kept a faster one from being taken."""
    if _forced is not None:
        return _forced, None
    if FAILURE is not None:
        return Backend.PYTORCH, FAILURE
    devices, cause = native.cuda_status()
    return Backend.CUDA if devices else Backend.CPU, cause and f"CUDA is unusable: {cause}"


def get_backend() -> Backend:
    """What `backend="auto"` takes."""
    return _automatic()[0]


def force_backend(backend: Backend | str | None) -> None:
    """Makes `backend="auto"` take this back end from now on. None ends that."""
    global _forced
    _forced = None if backend is None else choice("backend", backend, NAMES)


def wants_pytorch() -> bool:
    """Whether "auto" takes PyTorch. This does not start CUDA."""
    return _forced is Backend.PYTORCH or (_forced is None and FAILURE is not None)


def resolve(backend: object) -> Backend:
    """The back end that a `backend` argument stands for here."""
    if named := choice("backend", backend, NAMES):
        return named
    taken, cause = _automatic()
    if cause is not None:
        warnings.warn(f'qdp is using backend="{taken}", because {cause}', RuntimeWarning, stacklevel=3)
    return taken
