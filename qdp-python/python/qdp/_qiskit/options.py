"""What the drop-ins have beyond their namesakes, and which of Qiskit's objects they stand in for."""

from typing import Any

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


def is_exact_gradient(gradient: Any) -> bool:
    if type(gradient) in (gradients.ParamShiftSamplerGradient, gradients.LinCombSamplerGradient):
        return is_reference(getattr(gradient, "_sampler", None))
    return (
        type(gradient) in (gradients.ParamShiftEstimatorGradient, gradients.LinCombEstimatorGradient)
        and gradient.derivative_type.name == "REAL"
        and is_reference(getattr(gradient, "_estimator", None))
    )


def is_exact_fidelity(fidelity: Any) -> bool:
    return (
        type(fidelity) is ComputeUncompute
        and is_reference(getattr(fidelity, "_sampler", None))
        and not getattr(fidelity, "_local", True)
        and getattr(fidelity, "_pass_manager", True) is None
    )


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
