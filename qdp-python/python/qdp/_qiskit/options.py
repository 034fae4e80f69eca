"""What the drop-ins have beyond their namesakes, and which of Qiskit's objects they stand in for."""

import sys
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning import gradients
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from qdp._arguments import PRECISIONS, check_version, choice
from qdp._run.arrays import checked_backend

_PICKLE_VERSION = 2


# A subclass may do anything, so the types must be just these. Qiskit has no public way to see what a gradient
# or a fidelity holds, and one that hides it otherwise is left to the namesake.
def is_reference(primitive: object) -> bool:
    return type(primitive) in (StatevectorEstimator, StatevectorSampler, QMLEstimator, QMLSampler)


class Simulator(NamedTuple):
    """What one of Qiskit's primitives that we stand in for does."""

    #: An Aer noise model, if it has one.
    model: Any
    #: Equal while the model holds the same errors, which it keeps alive.
    key: Any


def _contents(value: Any) -> Any:
    if isinstance(value, dict):
        return [(key, _contents(own)) for key, own in value.items()]
    return [*map(_contents, value)] if isinstance(value, list) else (id(value), value)


def simulator_of(primitive: Any, circuit: Any) -> Simulator | None:
    """None if the namesake must run this circuit on it."""
    if is_reference(primitive):
        return Simulator(None, None)
    aer = sys.modules.get("qiskit_aer.primitives")
    if (
        aer is None
        or type(primitive) not in (aer.EstimatorV2, aer.SamplerV2)
        or not hasattr(primitive, "_backend")
    ):
        return None
    options = {**primitive._backend.options, **primitive.options.run_options}
    is_truncated = options.get("method") in ("matrix_product_state", "extended_stabilizer")
    if is_truncated or not _runs_as_it_is(circuit):
        return None
    model = options.get("noise_model")
    return Simulator(model, model and _contents(vars(model)))


def _runs_as_it_is(circuit: Any) -> bool:
    """Whether Aer would take each step as one. The noise of a delay is not in a model's public form."""
    return all(
        all(map(_runs_as_it_is, step.operation.blocks))
        if step.name == "if_else"
        else step.is_standard_gate()
        or step.name in ("barrier", "measure", "reset", "unitary", "kraus", "quantum_channel")
        for step in circuit.data
    )


def shots_of(sampler: Any) -> int | None:
    """Of one that we stand in for. `QMLSampler` is exact without them."""
    shots: int | None = (sampler.options if type(sampler) is QMLSampler else sampler).default_shots
    return shots


def precision_of(estimator: Any) -> float:
    return float((estimator if is_reference(estimator) else estimator.options).default_precision)


def generator_of(primitive: Any) -> np.random.Generator:
    """As in Qiskit, a primitive whose seed is a number makes the same draws in each call."""
    seed = getattr(primitive, "seed", None)
    if seed is None and not is_reference(primitive):
        seed = {**primitive._backend.options, **primitive.options.run_options}.get("seed_simulator")
    return np.random.default_rng(seed)


def seed_of(primitive: Any) -> int:
    return int(generator_of(primitive).integers(1 << 63))


def gradient_primitive(gradient: Any) -> Any:
    """The primitive whose exact derivative it gives, if it is such a gradient. The further gates of a linear
    combination would have noise of their own."""
    kind = type(gradient)
    if kind in (gradients.ParamShiftSamplerGradient, gradients.LinCombSamplerGradient):
        primitive = getattr(gradient, "_sampler", None)
    elif kind in (gradients.ParamShiftEstimatorGradient, gradients.LinCombEstimatorGradient):
        primitive = getattr(gradient, "_estimator", None) if gradient.derivative_type.name == "REAL" else None
    else:
        return None
    return primitive if kind.__name__.startswith("ParamShift") or is_reference(primitive) else None


def sampler_of(fidelity: Any) -> Any:
    is_known = type(fidelity) is ComputeUncompute and hasattr(fidelity, "_local")
    return getattr(fidelity, "_sampler", None) if is_known else None


def is_exact_fidelity(fidelity: Any) -> bool:
    is_plain = is_reference(sampler_of(fidelity)) and not fidelity._local
    return is_plain and getattr(fidelity, "_pass_manager", True) is None


class Options:
    def _choose(self, precision: str, backend: str) -> None:
        self._precision, self._backend = choice("precision", precision, PRECISIONS), checked_backend(backend)

    def _upgrade(self) -> None:
        """Gives an object from a pickle of version 1 what it lacks."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None, "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        vars(self).update({name: value for name, value in state.items() if name != "version"})
        if state["version"] == 1:
            self._upgrade()
