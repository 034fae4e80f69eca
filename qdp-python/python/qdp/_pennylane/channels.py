"""PennyLane's channels as ours. Their parameters may be symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from qdp._circuit.builder import Builder
from qdp._circuit.channel_methods import finite_time
from qdp._errors import InvalidInputError

#: By PennyLane's names: ours, and what gives our strengths from its parameters.
_CHANNELS: dict[str, tuple[str, Callable[..., Sequence[Any]]]] = {
    "AmplitudeDamping": ("amplitude_damping", lambda gamma: [gamma]),
    "GeneralizedAmplitudeDamping": ("generalized_amplitude_damping", lambda gamma, p: [gamma, p]),
    "PhaseDamping": ("phase_damping", lambda gamma: [gamma]),
    "DepolarizingChannel": ("depolarizing", lambda p: [p * 4 / 3]),
    "ResetError": ("reset_error", lambda p0, p1: [p0, p1]),
    "ThermalRelaxationError": ("thermal_relaxation", lambda excited, t1, t2, time: [t1, t2, time, excited]),
}
_WORDS = {"BitFlip": "X", "PhaseFlip": "Z", "PauliError": None}


def has_strengths(operation: Any) -> bool:
    """Whether its parameters can be symbols. A subclass may do anything."""
    return type(operation).__module__.startswith("pennylane.") and (
        operation.name in _CHANNELS or operation.name in _WORDS
    )


def add_channel(
    circuit: Builder, operation: Any, values: Sequence[Any], controls: Sequence[Any] = ()
) -> None:
    """`values` take the place of its parameters, unless it is given by Kraus matrices."""
    name, wires = operation.name, [*operation.wires]
    if not has_strengths(operation):
        try:
            circuit._add_kraus(operation.kraus_matrices(), wires, controls)
        except TypeError as error:
            raise InvalidInputError(
                f"the channel {name} must have constant Kraus matrices ({error})"
            ) from error
    elif name in _WORDS:
        word = _WORDS[name] or "".join(operation.hyperparameters["operators"])
        circuit._add("pauli_channel", values, wires, controls, (word,))
    elif name == "ThermalRelaxationError":
        circuit._add(_CHANNELS[name][0], [*map(finite_time, _CHANNELS[name][1](*values))], wires, controls)
    else:
        circuit._add(_CHANNELS[name][0], _CHANNELS[name][1](*values), wires, controls)
