"""The neural networks. They extend their namesakes, which check the arguments and run any other primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives.containers.observables_array import ObservablesArray
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_machine_learning import neural_networks

from qdp._arguments import optional_module
from qdp._circuit.measurements import Readout
from qdp._circuit.observables import check_width
from qdp._circuit.shots import WithShots
from qdp._errors import InvalidInputError
from qdp._qiskit.options import (
    Options,
    Simulator,
    generator_of,
    gradient_primitive,
    precision_of,
    seed_of,
    shots_of,
    simulator_of,
)
from qdp._qiskit.pubs import compact, measured_bits
from qdp._run import arrays as passes
from qdp._run.arrays import Array
from qdp._run.executable import Executable, executable_for
from qdp.readouts import Expectations, Probabilities

#: A Jacobian has a backward pass for each row and output. So many values go into one call.
_CALL_VALUES = 1 << 22
#: A probability that rounding may leave of zero: the square of the bound on a state's error.
_ROUNDING = {"float32": 1e-10, "float64": 1e-22}


class _Compiled(NamedTuple):
    #: The namesake's circuit, and what else it was made from.
    source: Any
    key: Any
    executable: Executable
    #: The outcome that each value of a sampler's read-out stands for.
    outcomes: list[int]


class _Network(Options):
    input_gradients: bool
    num_inputs: int
    num_weights: int
    output_shape: tuple[int, ...]
    gradient: Any
    #: The namesake's own copy, whose parameters are the inputs and then the weights.
    _circuit: Any
    _compiled: _Compiled | None = None

    def _upgrade(self) -> None:
        for name in ("_converted", "_readout", "_bits", "_outputs"):
            vars(self).pop(name, None)

    def _executable(
        self,
        model: Any,
        read: Iterable[int],
        results: Collection[Any],
        readout: Callable[[dict[Any, int]], Readout],
    ) -> Executable:
        """`readout` is given the places that `compact` gives."""
        parameters, count = [*self._circuit.parameters], self.num_inputs
        program, places = compact(self._circuit, parameters[:count], parameters[count:], model, read, results)
        return executable_for(program, readout(places), count, None)

    def _current(self, simulator: Simulator) -> _Compiled:
        raise NotImplementedError

    def _compiled_for(self, primitive: Any) -> _Compiled | None:
        """None if the namesake must do the work."""
        simulator = simulator_of(primitive, self._circuit)
        return simulator and self._current(simulator)

    def _primitive(self) -> Any:
        raise NotImplementedError

    def _outputs(self, compiled: _Compiled, values: Callable[[], Array]) -> Array:
        """The flat output that each value of the read-out is added to, or −1."""
        return np.arange(compiled.executable.values)

    def _finished(self, values: Array) -> Any:
        return values

    def _prepared(self, input_data: Array | None, weights: Array | None) -> tuple[Array, Array | None]:
        if input_data is None and self.num_inputs:
            raise InvalidInputError(f"the network has {self.num_inputs} inputs, but none were given")
        if weights is None and self.num_weights:
            raise InvalidInputError(f"the network has {self.num_weights} weights, but none were given")
        x = np.empty((1, 0)) if input_data is None else input_data
        return x.astype(self._precision), None if weights is None or not weights.size else weights.astype(
            self._precision
        )

    def _estimates(self, executable: Executable, x: Array, weights: Array | None) -> Array:
        """The values as the primitive would estimate them."""
        raise NotImplementedError

    def _values(
        self, executable: Executable, x: Array, weights: Array | None, seed: int | None = None
    ) -> Array:
        return (
            passes.forward(executable, x, weights, self._backend, True, seed)
            if len(x)
            else np.empty((0, executable.values))
        )

    def _forward(self, input_data: Array | None, weights: Array | None) -> Any:
        if (compiled := self._compiled_for(self._primitive())) is None:
            return super()._forward(input_data, weights)  # type: ignore[misc]
        x, weights = self._prepared(input_data, weights)
        values = self._estimates(compiled.executable, x, weights)
        outputs, count = self._outputs(compiled, lambda: values) + 1, math.prod(self.output_shape)
        sums = np.bincount(
            (outputs + np.arange(len(x))[:, None] * (count + 1)).ravel(), values.ravel(), len(x) * (count + 1)
        )
        result = sums.reshape(len(x), count + 1)[:, 1:].astype(self._precision)
        return self._finished(result.reshape(len(x), *self.output_shape))

    def _backward(self, input_data: Array | None, weights: Array | None) -> Any:
        if (compiled := self._compiled_for(gradient_primitive(self.gradient))) is None:
            return super()._backward(input_data, weights)  # type: ignore[misc]
        x, shared = self._prepared(input_data, weights)
        executable, wanted = (
            compiled.executable,
            (self.input_gradients and self.num_inputs > 0, shared is not None),
        )
        outputs = self._outputs(compiled, lambda: self._values(executable, x, shared))
        count, sizes = math.prod(self.output_shape), (self.num_inputs, self.num_weights)
        total = len(x) * count
        jacobians = [
            np.empty((total, size), x.dtype) if own else None for size, own in zip(sizes, wanted, strict=True)
        ]
        step = max(_CALL_VALUES // (executable.values + sum(sizes)), 1)
        for start in range(0, total * any(wanted), step):
            rows, chosen = np.divmod(np.arange(start, min(start + step, total)), count)
            each_own = None if shared is None else np.tile(shared, (len(rows), 1))
            gradient = (outputs == chosen[:, None]).astype(x.dtype)
            for jacobian, part in zip(
                jacobians,
                passes.backward(executable, x[rows], each_own, gradient, self._backend, *wanted),
                strict=True,
            ):
                if jacobian is not None:
                    jacobian[start : start + step] = part
        if any(each is not None and np.isnan(each).any() for each in jacobians):
            self._values(executable, x, shared)  # It names a bad row.
        return tuple(
            None if each is None else self._finished(each.reshape(len(x), *self.output_shape, each.shape[1]))
            for each in jacobians
        )


def _pauli_sum(observable: Any) -> Any:
    if isinstance(observable, SparsePauliOp | Pauli):
        return SparsePauliOp(observable, copy=False)
    return SparsePauliOp.from_sparse_observable(ObservablesArray.coerce_observable(observable))


class EstimatorQNN(_Network, neural_networks.EstimatorQNN):  # type: ignore[misc]
    """Its namesake, which works out itself what Qiskit's reference estimators and Aer's would give.

    Values are exact, unless a `default_precision` is stated here or on the estimator. They then have normal
    noise of that size. Gradients are always exact.

    Any other `estimator` or `gradient` is used as the namesake uses it, at the namesake's speed.
    """

    #: Whether `default_precision` was given. The namesake's own is for its own estimator.
    _has_precision = False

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
        default_precision: float | None = None,
        pass_manager: Any = None,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        self._choose(precision, backend)
        super().__init__(
            circuit=circuit,
            estimator=estimator,
            observables=observables,
            input_params=input_params,
            weight_params=weight_params,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
            **({} if default_precision is None else {"default_precision": default_precision}),
        )
        self._has_precision = default_precision is not None
        self._compiled_for(self.estimator)

    def _primitive(self) -> Any:
        return self.estimator

    def _estimates(self, executable: Executable, x: Array, weights: Array | None) -> Array:
        values = self._values(executable, x, weights)
        spread = self.default_precision if self._has_precision else precision_of(self.estimator)
        return generator_of(self.estimator).normal(values, spread) if spread else values

    def _current(self, simulator: Simulator) -> _Compiled:
        """The user may have changed an observable in place."""
        sums = [*map(_pauli_sum, self.observables)]
        key = [tuple(part.tobytes() for part in (each.paulis.x, each.paulis.z, each.coeffs)) for each in sums]
        if (known := self._compiled) and known.source is self._circuit and known.key == (key, simulator.key):
            return known
        for each in sums:
            check_width(each.num_qubits, self._circuit.num_qubits)
        terms = [each.to_sparse_list() for each in sums]

        def readout(places: dict[int, int]) -> Readout:
            width = sum(isinstance(key, int) for key in places)  # The others are classical bits.
            moved = [
                [(word, [places[q] for q in qubits], value) for word, qubits, value in each] for each in terms
            ]
            return Expectations([SparsePauliOp.from_sparse_list(each, width) for each in moved])

        executable = self._executable(
            simulator.model,
            [qubit for each in terms for _, qubits, _ in each for qubit in qubits],
            (),
            readout,
        )
        self._compiled = _Compiled(self._circuit, (key, simulator.key), executable, [])
        return self._compiled


def _place(places: Array, key: Any) -> int:
    return int(places[int(key) if isinstance(key, int | np.generic) else tuple(map(int, np.ravel(key)))])


class SamplerQNN(_Network, neural_networks.SamplerQNN):  # type: ignore[misc]
    """Its namesake, which works out itself what Qiskit's reference samplers and Aer's would give.

    Probabilities are exact, unless the sampler has shots. Gradients are always exact.

    Any other `sampler` or `gradient` is used as the namesake uses it, at the namesake's speed.
    """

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
        self._choose(precision, backend)
        super().__init__(
            circuit=circuit,
            sampler=sampler,
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
        )
        self._compiled_for(self.sampler)

    def set_interpret(self, interpret: Callable[[int], Any] | None = None, output_shape: Any = None) -> None:
        # The namesake's default is a lambda, which cannot be pickled.
        super().set_interpret(
            int if interpret is None else interpret,
            1 << self.num_virtual_qubits if interpret is None else output_shape,
        )

    def _primitive(self) -> Any:
        return self.sampler

    def _estimates(self, executable: Executable, x: Array, weights: Array | None) -> Array:
        if (shots := shots_of(self.sampler)) is None or executable.readout is None:
            return self._values(executable, x, weights)
        drawing = executable_for(
            executable.program, WithShots(executable.readout, shots), executable.width, None
        )
        return self._values(drawing, x, weights, seed_of(self.sampler))

    def _current(self, simulator: Simulator) -> _Compiled:
        if (known := self._compiled) and known.source is self._circuit and known.key == simulator.key:
            return known
        measured, outcomes = measured_bits(self._circuit), [0]
        for place in measured:
            outcomes += [outcome | 1 << place for outcome in outcomes]
        bits, qubits = zip(*measured.values(), strict=True)
        executable = self._executable(
            simulator.model, qubits, bits, lambda places: Probabilities([places[bit] for bit in bits])
        )
        self._compiled = _Compiled(self._circuit, simulator.key, executable, outcomes)
        return self._compiled

    def _outputs(self, compiled: _Compiled, values: Callable[[], Array]) -> Array:
        """`interpret` is asked in each call, and may fail on an outcome that cannot occur."""
        places = np.arange(math.prod(self.output_shape)).reshape(self.output_shape)
        interpret, limit, outputs, most = self.interpret, 1 << self.num_virtual_qubits, [], None
        for at, outcome in enumerate(compiled.outcomes):
            try:
                outputs.append(_place(places, interpret(outcome)) if outcome < limit else -1)
            except Exception:
                most = values().max(0, initial=0) if most is None else most
                if most[at] > _ROUNDING[self._precision]:
                    raise
                outputs.append(-1)
        return np.array(outputs)

    def _finished(self, values: Array) -> Any:
        return optional_module("sparse", "qiskit").COO.from_numpy(values) if self.sparse else values
