"""The core's forward and backward passes on NumPy arrays. Rows and results are 2-D, and of one precision."""

from __future__ import annotations

import importlib.util
from typing import Any, TypeAlias

import numpy as np

from qdp import _backend
from qdp._arguments import choice
from qdp._inputs.arrays import from_numpy
from qdp._run.driver import BATCH
from qdp._run.engines import core_for
from qdp._run.executable import Executable
from qdp._tensor import QuantumTensor

Array: TypeAlias = np.ndarray[Any, Any]

#: The CPU is done with fewer amplitudes before they would have reached a GPU.
_WORTH_A_GPU = 1 << 15


def checked_backend(backend: object) -> str:
    name = choice("backend", backend, {name: name for name in ("auto", "cuda", "cpu")})
    if name == "cuda":
        core_for(0, False)  # It says why there is no GPU.
    return name


def gpu_for(backend: str, amplitudes: int) -> int | None:
    """Where data on the host is worked on."""
    is_worth = backend == "auto" and amplitudes >= _WORTH_A_GPU and _backend.get_backend() == "cuda"
    return 0 if is_worth or backend == "cuda" else None


def _is_double(x: Array) -> bool:
    return x.dtype in (np.float64, np.complex128)


def _lent(array: Array | None) -> Any:
    return None if array is None else from_numpy(np.ascontiguousarray(array))


def forward(
    executable: Executable,
    x: Array,
    weights: Array | None,
    backend: str,
    validate: bool,
    seed: int | None = None,
) -> Array:
    """Without `validate`, a bad row gives NaN. Shots need a seed."""
    core = core_for(gpu_for(backend, len(x) << executable.state_bits), _is_double(x))
    options = executable.options if seed is None else executable.seeded(seed)
    made = core.encode(from_numpy(x), options, BATCH, None, validate, _lent(weights))
    return QuantumTensor(made).to_numpy()


def backward(
    executable: Executable,
    x: Array,
    weights: Array | None,
    gradient: Array,
    backend: str,
    by_x: bool,
    by_weights: bool,
) -> tuple[Array, Array]:
    """A complex gradient is ∂/∂Re + i ∂/∂Im. One that is not wanted has no values. A GPU needs PyTorch, to
    hold the arrays."""
    states = forward(executable, x, weights, backend, False) if executable.backward_needs_states else None
    if (gpu := gpu_for(backend, len(x) << executable.state_bits)) is not None and importlib.util.find_spec(
        "torch"
    ):
        import torch

        from qdp._torch import kernels

        placed: list[Any] = [
            None if each is None else torch.tensor(np.ascontiguousarray(each), device=f"cuda:{gpu}")
            for each in (gradient, x, states, weights)
        ]
        first, second = kernels.backward(
            placed[0], placed[1], placed[2], placed[3], executable, by_x, by_weights
        )
        return first.numpy(force=True), second.numpy(force=True)
    of_x = np.empty(x.shape if by_x else 0, x.dtype)
    of_weights = np.empty(weights.shape if by_weights and weights is not None else 0, x.real.dtype)
    core_for(None, _is_double(x)).backward(
        executable.options,
        [*map(_lent, (x, states, weights, gradient)), None],
        [from_numpy(out) if out.size else None for out in (of_x, of_weights)],
        None,
    )
    return of_x, of_weights
