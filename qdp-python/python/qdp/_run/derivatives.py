"""Derivatives of any order, for every framework.

The derivative of an executable along a direction is again an executable, with a forward and a backward pass.
Those two give the derivatives of the first one's passes. A framework needs no other rule, since it can
differentiate all that is done here again in the same way.

Rows and results are 2-D. A complex gradient is ∂/∂Re + i ∂/∂Im.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from qdp._circuit.steps import Normalise
from qdp._run.executable import Executable


class Point(NamedTuple):
    """Rows and weights, or a direction or a gradient of them. One that is absent is zero."""

    x: Any
    weights: Any


def _first(array: Any, count: int) -> Any:
    """Along the last axis. PyTorch's batched gradients cannot take a slice that is the whole."""
    return array if array.shape[-1] == count else array[..., :count]


class Rules(NamedTuple):
    """A framework's own operations."""

    #: Its module of functions like NumPy's.
    xp: Any
    #: Takes rows, weights and an executable.
    forward: Callable[[Any, Any, Executable], Any]
    #: Takes the result's gradient, then the same, and then whether each of the two gradients is wanted.
    backward: Callable[[Any, Any, Any, Executable, bool, bool], Any]
    #: Takes arrays and an axis. PyTorch cannot batch the function that has NumPy's name.
    join: Callable[[Any, int], Any]
    #: The same values, with no derivative.
    detached: Callable[[Any], Any]

    def _joined(self, *parts: Any) -> Any:
        present = [each for each in parts if each is not None]
        return self.join(present, -1) if present[1:] else (*present, None)[0]

    def _filled(self, x: Any, width: int, value: complex = 0) -> Any:
        if x.shape[1] == width:
            return x
        filler = self.xp.zeros_like(_first(x, 1)) + (value if value.imag else value.real)
        return self._joined(x, self.xp.tile(filler, (1, width - x.shape[1])))

    def _dot(self, left: Any, right: Any) -> Any:
        return self.xp.sum(self.xp.real(self.xp.conj(left) * right), 1)[:, None]

    def _lifted(self, executable: Executable, at: Point, along: Point) -> tuple[Any, Any, Executable]:
        derivative = executable.derivative(along.x is not None, along.weights is not None)
        return self._joined(at.x, along.x), self._joined(at.weights, along.weights), derivative

    def _from_amplitudes(
        self, executable: Executable, at: Point, along: Point
    ) -> tuple[Executable, Point, Point, Any]:
        """The same derivative for rows that are the first state, in which it is linear, and any norms that
        the rows have been divided by."""
        (linear, read), xp, start = executable.on_amplitudes, self.xp, executable.program.start
        assert isinstance(start, Normalise)
        direction = xp.zeros_like(at.x) if along.x is None else along.x
        if read:
            rows = xp.zeros_like(_first(at.x, 1))
            own = (
                None
                if at.weights is None
                else xp.zeros_like(at.weights)
                if along.weights is None
                else along.weights
            )
            at, along = (
                Point(x, self._joined(None if weights is None else weights + rows, _first(x, read)))
                for x, weights in (at, (direction, own))
            )
        state, norm = self._filled(at.x, linear.width, start.pad or 0), None
        direction = self._filled(direction, linear.width)
        if start.tolerance is None:
            largest = self.detached(xp.amax(xp.abs(state), 1))[:, None]  # The squares must not overflow.
            norm = largest * xp.sqrt(self._dot(state / largest, state / largest))
            state = state / norm
            direction = (direction - state * self._dot(state, direction)) / norm
        return linear, Point(state, at.weights), Point(direction, along.weights), norm

    def tangent(self, executable: Executable, at: Point, along: Point) -> Any:
        """The derivative of the result."""
        if isinstance(executable.program.start, Normalise):
            executable, at, along, _ = self._from_amplitudes(executable, at, along)
        result = self.forward(*self._lifted(executable, at, along))
        return result[:, executable.values :] if executable.measurement is None else result

    def _pulled_back(
        self, executable: Executable, gradient: Any, at: Point, along: Point, *wanted: bool
    ) -> Any:
        if executable.measurement is None:
            gradient = self._joined(self.xp.zeros_like(gradient), gradient)
        return self.backward(gradient, *self._lifted(executable, at, along), *wanted)

    def curvature(
        self, executable: Executable, gradient: Any, at: Point, along: Point, by_x: bool, by_weights: bool
    ) -> Point:
        """The derivative of the backward pass. By symmetry, that is also the gradient of its product with
        `along`."""
        width, count, xp = executable.width, executable.weights, self.xp
        if not isinstance(executable.program.start, Normalise):
            of_x, of_weights = self._pulled_back(executable, gradient, at, along, by_x, by_weights)
            return Point(
                _first(of_x, width) if by_x else None, _first(of_weights, count) if by_weights else None
            )
        linear, state, direction, norm = self._from_amplitudes(executable, at, along)
        read = linear.weights - count
        both, of_weights = self._pulled_back(
            linear, gradient, state, direction, by_x, by_weights or (by_x and read > 0)
        )
        of_x = None
        if by_x:
            of_x, of_direction = both[:, : linear.width], both[:, linear.width :]
            if norm is not None:
                unit, moved = state.x, direction.x
                first, second = (each - unit * self._dot(unit, each) for each in (of_x, of_direction))
                stretch = 0 if along.x is None else self._dot(_first(unit, width), along.x) / norm
                of_x = first - unit * self._dot(of_direction, moved) - moved * self._dot(unit, of_direction)
                of_x = (of_x - stretch * second) / norm
            of_x = _first(of_x, width) if "complex" in str(at.x.dtype) else xp.real(_first(of_x, width))
            of_x = of_x + self._filled(of_weights[:, count : count + read], width) if read else of_x
        if not by_weights:
            return Point(of_x, None)
        of_weights = _first(of_weights, count)
        return Point(of_x, xp.sum(of_weights, 0) if of_weights.ndim > at.weights.ndim else of_weights)
