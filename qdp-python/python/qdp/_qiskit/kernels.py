"""The fidelity kernels. They extend their namesakes, which check the arguments and run any other fidelity."""

from __future__ import annotations

from typing import Any

import numpy as np
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector
from qiskit_machine_learning import kernels
from qiskit_machine_learning.utils import algorithm_globals

from qdp import _methods
from qdp._arguments import integer_in_range
from qdp._circuit.circuit import Circuit
from qdp._circuit.shots import with_shots
from qdp._errors import InvalidInputError
from qdp._gram.call import fidelity_kernel
from qdp._gram.device import default_engine
from qdp._qiskit.options import (
    Options,
    generator_of,
    is_exact_fidelity,
    is_reference,
    sampler_of,
    seed_of,
    shots_of,
    simulator_of,
)
from qdp._qiskit.pubs import compact, measured_bits
from qdp._run.arrays import Array, forward, gpu_for
from qdp._run.executable import executable_for
from qdp.readouts import Probabilities

#: So many probabilities are made at a time.
_CALL_VALUES = 1 << 22


class FidelityKernel(Options, kernels.FidelityQuantumKernel):  # type: ignore[misc]
    """In the place of `FidelityQuantumKernel` or `FidelityStatevectorKernel`.

    Values are exact, unless `shots` makes them binomial estimates. Those are drawn by
    `algorithm_globals.random`, and `enforce_psd` then projects a symmetric matrix. A `ComputeUncompute` has
    the shots of its sampler, and any noise of Aer's. With any other `fidelity` or `statevector_type` that
    could give other values, the namesake does the work.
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
        super().__init__(
            feature_map=feature_map,
            fidelity=fidelity,
            enforce_psd=enforce_psd,
            evaluate_duplicates=evaluate_duplicates,
            max_circuits_per_job=max_circuits_per_job,
        )
        self._statevector_type = None if statevector_type is Statevector else statevector_type
        self._choose(precision, backend, shots)

    def _choose(self, precision: str, backend: str, shots: int | None = None) -> None:
        super()._choose(precision, backend)
        self._shots = None if shots is None else integer_in_range("shots", shots, 1)

    def _upgrade(self) -> None:
        usual = vars(kernels.FidelityQuantumKernel(feature_map=self.feature_map))
        self.__dict__.update({**usual, "_statevector_type": None, **vars(self)})

    def _circuit(self) -> Circuit:
        return _methods.from_qiskit(self.feature_map)

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> Array:
        if not is_exact_fidelity(self.fidelity):
            if self._shots is not None or self._statevector_type is not None:
                raise InvalidInputError(
                    "this fidelity makes the values itself, so leave shots and statevector_type out"
                )
            return np.asarray(super().evaluate(x_vec, y_vec))
        if self._statevector_type is not None:
            options = {"statevector_type": self._statevector_type, "shots": self._shots}
            namesake = kernels.FidelityStatevectorKernel(
                feature_map=self.feature_map, enforce_psd=self.enforce_psd, **options
            )
            return np.asarray(namesake.evaluate(x_vec, y_vec))
        x, y = self._validate_input(x_vec, y_vec)
        shape = len(x), len(x if y is None else y)
        if 0 in shape:
            return np.ones(shape, self._precision)
        is_symmetric, circuit = y is None or np.array_equal(x, y), self._circuit()
        sampler = sampler_of(self.fidelity)
        shots = self._shots or shots_of(sampler)
        gpu = gpu_for(self._backend, sum(shape) << circuit.num_qubits)
        matrix: Array = fidelity_kernel(
            x,
            None if is_symmetric else y,
            circuit,
            engine=default_engine(self._precision, backend="cpu" if gpu is None else "cuda"),
            shots=shots,
            seed=int(algorithm_globals.random.integers(2**63)) if self._shots else shots and seed_of(sampler),
        )
        if shots is None or not (is_symmetric and self.enforce_psd):
            return matrix
        values, vectors = np.linalg.eigh(matrix)
        root = vectors * np.sqrt(values.clip(0))
        return np.asarray(root @ root.T)

    def _get_kernel_entries(self, left_parameters: Array, right_parameters: Array) -> Any:
        """The namesake asks for these pairs' fidelities. On Aer's sampler we run the circuit that its
        fidelity would."""
        fidelity, sampler, count = self.fidelity, sampler_of(self.fidelity), self.feature_map.num_parameters
        if sampler is None or is_reference(sampler) or not len(left_parameters):
            return super()._get_kernel_entries(left_parameters, right_parameters)
        vectors = [ParameterVector(name, count) for name in "xy"]
        source = fidelity.create_fidelity_circuit(*map(self.feature_map.assign_parameters, vectors))
        if (simulator := simulator_of(sampler, source)) is None:
            return super()._get_kernel_entries(left_parameters, right_parameters)
        bits, qubits = zip(*measured_bits(source).values(), strict=True)
        program, places = compact(source, [*vectors[0], *vectors[1]], [], simulator.model, qubits, bits)
        readout, random = (
            with_shots(Probabilities([places[bit] for bit in bits]), shots_of(sampler)),
            generator_of(sampler),
        )
        executable = executable_for(program, readout, 2 * count, None)
        zeros = np.array([len(bits) - outcome.bit_count() for outcome in range(executable.values)]) / len(
            bits
        )
        shares = zeros if fidelity._local else zeros == 1
        rows, step = (
            np.hstack([left_parameters, right_parameters]).astype(self._precision),
            max(_CALL_VALUES // executable.values, 1),
        )
        parts = (
            forward(executable, rows[at : at + step], None, self._backend, True, int(random.integers(2**63)))
            @ shares
            for at in range(0, len(rows), step)
        )
        return np.concatenate([*parts]).clip(0, 1)

    def clear_cache(self) -> None:
        """No state is kept between calls."""


class TrainableFidelityKernel(kernels.TrainableFidelityQuantumKernel, FidelityKernel):  # type: ignore[misc]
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
        kernels.TrainableFidelityQuantumKernel.__init__(
            self,
            feature_map=feature_map,
            fidelity=fidelity,
            training_parameters=training_parameters,
            enforce_psd=enforce_psd,
            evaluate_duplicates=evaluate_duplicates,
        )
        self._choose(precision, backend, shots)

    def _upgrade(self) -> None:
        super()._upgrade()
        parameters = self.feature_map.parameters
        self._feature_parameters = [each for each in parameters if each not in self.training_parameters]
        self._parameter_dict: dict[Any, Any] = {**dict.fromkeys(parameters), **self._parameter_dict}

    def _circuit(self) -> Circuit:
        self._check_trainable_parameters()
        circuit = _methods.from_qiskit(self.feature_map, tuple(self.training_parameters))
        return circuit.bind(self.parameter_values.astype(float))
