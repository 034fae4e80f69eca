"""The core's passes on XLA's own buffers and stream. Rows and results are 2-D, and weights are always an
array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from qdp._extension import native
from qdp._frameworks import core_for
from qdp._inputs.arrays import DLPACK_VERSION
from qdp._program.job import Job
from qdp._program.lowering import compiled_job

_HOST, _LEGACY_STREAM = 1, 1


def is_double(array: Any) -> bool:
    return array.dtype in (np.float64, np.complex128)


def result_dtype(x: Any, job: Job) -> np.dtype[Any]:
    return np.dtype((("float32", "complex64"), ("float64", "complex128"))[is_double(x)][job.is_complex])


def _call(run: Callable[..., None], shapes: list[Any], x: Any, *others: Any) -> Any:
    """`run` is given the core and all arrays, with None for those that have no values. The empty operands are
    kept from XLA, which crashes on them under `shard_map`."""
    sizes = [each.size for each in (*others, *shapes)]

    def callback(context: Any, outs: Any, x: Any, *filled: Any) -> None:
        device, ordinal = x.__dlpack_device__()
        stream = None if device == _HOST else context.stream or _LEGACY_STREAM
        lent = (
            native.Array.from_capsule(buffer.__dlpack__(max_version=DLPACK_VERSION), stream)
            for buffer in (x, *filled, *(out for out in outs if 0 not in out.shape))
        )
        core = core_for(None if device == _HOST else ordinal, is_double(x))
        run(core, next(lent), *(next(lent) if size else None for size in sizes))

    return buffer_callback(callback, shapes)(x, *(each for each in others if each.size))


def forward(x: Any, weights: Any, *, job: Job) -> Any:
    def run(core: native.Engine, x: Any, weights: Any, out: Any) -> None:
        core.forward((program, job.qubits, None), [x, out, weights, None], False, None)

    program = compiled_job(job)
    return _call(run, [jax.ShapeDtypeStruct((x.shape[0], job.values), result_dtype(x, job))], x, weights)[0]


def gradient_shapes(x: Any, weights: Any, wanted: tuple[bool, bool]) -> list[tuple[tuple[int, ...], Any]]:
    """One that is not wanted has no values."""
    return [
        (array.shape if is_wanted else (0,), array.dtype)
        for array, is_wanted in zip((x, weights), wanted, strict=True)
    ]


def backward(x: Any, weights: Any, states: Any, gradient: Any, *, job: Job, wanted: tuple[bool, bool]) -> Any:
    def run(core: native.Engine, *arrays: Any) -> None:
        core.backward((program, job.qubits, None), [*arrays[:4], None], arrays[4:], None)

    program, shapes = (
        compiled_job(job),
        [jax.ShapeDtypeStruct(*each) for each in gradient_shapes(x, weights, wanted)],
    )
    # JAX's cotangents are the conjugates of PyTorch's gradients, which the core follows.
    of_x, of_weights = _call(run, shapes, x, states, weights, gradient.conj())
    return of_x.conj(), of_weights


eager_forward = jax.jit(forward, static_argnames="job")
eager_backward = jax.jit(backward, static_argnames=("job", "wanted"))
