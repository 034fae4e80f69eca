"""The derivatives that a device gives when it is asked directly, and not by way of a QNode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml


def _unless_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def jacobian(tape: Any, execute: Callable[[Any], Any]) -> Any:
    """Of each measurement by each trainable parameter, nested as PennyLane's are."""
    values = [qml.numpy.array(value, requires_grad=True) for value in qml.math.unwrap(tape.get_parameters())]

    def of_measurement(measurement: Any) -> Any:
        def parts(*values: Any) -> Any:
            bound = tape.bind_new_parameters(values, tape.trainable_params)
            result = execute(bound)
            result = result[measurement] if len(tape.measurements) > 1 else result
            is_complex = "complex" in str(result.dtype)
            return qml.math.stack([qml.math.real(result), *[qml.math.imag(result)][:is_complex]])

        slopes = qml.jacobian(parts, argnums=[*range(len(values))])(*values) if values else ()
        return _unless_single([np.array(own[0] + 1j * own[1] if len(own) > 1 else own[0]) for own in slopes])

    return _unless_single([*map(of_measurement, range(len(tape.measurements)))])


def jvp(tape: Any, tangents: Any, slopes: Any) -> Any:
    several = len(tape.measurements) > 1
    return (qml.gradients.compute_jvp_multi if several else qml.gradients.compute_jvp_single)(
        tangents, slopes
    )


def vjp(tape: Any, cotangents: Any, slopes: Any) -> tuple[Any, ...]:
    if len(tape.measurements) > 1:
        return tuple(qml.gradients.compute_vjp_multi(tuple(map(np.asarray, cotangents)), slopes))
    return tuple(qml.gradients.compute_vjp_single(np.asarray(cotangents), slopes))
