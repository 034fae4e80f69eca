"""The core's passes as calls of XLA's foreign function interface, on its own buffers and stream.

Rows and results are 2-D, and weights are always an array.
"""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from qdp._capture import watch_pytorch
from qdp._extension import native
from qdp._run.executable import KEPT_BYTES, Executable

#: Exported functions hold these names. So a call that takes other arguments, or more space, needs a new one.
_PLAIN, _REPLAYED, _DRAWING = "qdp_run_v1", "qdp_replay_v1", "qdp_draw_v1"
_ROWS, _WEIGHTS, _RESULT, _GRADIENT, _BY_ROWS, _BY_WEIGHTS, _SPACE, _STATES = range(8)

for (_name, _platform), _handler in zip(
    [(_PLAIN, "cpu"), (_PLAIN, "CUDA"), (_REPLAYED, "CUDA"), (_DRAWING, "cpu"), (_DRAWING, "CUDA")],
    native.xla_handlers(),
    strict=True,
):
    jax.ffi.register_ffi_target(_name, jax.ffi.pycapsule(_handler), _platform)


def is_double(array: Any) -> bool:
    return array.dtype in (np.float64, np.complex128)


def result_dtype(x: Any, executable: Executable) -> np.dtype[Any]:
    if executable.is_whole:
        return np.dtype(np.int64 if jax.config.jax_enable_x64 else np.int32)
    return np.dtype(
        (("float32", "complex64"), ("float64", "complex128"))[is_double(x)][executable.is_complex]
    )


def _space(executable: Executable, operands: dict[int, Any], wanted: dict[int, Any]) -> dict[int, Any]:
    """On a GPU, a call that takes its working space from XLA can be in XLA's graphs."""
    x, core = operands[_ROWS], (executable.with_constants if executable.bound else executable).core
    if not isinstance(x.shape[0], int) or not x.size:
        return {}
    shares_weights = operands[_WEIGHTS].ndim == 1 or not executable.weights
    by_rows = _BY_ROWS in wanted if _GRADIENT in operands else None
    size = core.gpu_space(x.shape, is_double(x), shares_weights, by_rows)
    return {_SPACE: jax.ShapeDtypeStruct((size // 4 + 1,), np.uint32)} if size else {}


def _call(
    executable: Executable, on_gpu: bool, operands: dict[int, Any], results: dict[int, Any]
) -> list[Any]:
    """The arrays are numbered as the core's handler expects. Those without values are kept from XLA, which
    crashes on them under `shard_map`."""
    watch_pytorch()
    given, wanted = ({at: each for at, each in own.items() if each.size} for own in (operands, results))
    wanted = dict(sorted((wanted | (_space(executable, operands, wanted) if on_gpu else {})).items()))
    present = sum(1 << at for at in given | wanted)
    made = jax.ffi.ffi_call(_REPLAYED if _SPACE in wanted else _PLAIN, [*wanted.values()])(
        *given.values(),
        circuit=executable.text,
        qubits=np.int64(executable.stated or 0),
        present=np.int64(present),
    )
    filled = dict(zip(wanted, made, strict=True))
    return [
        filled[at] if at in filled else jax.numpy.zeros(each.shape, each.dtype)
        for at, each in results.items()
    ]


def can_keep(x: Any, executable: Executable) -> bool:
    """Whether its states are worth keeping for the backward pass."""
    is_small = (
        isinstance(x.shape[0], int) and x.shape[0] * 8 << is_double(x) << executable.state_bits <= KEPT_BYTES
    )
    return executable.gains_from_states and is_small


def result_shapes(x: Any, executable: Executable, keeps: bool) -> list[tuple[tuple[int, ...], Any]]:
    """The result, and the states that are kept. Those are words, so that JAX never looks at their values."""
    words = 2 * keeps << is_double(x) << executable.state_bits
    return [
        ((x.shape[0], executable.values), result_dtype(x, executable)),
        ((x.shape[0], words), np.dtype("uint32")),
    ]


def forward(x: Any, weights: Any, *, executable: Executable, keeps: bool, on_gpu: bool = False) -> Any:
    result, states = (jax.ShapeDtypeStruct(*each) for each in result_shapes(x, executable, keeps))
    return _call(executable, on_gpu, {_ROWS: x, _WEIGHTS: weights}, {_RESULT: result, _STATES: states})


def draw(x: Any, weights: Any, seeds: Any, *, executable: Executable) -> Any:
    """A row has two words for its seed. The core writes a whole number as two words too."""
    watch_pytorch()
    shape, dtype = (x.shape[0], executable.values), result_dtype(x, executable)
    result = jax.ShapeDtypeStruct(
        *(((shape[0], 2 * shape[1]), np.uint32) if executable.is_whole else (shape, dtype))
    )
    given = {at: each for at, each in enumerate((x, weights, seeds)) if each.size}
    made = jax.ffi.ffi_call(_DRAWING, result)(
        *given.values(),
        circuit=executable.text,
        double=np.int64(is_double(x)),
        present=np.int64(sum(1 << at for at in (*given, 3))),
    )
    if executable.is_whole:
        made = jax.lax.bitcast_convert_type(
            made.reshape(*shape, 2) if dtype.itemsize == 8 else made[:, ::2], dtype
        )
    return [made]


def gradient_shapes(x: Any, weights: Any, wanted: tuple[bool, bool]) -> list[tuple[tuple[int, ...], Any]]:
    """One that is not wanted has no values."""
    return [
        (array.shape if is_wanted else (0,), array.dtype)
        for array, is_wanted in zip((x, weights), wanted, strict=True)
    ]


def backward(
    x: Any,
    weights: Any,
    states: Any,
    gradient: Any,
    *,
    executable: Executable,
    wanted: tuple[bool, bool],
    on_gpu: bool = False,
) -> Any:
    """A complex gradient is ∂/∂Re + i ∂/∂Im."""
    by_x, by_weights = (jax.ShapeDtypeStruct(*each) for each in gradient_shapes(x, weights, wanted))
    operands = {_ROWS: x, _WEIGHTS: weights, _RESULT: states, _GRADIENT: gradient}
    return _call(executable, on_gpu, operands, {_BY_ROWS: by_x, _BY_WEIGHTS: by_weights})
