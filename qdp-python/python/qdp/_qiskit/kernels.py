"""The fidelity kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
from qiskit_machine_learning.kernels import BaseKernel, TrainableKernel
from qiskit_machine_learning.utils import algorithm_globals

from qdp._arguments import integer_in_range
from qdp._gram.call import fidelity_kernel
from qdp._gram.device import default_engine
from qdp._numpy_passes import Array, gpu_for
from qdp._qiskit.options import Options


class FidelityKernel(Options, BaseKernel):  # type: ignore[misc]
    """In the place of `FidelityQuantumKernel` or `FidelityStatevectorKernel`.

    Values are exact, unless `shots` makes them binomial estimates. Those are drawn by
    `algorithm_globals.random`, and `enforce_psd` then projects a symmetric matrix. The namesakes' other
    arguments are not used.
    """

    def __init__(
        self,
        feature_map: Any = None,
        *,
        shots: int | None = None,
        enforce_psd: bool = True,
        fidelity: Any = None,
        evaluate_duplicates: str = "off_diagonal",
        max_circuits_per_job: int | None = None,
        statevector_type: Any = None,
        cache_size: int | None = None,
        auto_clear_cache: bool = True,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        super().__init__(feature_map=feature_map, enforce_psd=enforce_psd)
        self._shots = None if shots is None else integer_in_range("shots", shots, 1)
        self._choose(precision, backend, ("fidelity", fidelity))

    def _rows(self, features: Array) -> Array:
        """A value for each parameter of the feature map."""
        return features

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> Array:
        x, y = self._validate_input(x_vec, y_vec)
        shape = len(x), len(x if y is None else y)
        if 0 in shape:
            return np.ones(shape, self._precision)
        is_symmetric = y is None or np.array_equal(x, y)
        gpu = gpu_for(self._backend, sum(shape) << self.feature_map.num_qubits)
        matrix: Array = fidelity_kernel(
            self._rows(x),
            None if is_symmetric else self._rows(y),
            self.feature_map,
            engine=default_engine(self._precision, backend="cpu" if gpu is None else "cuda"),
            shots=self._shots,
            seed=self._shots and int(algorithm_globals.random.integers(2**63)),
        )
        if self._shots is None or not (is_symmetric and self.enforce_psd):
            return matrix
        values, vectors = np.linalg.eigh(matrix)
        root = vectors * np.sqrt(values.clip(0))
        return np.asarray(root @ root.T)

    def clear_cache(self) -> None:
        """No state is kept between calls."""


class TrainableFidelityKernel(TrainableKernel, FidelityKernel):  # type: ignore[misc]
    """In the place of `TrainableFidelityQuantumKernel`. The other arguments are those of `FidelityKernel`."""

    def __init__(
        self,
        feature_map: Any = None,
        training_parameters: Any = None,
        *,
        shots: int | None = None,
        enforce_psd: bool = True,
        fidelity: Any = None,
        evaluate_duplicates: str = "off_diagonal",
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        TrainableKernel.__init__(
            self,
            training_parameters=training_parameters,
            feature_map=feature_map,
            shots=shots,
            enforce_psd=enforce_psd,
        )
        self._choose(precision, backend, ("fidelity", fidelity))
        self._num_features = len({*feature_map.parameters} - {*self.training_parameters})

    def _rows(self, features: Array) -> Array:
        self._check_trainable_parameters()
        trained = dict(zip(self.training_parameters, self.parameter_values, strict=True))
        parameters = [*self.feature_map.parameters]
        rows = np.tile([float(trained.get(each, 0)) for each in parameters], (len(features), 1))
        rows[:, [each not in trained for each in parameters]] = features
        return rows
