"""The neural networks. They extend their namesakes, which check the arguments, and replace the two passes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from qiskit_machine_learning import neural_networks

from qdp import _numpy_passes as passes
from qdp._arguments import optional_module
from qdp._cached import cached_property
from qdp._circuit.circuit import Circuit
from qdp._errors import InvalidInputError
from qdp._numpy_passes import Array
from qdp._program.job import Job, job_for
from qdp._program.readings import Readout
from qdp._qiskit.options import Options
from qdp.readouts import Expectations, Probabilities

#: A Jacobian has a backward pass for each row and output. So many values go into one call.
_CALL_VALUES = 1 << 22


class _Network(Options):
    input_gradients: bool
    num_inputs: int
    num_weights: int
    output_shape: tuple[int, ...]

    def _convert(self, circuit: Any, inputs: Any, weights: Any, readout: Readout) -> None:
        self._converted, self._readout = (
            Circuit.from_qiskit(circuit, features=inputs, weights=weights),
            readout,
        )

    @cached_property
    def _outputs(self) -> Array:
        """The flat output that each value of the read-out is added to, or −1."""
        raise NotImplementedError

    def _finished(self, values: Array) -> Any:
        return values

    def _prepared(self, input_data: Array | None, weights: Array | None) -> tuple[Job, Array, Array | None]:
        x = np.empty((1, 0)) if input_data is None else input_data
        job = job_for(self._converted._program, self._readout, x.shape[1], None)
        if weights is None and self.num_weights:
            raise InvalidInputError(f"the network has {self.num_weights} weights, but none were given")
        return (
            job,
            x.astype(self._precision),
            None if weights is None or not weights.size else weights.astype(self._precision),
        )

    def _forward(self, input_data: Array | None, weights: Array | None) -> Any:
        job, x, weights = self._prepared(input_data, weights)
        values = passes.forward(job, x, weights, self._backend) if len(x) else np.empty((0, job.values))
        outputs, count = self._outputs + 1, math.prod(self.output_shape)
        sums = np.bincount(
            (outputs + np.arange(len(x))[:, None] * (count + 1)).ravel(), values.ravel(), len(x) * (count + 1)
        )
        result = sums.reshape(len(x), count + 1)[:, 1:].astype(self._precision)
        return self._finished(result.reshape(len(x), *self.output_shape))

    def _backward(self, input_data: Array | None, weights: Array | None) -> tuple[Any, Any]:
        job, x, weights = self._prepared(input_data, weights)
        wanted = self.input_gradients and self.num_inputs > 0, weights is not None
        outputs, count = self._outputs, math.prod(self.output_shape)
        sizes, total = (self.num_inputs, self.num_weights), len(x) * count
        jacobians = [
            np.empty((total, size), x.dtype) if own else None for size, own in zip(sizes, wanted, strict=True)
        ]
        step = max(_CALL_VALUES // (job.values + sum(sizes)), 1)
        for start in range(0, total * any(wanted), step):
            rows, chosen = np.divmod(np.arange(start, min(start + step, total)), count)
            each_own = None if weights is None else np.tile(weights, (len(rows), 1))
            gradient = (outputs == chosen[:, None]).astype(x.dtype)
            for jacobian, part in zip(
                jacobians,
                passes.backward(job, x[rows], each_own, gradient, self._backend, *wanted),
                strict=True,
            ):
                if jacobian is not None:
                    jacobian[start : start + step] = part
        first, second = (
            None if each is None else self._finished(each.reshape(len(x), *self.output_shape, each.shape[1]))
            for each in jacobians
        )
        return first, second


class EstimatorQNN(_Network, neural_networks.EstimatorQNN):  # type: ignore[misc]
    """Its namesake, with exact values. `estimator`, `gradient` and `default_precision` are not used.

    `pass_manager` is run only where there are `observables`, since those are then for the circuit that it
    makes.
    """

    def __init__(
        self,
        *,
        circuit: Any,
        estimator: Any = None,
        observables: Any = None,
        input_params: Any = None,
        weight_params: Any = None,
        gradient: Any = None,
        input_gradients: bool = False,
        default_precision: float = 0.015625,
        pass_manager: Any = None,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        self._choose(precision, backend, ("estimator", estimator))
        super().__init__(
            circuit=circuit,
            observables=observables,
            input_params=input_params,
            weight_params=weight_params,
            input_gradients=input_gradients,
            default_precision=default_precision,
            pass_manager=None if observables is None else pass_manager,
        )
        operators = [*map(optional_module("qiskit.quantum_info", "qiskit").SparsePauliOp, self.observables)]
        if wrong := [each for each in operators if each.num_qubits != self.circuit.num_qubits]:
            raise InvalidInputError(
                f"an observable has {wrong[0].num_qubits} qubits, but the circuit has "
                f"{self.circuit.num_qubits}"
            )
        self._convert(self.circuit, self.input_params, self.weight_params, Expectations(operators))

    @cached_property
    def _outputs(self) -> Array:
        return np.arange(self.output_shape[0])


def _interpreted(
    interpret: Callable[[int], Any], shape: tuple[int, ...], bits: tuple[tuple[int, ...], ...], limit: int
) -> Array:
    """`bits` has the bits of an outcome that each measured qubit sets."""
    indices, places = np.arange(1 << len(bits)), np.arange(math.prod(shape)).reshape(shape)
    outcomes = sum((indices >> at & 1) * sum(1 << bit for bit in own) for at, own in enumerate(bits))
    keys = [interpret(outcome) if outcome < limit else None for outcome in np.asarray(outcomes).tolist()]
    return np.array([-1 if key is None else places[tuple(map(int, np.ravel(key)))] for key in keys])


class SamplerQNN(_Network, neural_networks.SamplerQNN):  # type: ignore[misc]
    """Its namesake, with exact probabilities. `sampler`, `gradient` and `pass_manager` are not used."""

    def __init__(
        self,
        *,
        circuit: Any,
        sampler: Any = None,
        input_params: Any = None,
        weight_params: Any = None,
        sparse: bool = False,
        interpret: Callable[[int], Any] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
        gradient: Any = None,
        input_gradients: bool = False,
        pass_manager: Any = None,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        self._choose(precision, backend, ("sampler", sampler))
        super().__init__(
            circuit=circuit,
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            input_gradients=input_gradients,
        )
        measured = {
            circuit.find_bit(step.clbits[0]).index: circuit.find_bit(step.qubits[0]).index
            for step in circuit.data
            if step.operation.name == "measure"
        }
        if not circuit.clbits or measured == {qubit: qubit for qubit in range(circuit.num_qubits)}:
            order = (
                range(circuit.num_qubits) if circuit.layout is None else circuit.layout.final_index_layout()
            )
            measured = dict(enumerate(order))
        if not measured:
            raise InvalidInputError("the circuit has classical bits, but measures nothing")
        qubits = sorted({*measured.values()})
        self._bits = tuple(tuple(bit for bit in measured if measured[bit] == qubit) for qubit in qubits)
        self._convert(circuit, self.input_params, self.weight_params, Probabilities(qubits))

    def set_interpret(self, interpret: Callable[[int], Any] | None = None, output_shape: Any = None) -> None:
        self.__dict__.pop("_outputs", None)
        super().set_interpret(
            int if interpret is None else interpret,
            1 << self.num_virtual_qubits if interpret is None else output_shape,
        )

    @cached_property
    def _outputs(self) -> Array:
        return _interpreted(
            self.interpret, tuple(self.output_shape), self._bits, 1 << self.num_virtual_qubits
        )

    def _finished(self, values: Array) -> Any:
        return optional_module("sparse", "qiskit").COO.from_numpy(values) if self.sparse else values
