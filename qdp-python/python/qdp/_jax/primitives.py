"""Five primitives: the forward pass, the backward pass, the derivative of each along a direction, and shots.

All take the rows and the weights. Shots take seeds too, and the three between what the backward pass starts
from. An array without values stands for one that is absent. The derivatives are primitives only so that JAX
can transpose them: they run `qdp._run.derivatives`. JAX's cotangents are the conjugates of the gradients that
are used here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qdp._errors import InvalidInputError
from qdp._jax import kernels
from qdp._run.derivatives import Point, Rules
from qdp._run.executable import Executable

_forward, _backward, _tangent, _curvature, _draw = (
    Primitive(f"qdp_{name}") for name in ("forward", "backward", "tangent", "curvature", "draw")
)


def _or_empty(array: Any, like: Any) -> Any:
    return jnp.zeros(0, like.dtype) if array is None else array


def _point(*both: Any) -> Point:
    return Point(*(each if each.shape[-1] else None for each in both))


def _alike(*arrays: Any) -> list[Any]:
    """Under `shard_map`, a replicated array's gradient is summed over the devices only if it is cast so."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*axes)
    return [
        array if own == every else jax.lax.pcast(array, tuple(every - own), to="varying")
        for array, own in zip(arrays, axes, strict=True)
    ]


def run(x: Any, weights: Any, executable: Executable) -> Any:
    weights = (
        jnp.zeros(0, jnp.finfo(kernels.result_dtype(x, executable)).dtype) if weights is None else weights
    )
    return _forward.bind(*_alike(x, weights), executable=executable, keeps=False)[0]


def draw(x: Any, weights: Any, key: Any, executable: Executable) -> Any:
    seeds = jax.random.bits(key, (x.shape[0], 2), jnp.uint32)
    return _draw.bind(*_alike(x, weights, seeds), executable=executable)[0]


def _undo(gradient: Any, x: Any, weights: Any, executable: Executable, *wanted: bool) -> Any:
    return _backward.bind(
        x, _or_empty(weights, gradient.real), x[:, :0], gradient, executable=executable, wanted=wanted
    )


_RULES = Rules(jnp, run, _undo, jnp.concatenate, jax.lax.stop_gradient)


def _run_tangent(x: Any, weights: Any, _: Any, *along: Any, executable: Executable) -> Any:
    return [_RULES.tangent(executable, Point(x, _point(x, weights).weights), _point(*along))]


def _run_curvature(
    x: Any, weights: Any, _: Any, gradient: Any, *along: Any, executable: Executable, wanted: Any
) -> Any:
    both = _RULES.curvature(
        executable, gradient, Point(x, _point(x, weights).weights), _point(*along), *wanted
    )
    return [*map(_or_empty, both, (x, weights))]


def _results(x: Any, *_: Any, executable: Executable, keeps: bool | None = None) -> Any:
    shapes = kernels.result_shapes(x, executable, bool(keeps))[: 1 if keeps is None else 2]
    return [x.update(shape=shape, dtype=dtype, weak_type=False) for shape, dtype in shapes]


def _gradients(x: Any, weights: Any, *_: Any, executable: Executable, wanted: tuple[bool, bool]) -> Any:
    shapes = kernels.gradient_shapes(x, weights, wanted)
    return [
        like.update(shape=shape, weak_type=False) if is_wanted else ShapedArray(shape, dtype)
        for like, (shape, dtype), is_wanted in zip((x, weights), shapes, wanted, strict=True)
    ]


def _is_live(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero) and tangent.shape[-1] > 0


