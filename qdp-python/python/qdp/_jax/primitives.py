"""Three primitives: the forward pass, its linear map of tangents, and the transpose of that, the backward
pass.

The linear map is never run. Reverse mode only transposes it, and forward mode, which would run it, is
refused.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qdp._errors import InvalidInputError
from qdp._jax import kernels
from qdp._run.executable import Executable

forward, _linear, _backward = map(Primitive, ("qdp_forward", "qdp_linear", "qdp_backward"))
_backward.multiple_results = True


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "qdp.jax has no second or forward-mode derivatives; use qdp.torch_ref.encode(..., weights=) for "
        "them, or max_diff=2 in a QNode"
    )


def varying_alike(*arrays: Any) -> Any:
    """Under `shard_map`, a replicated array's gradient is summed over the devices only if it is cast so."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*axes)
    return [
        array if own == every else jax.lax.pcast(array, tuple(every - own), to="varying")
        for array, own in zip(arrays, axes, strict=True)
    ]


def _result(x: Any, *_: Any, executable: Executable, **__: Any) -> Any:
    return x.update(
        shape=(x.shape[0], executable.values), dtype=kernels.result_dtype(x, executable), weak_type=False
    )


def _gradients(x: Any, weights: Any, *_: Any, executable: Executable, wanted: tuple[bool, bool]) -> Any:
    shapes = kernels.gradient_shapes(x, weights, wanted)
    return [
        like.update(shape=shape, weak_type=False) if is_wanted else ShapedArray(shape, dtype)
        for like, (shape, dtype), is_wanted in zip((x, weights), shapes, wanted, strict=True)
    ]


def _differentiated(inputs: Any, tangents: Any, *, executable: Executable) -> Any:
    wanted = tuple(not isinstance(tangent, ad.Zero) and tangent.size > 0 for tangent in tangents)
    if wanted[0] and executable.is_discrete:
        raise InvalidInputError(
            "a basis state cannot be differentiated by its index; use jax.lax.stop_gradient on x"
        )
    result = forward.bind(*inputs, executable=executable)
    if not any(wanted):
        return result, jnp.zeros_like(result)
    states, given = (
        result if executable.backward_needs_states else result[:, :0],
        [each for each, own in zip(tangents, wanted, strict=True) if own],
    )
    return result, _linear.bind(*inputs, states, *given, executable=executable, wanted=wanted)


def _transposed(
    cotangent: Any,
    x: Any,
    weights: Any,
    states: Any,
    *_: Any,
    executable: Executable,
    wanted: tuple[bool, bool],
) -> Any:
    both = _backward.bind(
        x, weights, states, ad.instantiate_zeros(cotangent), executable=executable, wanted=wanted
    )
    return [None, None, None, *(each for each, own in zip(both, wanted, strict=True) if own)]


def _sizes(arrays: Any, axes: Any) -> tuple[int, int]:
    """Of the mapped axis, and of the rows."""
    count = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    return count, arrays[0].shape[axes[0] == 0]


def _as_rows(array: Any, axis: int | None, count: int, rows: int) -> Any:
    """Joins the mapped axis to that of the rows, and repeats an array that lacks either."""
    array = array[None] if axis is None else jnp.moveaxis(array, axis, 0)
    width = array.shape[-1]
    return jnp.broadcast_to(array[:, None] if array.ndim == 2 else array, (count, rows, width)).reshape(
        count * rows, width
    )


def _mapped_forward(arrays: Any, axes: Any, *, executable: Executable) -> Any:
    (x, weights), sizes = arrays, _sizes(arrays, axes)
    if axes[1] is not None or weights.ndim == 2:
        weights = _as_rows(weights, axes[1], *sizes)
    return forward.bind(_as_rows(x, axes[0], *sizes), weights, executable=executable).reshape(
        *sizes, executable.values
    ), 0


def _mapped_backward(arrays: Any, axes: Any, *, executable: Executable, wanted: tuple[bool, bool]) -> Any:
    sizes = _sizes(arrays, axes)
    flat = [_as_rows(array, axis, *sizes) for array, axis in zip(arrays, axes, strict=True)]
    both = [
        each.reshape(*sizes, -1) if own else each
        for each, own in zip(_backward.bind(*flat, executable=executable, wanted=wanted), wanted, strict=True)
    ]
    if wanted[1] and arrays[1].ndim - (axes[1] is not None) == 1:
        both[1] = both[1].sum(1)
    return both, [0 if own else None for own in wanted]


for _primitive, _abstract, _eager, _lowered, _mapped, _jvp in (
    (forward, _result, kernels.eager_forward, kernels.forward, _mapped_forward, _differentiated),
    (_linear, _result, _refuse, _refuse, _refuse, _refuse),
    (_backward, _gradients, kernels.eager_backward, kernels.backward, _mapped_backward, _refuse),
):
    _primitive.def_abstract_eval(_abstract)
    _primitive.def_impl(_eager)
    for _platform in (None, "cuda"):
        _own = functools.partial(_lowered, on_gpu=_platform is not None)
        mlir.register_lowering(_primitive, mlir.lower_fun(_own, _primitive.multiple_results), _platform)
    batching.primitive_batchers[_primitive], ad.primitive_jvps[_primitive] = _mapped, _jvp
ad.primitive_transposes[_linear] = _transposed
