"""The core's passes as primitives of autograd, whose complex gradients are the conjugates of the core's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import extend
from autograd.builtins import tuple as traced_tuple
from autograd.tracer import getval

from qdp._run import arrays as passes
from qdp._run.derivatives import Point, Rules
from qdp._run.executable import Executable


def plain(x: Any, weights: Any) -> tuple[Any, Any]:
    """Sums of gradients may have widened one of them."""
    return np.asarray(getval(x)), None if weights is None else np.asarray(getval(weights), x.real.dtype)


@extend.primitive  # type: ignore[untyped-decorator]
def forward(x: Any, weights: Any, executable: Executable, backend: str) -> Any:
    return passes.forward(executable, *plain(x, weights), backend, False)


@extend.primitive  # type: ignore[untyped-decorator]
def _backward(
    x: Any, weights: Any, gradient: Any, executable: Executable, backend: str, wanted: Sequence[bool]
) -> Any:
    dtype = np.result_type(x.real.dtype, np.complex64) if executable.is_complex else x.real.dtype
    given = np.asarray(gradient if executable.is_complex else np.real(gradient), dtype)
    return passes.backward(executable, *plain(x, weights), given, backend, *wanted)


@functools.cache
def _rules(backend: str) -> Rules:
    return Rules(
        anp,
        lambda *arguments: forward(*arguments, backend),
        lambda gradient, x, weights, executable, *wanted: _backward(
            x, weights, gradient, executable, backend, wanted
        ),
        anp.concatenate,
        getval,
    )


def _direction(places: Sequence[int], tangents: Sequence[Any]) -> Point:
    own = dict(zip(places, tangents, strict=True))
    return Point(own.get(0), own.get(1))


def _forward_vjp(places: Sequence[int], _: Any, arguments: Any, __: Any) -> Any:
    x, weights, executable, backend = arguments

    def pull_back(cotangent: Any) -> Any:
        both = _backward(x, weights, anp.conj(cotangent), executable, backend, (0 in places, 1 in places))
        return [anp.conj(both[at]) for at in places]

    return pull_back


def _forward_jvp(places: Sequence[int], tangents: Any, _: Any, arguments: Any, __: Any) -> Any:
    x, weights, executable, backend = arguments
    return _rules(backend).tangent(executable, Point(x, weights), _direction(places, tangents))


def _backward_vjp(places: Sequence[int], _: Any, arguments: Any, __: Any) -> Any:
    x, weights, gradient, executable, backend, wanted = arguments
    rules, at = _rules(backend), Point(x, weights)

    def pull_back(cotangents: Any) -> Any:
        along = Point(*(anp.conj(cotangents[place]) if own else None for place, own in enumerate(wanted)))
        second = (
            [None, None]
            if places[0] == 2
            else rules.curvature(executable, gradient, at, along, 0 in places, 1 in places)
        )
        return [
            anp.conj(rules.tangent(executable, at, along) if place == 2 else second[place])
            for place in places
        ]

    return pull_back


def _backward_jvp(places: Sequence[int], tangents: Any, result: Any, arguments: Any, _: Any) -> Any:
    x, weights, gradient, executable, backend, wanted = arguments
    parts = [_backward(x, weights, tangents[-1], *arguments[3:])] if 2 in places else []
    if places[0] != 2:
        parts.append(
            _rules(backend).curvature(
                executable, gradient, Point(x, weights), _direction(places, tangents), *wanted
            )
        )
    return traced_tuple(
        [sum(part[at] for part in parts) if own else getval(result)[at] for at, own in enumerate(wanted)]
    )


extend.defvjp_argnums(forward, _forward_vjp)
extend.defjvp_argnums(forward, _forward_jvp)
extend.defvjp_argnums(_backward, _backward_vjp)
extend.defjvp_argnums(_backward, _backward_jvp)
