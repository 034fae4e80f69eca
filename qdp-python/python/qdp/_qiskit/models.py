"""The classifier and the regressor. They are their namesakes, with our network in the place of Qiskit's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from qiskit_machine_learning import algorithms

from qdp._qiskit.networks import EstimatorQNN, SamplerQNN
from qdp._qiskit.options import Options


class _Model(Options):
    _neural_network: Any

    def _use(self, kind: Callable[..., Any], **arguments: Any) -> None:
        """Makes the network that the namesake has made, as one of ours."""
        theirs = self._neural_network
        self._neural_network = kind(
            input_params=theirs.input_params,
            weight_params=theirs.weight_params,
            precision=self._precision,
            backend=self._backend,
            **arguments,
        )


class VQC(_Model, algorithms.VQC):  # type: ignore[misc]
    """Its namesake on our `SamplerQNN`. Probabilities are exact, unless the sampler has shots."""

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: Any = None,
        ansatz: Any = None,
        loss: Any = "cross_entropy",
        optimizer: Any = None,
        warm_start: bool = False,
        initial_point: Any = None,
        callback: Callable[[Any, float], None] | None = None,
        *,
        sampler: Any = None,
        interpret: Callable[[int], Any] | None = None,
        output_shape: int | None = None,
        pass_manager: Any = None,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        self._choose(precision, backend)
        shared = {"sampler": sampler, "pass_manager": pass_manager}
        super().__init__(
            num_qubits,
            feature_map,
            ansatz,
            loss,
            optimizer,
            warm_start,
            initial_point,
            callback,
            interpret=interpret,
            output_shape=output_shape,
            **shared,
        )
        self._use(
            SamplerQNN,
            circuit=self.circuit,
            interpret=self.interpret,
            output_shape=self.output_shape,
            **shared,
        )

    @staticmethod
    def _remainder(classes: int, outcome: int) -> int:
        return outcome % classes

    def _get_interpret(self, num_classes: int) -> Callable[[int], int]:
        """The namesake's is a local function, which is saved as the bytecode of one version of Python."""
        return functools.partial(self._remainder, num_classes)


class VQR(_Model, algorithms.VQR):  # type: ignore[misc]
    """Its namesake on our `EstimatorQNN`. Values are exact, unless the estimator has a
    `default_precision`."""

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: Any = None,
        ansatz: Any = None,
        observable: Any = None,
        loss: Any = "squared_error",
        optimizer: Any = None,
        warm_start: bool = False,
        initial_point: Any = None,
        callback: Callable[[Any, float], None] | None = None,
        *,
        estimator: Any = None,
        pass_manager: Any = None,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        self._choose(precision, backend)
        shared = {"estimator": estimator, "pass_manager": pass_manager}
        super().__init__(
            num_qubits,
            feature_map,
            ansatz,
            observable,
            loss,
            optimizer,
            warm_start,
            initial_point,
            callback,
            **shared,
        )
        theirs = self._neural_network
        self._use(EstimatorQNN, circuit=theirs.circuit, observables=theirs.observables, **shared)
