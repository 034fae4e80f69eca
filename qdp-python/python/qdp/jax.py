"""Encodings, circuits and read-outs for JAX, with native forward and backward passes on its own buffers.

They work under `jit`, `vmap` and `lax.scan`, and have derivatives of any order in both modes. A call never
waits for the GPU, and a bad row gives NaN. A traced function holds a circuit as it stood then.
"""

from typing import Any

import qdp._jax  # noqa: F401 (it names a missing JAX)

# isort: split
import jax
import jax.numpy as jnp

from qdp import _methods, readouts
from qdp._arguments import qubit_count
from qdp._circuit.measurements import Outcomes, Readout
from qdp._circuit.program import Program
from qdp._circuit.shots import shot_count, with_shots
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._jax import kernels, primitives
from qdp._run.executable import check_samples, executable_for
from qdp.encodings import EncodingMethod

__all__ = ["encode", "measure"]


def _call(
    x: Any,
    weights: Any,
    qubits: int | None,
    method: EncodingMethod | Program,
    readout: Readout | None,
    key: Any = None,
) -> Any:
    program, x, weights = (
        _methods.program_of(method),
        jnp.asarray(x),
        None if weights is None else jnp.asarray(weights),
    )
    if x.ndim > 2:
        raise InvalidInputError(
            f"x must be one sample or a 2-D batch, but has the shape {x.shape}; flatten it, or use jax.vmap"
        )
    if x.ndim < 2:
        x = x.reshape(-1, 1) if program.takes_indices else x.reshape(1, x.size)
    if not x.shape[0]:
        raise InvalidInputError("the data has no rows; give at least one")
    executable = executable_for(program, readout, x.shape[1], qubit_count(qubits))
    executable.check_weights(None if weights is None else weights.shape, x.shape[0])
    executable.check_values(jnp.iscomplexobj(x), weights is not None and jnp.iscomplexobj(weights))
    if executable.has_data_map:
        raise UnsupportedTypeError(
            "a data_map_func runs in NumPy and cannot be traced; use PauliFeatureMap, or write it in a "
            "Circuit"
        )
    real = (
        jnp.float64
        if any(each is not None and kernels.is_double(each) for each in (x, weights))
        else jnp.float32
    )
    rows = x.astype(jnp.result_type(real, jnp.complex64) if jnp.iscomplexobj(x) else real)
    if program.takes_indices and executable.qubits > 24 and real == jnp.float32:  # It would round an index.
        if executable.weights:
            raise InvalidInputError(
                "an index of more than 24 bits needs double precision; give float64 weights"
            )
        rows = x if x.dtype.itemsize >= 4 else rows
    weights = jnp.zeros(0, real) if weights is None else weights.astype(real)
    if not executable.has_shots:
        return primitives.run(rows, weights, executable).reshape(len(x), *executable.shape)
    if key is None:
        raise InvalidInputError("shots need a key, such as jax.random.key(0)")
    if isinstance(own := getattr(executable.measurement, "of", None), Outcomes):
        if len(own.qubits) >= jnp.iinfo(jnp.result_type(int)).bits:
            raise InvalidInputError("samples of more than 31 qubits need 64 bits; enable jax_enable_x64")
        if jax.default_backend() == "cpu" and isinstance(x.shape[0], int):
            check_samples(executable, len(x))
    return primitives.draw(rows, weights, key, executable).reshape(len(x), *executable.shape)


def encode(
    x: Any,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    weights: Any = None,
) -> Any:
    """The states of one sample or a 2-D batch. Flat basis indices are a batch.

    They are complex128 if `x` or `weights` is double, and otherwise complex64. `weights` are a circuit's, of
    shape `(num_weights,)` or `(rows, num_weights)`.
    """
    return _call(x, weights, num_qubits, encoding_method, None)


def measure(
    x: Any,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    readout: Readout | None = None,
    weights: Any = None,
    shots: int | None = None,
    key: Any = None,
) -> Any:
    """As `encode`, but gives what an object from `qdp.readouts` reads from the states, by default ⟨Z⟩ of each
    qubit.

    With `shots`, the values are drawn with `key`, and their derivatives are those of the exact values.
    """
    return _call(
        x,
        weights,
        num_qubits,
        encoding_method,
        with_shots(readouts._checked(readout), shot_count(shots)),
        key,
    )