def _zero(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _direction(tangents: Any, x: Any, weights: Any) -> list[Any]:
    return [
        _or_empty(each if _is_live(each) else None, like)
        for each, like in zip(tangents, (x, weights), strict=False)
    ]


def _forward_jvp(inputs: Any, tangents: Any, *, executable: Executable, keeps: bool) -> Any:
    if _is_live(tangents[0]) and executable.is_discrete:
        raise InvalidInputError(
            "a basis state cannot be differentiated by its index; use jax.lax.stop_gradient on x"
        )
    result, kept = _forward.bind(
        *inputs, executable=executable, keeps=keeps or kernels.can_keep(inputs[0], executable)
    )
    states, tangent = result if executable.backward_needs_states else kept, _zero(result)
    if any(map(_is_live, tangents)):
        [tangent] = _tangent.bind(*inputs, states, *_direction(tangents, *inputs), executable=executable)
    kept = kept if keeps else kept[:, :0]
    return [result, kept], [tangent, _zero(kept)]


def _draw_jvp(inputs: Any, tangents: Any, *, executable: Executable) -> Any:
    """It is that of the exact value."""
    drawn = _draw.bind(*inputs, executable=executable)
    if executable.is_whole:
        return drawn, [*map(_zero, drawn)]
    return drawn, _forward_jvp(inputs[:2], tangents[:2], executable=executable.without_shots, keeps=False)[1][
        :1
    ]


def _backward_jvp(inputs: Any, tangents: Any, **options: Any) -> Any:
    """The states follow from the rows and the weights, so their own tangent is not needed."""
    both, parts = _backward.bind(*inputs, **options), []
    if _is_live(tangents[3]):
        parts.append(_backward.bind(*inputs[:3], tangents[3], **options))
    if any(map(_is_live, tangents[:2])):
        parts.append(_curvature.bind(*inputs, *_direction(tangents, *inputs[:2]), **options))
    return both, [functools.reduce(jnp.add, each) for each in zip(*parts, strict=True)] or [*map(_zero, both)]


def _jvp_through(work: Callable[..., Any], inputs: Any, tangents: Any, **options: Any) -> Any:
    live = [at for at, each in enumerate(tangents) if _is_live(each) and at != 2]

    def of_live(*own: Any) -> Any:
        return work(*(dict(enumerate(inputs)) | dict(zip(live, own, strict=True))).values(), **options)

    return jax.jvp(of_live, *([each[at] for at in live] for each in (inputs, tangents)))


def _linear_in(along: Any) -> tuple[bool, ...]:
    return tuple(map(ad.is_undefined_primal, along))


def _cotangents(both: Any, wanted: Any) -> list[Any]:
    return [each.conj() if is_wanted else None for each, is_wanted in zip(both, wanted, strict=True)]


def _tangent_transposed(
    cotangents: Any, x: Any, weights: Any, states: Any, *along: Any, executable: Executable
) -> Any:
    gradient, wanted = ad.instantiate_zeros(cotangents[0]).conj(), _linear_in(along)
    return [None] * 3 + _cotangents(
        _backward.bind(x, weights, states, gradient, executable=executable, wanted=wanted), wanted
    )


def _backward_transposed(
    cotangents: Any, x: Any, weights: Any, states: Any, _: Any, *, executable: Executable, wanted: Any
) -> Any:
    if not any(map(_is_live, cotangents)):
        return [None] * 4
    along = map(jnp.conj, _direction(cotangents, x, weights))
    return [None] * 3 + [_tangent.bind(x, weights, states, *along, executable=executable)[0].conj()]


def _curvature_transposed(cotangents: Any, *inputs: Any, executable: Executable, wanted: Any) -> Any:
    if not any(map(_is_live, cotangents)):
        return [None] * 6
    along, wanted = map(jnp.conj, _direction(cotangents, *inputs[:2])), _linear_in(inputs[4:])
    return [None] * 4 + _cotangents(
        _curvature.bind(*inputs[:4], *along, executable=executable, wanted=wanted), wanted
    )


def _as_rows(array: Any, axis: int | None, count: int, rows: int) -> Any:
    """Joins the mapped axis to that of the rows, and repeats an array that lacks either."""
    array = array[None] if axis is None else jnp.moveaxis(array, axis, 0)
    width = array.shape[-1]
    return jnp.broadcast_to(array[:, None] if array.ndim == 2 else array, (count, rows, width)).reshape(
        count * rows, width
    )


def _mapped(primitive: Primitive, arrays: Any, axes: Any, *, executable: Executable, **options: Any) -> Any:
    """So many rows' states might not fit, so none are kept or used."""
    count = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    rows, wanted = arrays[0].shape[axes[0] == 0], options.get("wanted", (True, False))
    given = [*zip(arrays, axes, strict=True)]
    if primitive not in (_forward, _draw) and not executable.backward_needs_states:
        given[2] = jnp.zeros(0, arrays[2].dtype), None
    of_weights = [1, len(given) - 1] if primitive in (_tangent, _curvature) else [1]
    are_shared = not wanted[1] and all(axes[at] is None and arrays[at].ndim == 1 for at in of_weights)
    flat = [
        each[0] if are_shared and at in of_weights else _as_rows(*each, count, rows)
        for at, each in enumerate(given)
    ]
    made = primitive.bind(
        *flat, executable=executable, **options | ({"keeps": False} if "keeps" in options else {})
    )
    made = [
        each.reshape(count, rows, each.shape[1]) if own else each
        for each, own in zip(made, wanted, strict=False)
    ]
    if primitive is _forward:
        like = jax.ShapeDtypeStruct((rows, 0), flat[0].dtype)
        made[1] = jnp.zeros(*kernels.result_shapes(like, executable, options["keeps"])[1])
    elif wanted[1] and arrays[1].ndim - (axes[1] is not None) == 1:
        made[1] = made[1].sum(1)
    return made, [0 if own else None for own in wanted[: len(made)]]


for _primitive, _work, _abstract, _static, _jvp, _transposed in (
    (_forward, kernels.forward, _results, ["keeps"], _forward_jvp, None),
    (_backward, kernels.backward, _gradients, ["wanted"], _backward_jvp, _backward_transposed),
    (_draw, kernels.draw, _results, [], _draw_jvp, None),
    (_tangent, _run_tangent, _results, [], None, _tangent_transposed),
    (_curvature, _run_curvature, _gradients, ["wanted"], None, _curvature_transposed),
):
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(_abstract)
    _primitive.def_impl(jax.jit(_work, static_argnames=["executable", *_static]))
    mlir.register_lowering(_primitive, mlir.lower_fun(_work))
    if _primitive in (_forward, _backward):
        _on_gpu = functools.partial(_work, on_gpu=True)  # type: ignore[call-arg]
        mlir.register_lowering(_primitive, mlir.lower_fun(_on_gpu), "cuda")
    batching.primitive_batchers[_primitive] = functools.partial(_mapped, _primitive)
    ad.primitive_jvps[_primitive] = _jvp or functools.partial(_jvp_through, _work)
    if _transposed is not None:
        ad.primitive_transposes[_primitive] = _transposed
