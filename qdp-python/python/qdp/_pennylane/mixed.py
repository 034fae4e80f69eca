"""The device `qdp.mixed`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultMixed, Device, qubit_mixed
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit.sampling import jax_random_split
from pennylane.devices.qubit_mixed.measure import state_diagonalizing_gates
from pennylane.devices.qubit_mixed.simulate import measure_final_state

from qdp._arguments import PRECISIONS, check_version, choice
from qdp._circuit.channels import MAX_KRAUS_QUBITS, checked_kraus, simplest, word_matrix
from qdp._circuit.measurements import EVERY_WORD
from qdp._errors import InvalidInputError
from qdp._pennylane import shots
from qdp._pennylane.channels import add_channel, has_strengths
from qdp._pennylane.device import executed, framework_for, renamed
from qdp._pennylane.frameworks import Call, Framework
from qdp._pennylane.measurements import measured
from qdp._pennylane.operations import Native, is_constant, is_real, native
from qdp._pennylane.runs import Run
from qdp._pennylane.simulation import prepared, run_together, wire_order
from qdp._run.arrays import checked_backend

NAME = "qdp.mixed"
_PICKLE_VERSION = 1
_NO_NATIVES = (qml.operation.StatePrepBase, qml.Snapshot)
#: Each of a qubit's letters, by its X bit and its Z bit, as its part of a density matrix.
_ELEMENTS = np.array([word_matrix(letter).ravel() / 2 for letter in "IXZY"])


def _channel(operation: Any) -> Native | None:
    """Constant strengths are part of the circuit, since constant noise is far cheaper to differentiate
    through."""
    wires, data = operation.wires.labels, operation.data
    if not has_strengths(operation):
        matrices = operation.kraus_matrices()
        if not all(map(is_constant, matrices)):
            return None
        try:
            channel = simplest(array := checked_kraus(matrices, len(wires)), len(wires))
        except InvalidInputError:
            return None
        return Native(
            (wires, "kraus", array.tobytes()), wires, (), (), lambda own, *_: own._add_channel(channel, wires)
        )
    key = type(operation), wires, tuple(operation.hyperparameters.get("operators", ()))
    if all(
        type(each) is float or (is_constant(each) and np.ndim(each) == 0 and is_real(each)) for each in data
    ):
        values = tuple(map(float, data))
        return Native((key, values), wires, (), (), lambda own, *_: add_channel(own, operation, values))
    if not all(is_real(each) and qml.math.ndim(each) == 0 for each in data):
        return None
    if not any(map(qml.math.is_abstract, data)):
        with contextlib.suppress(RuntimeError):  # `torch.func` hides the values, so bad ones give NaN there.
            qml.ops.functions.bind_new_parameters(operation, qml.math.unwrap(data)).kraus_matrices()
    return Native(
        key, wires, data, (0,) * len(data), lambda own, symbols, _: add_channel(own, operation, symbols)
    )


def _native(operation: Any) -> Native | None:
    is_channel = isinstance(operation, qml.operation.Channel)
    return _channel(operation) if is_channel else native(operation, MAX_KRAUS_QUBITS)


def _readout_error(wires: tuple[Hashable, ...], probability: float) -> Native:
    return Native(
        ("readout", probability),
        wires,
        (),
        (),
        lambda own, *_: own.readout_error(probability, probability, wires),
    )


class _Simulation:
    """One tape, all of whose operations after any state preparation are ours."""

    def __init__(
        self,
        tape: Any,
        preparation: Any,
        natives: Sequence[Native],
        framework: Framework,
        flips: float,
        options: dict[str, Any],
    ) -> None:
        self._tape, self._preparation, self.framework, self._flips = tape, preparation, framework, flips
        # A controlled operation joins its wires anew each time that it is asked for them.
        has_others = any(issubclass(kind, _NO_NATIVES) for kind in {*map(type, tape.operations)})
        acted_on = [each.wires for each in (tape.operations if has_others else natives)]
        self.wires = wire_order(acted_on, tape.measurements)
        self._measured, self._run = None if tape.shots else measured(tape.measurements, self.wires), Run()
        self._options = options
        self._shots = shots.planned(tape, self.wires, _native, framework.is_jax) if tape.shots else None
        for each in [*natives, *([_readout_error(self.wires, flips)] if flips else [])]:
            self._run.add(each)

    def _calls(self) -> list[Call]:
        states = None if self._preparation is None else prepared(self._preparation, self.wires)
        if self._shots:
            seeds = shots.seeds_of(self._options["rng"], self._options["prng_key"], self.framework.is_jax)
            return self._shots.calls(self._run, self.framework, states, seeds)
        return [
            self._run.call(
                self.framework, self.wires, states, self._measured.readout if self._measured else EVERY_WORD
            )
        ]

    def only_calls(self) -> list[Call]:
        return self._calls() if self._preparation is None else []

    def _matrices(self, coefficients: Any) -> Any:
        """With an axis for the rows, one for each wire's line, and one for each wire's column."""
        count, xp = len(self.wires), self.framework.xp
        places = [1 + side * count + wire for wire in range(count) for side in (0, 1)]
        own = qml.math.transpose(coefficients.reshape((-1,) + (2,) * (2 * count)), (0, *places)) + 0j
        elements = self.framework.cast(_ELEMENTS)
        for _ in range(count):
            own = xp.swapaxes(own.reshape((len(own), 4, -1)), 1, 2) @ elements
        return qml.math.transpose(
            own.reshape((-1,) + (2,) * (2 * count)), (0, *(1 + np.argsort(places)).tolist())
        )

    def _measure(self, measurement: Any, state: Any, is_broadcast: bool, errors: Any) -> Any:
        """PennyLane leaves read-out errors out of some observables, unless it is told how to measure them."""
        if isinstance(measurement, qml.measurements.StateMP) or not errors:
            return qubit_mixed.measure(measurement, state, is_broadcast)
        if measurement.obs is not None and not measurement.obs.has_diagonalizing_gates:
            raise InvalidInputError(
                f"{measurement.obs.name} has no basis to be read in, so it cannot have readout_prob"
            )
        if isinstance(measurement, qml.measurements.ExpectationMP) and isinstance(
            measurement.obs, qml.ops.Sum
        ):
            return sum(
                self._measure(qml.expval(term), state, is_broadcast, errors) for term in measurement.obs
            )
        if isinstance(measurement, qml.measurements.ProbabilityMP) and not measurement.wires:
            measurement = qml.probs(wires=range(len(self.wires)))
        return state_diagonalizing_gates(measurement, state, is_broadcast, errors)

    def result(self, results: list[Any] | None) -> Any:
        tape, framework = self._tape, self.framework
        is_broadcast = self._run.is_broadcast or getattr(self._preparation, "batch_size", None) is not None
        results = results or [framework.run(*call) for call in self._calls()]
        if self._shots:
            return self._shots.result(results, is_broadcast)
        [made] = results
        if self._measured:
            values = self._measured.finished(made, framework, is_broadcast)
            return values if len(values) > 1 else values[0]
        state = self._matrices(made)
        state = framework.cast(state if is_broadcast else state[0], "float64" if tape.shots else None)
        places = {wire: place for place, wire in enumerate(self.wires)}
        measurements, errors = [each.map_wires(places) for each in tape.measurements], _errors(self._flips)
        if not tape.shots:
            found = tuple(self._measure(each, state, is_broadcast, errors) for each in measurements)
            return found[0] if len(found) == 1 else found
        mapped = qml.tape.QuantumScript([], measurements, tape.shots)
        return measure_final_state(
            mapped,
            state,
            is_broadcast,
            rng=self._options["rng"],
            prng_key=jax_random_split(self._options["prng_key"])[1],
            readout_errors=errors,
        )


def _errors(flips: float) -> Any:
    return [functools.partial(qml.BitFlip, flips)] if flips else None


@simulator_tracking
@single_tape_support
class QdpMixed(DefaultMixed):  # type: ignore[misc]
    """Runs what `default.mixed` runs. It leaves to that a tape with an operation that the core does not have.

    Args:
        precision: "float64" or "float32".
        backend: "cuda", "cpu", or "auto", which leaves data on a GPU there and moves large jobs to one.
    """

    name = NAME

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        readout_prob: float | None = None,
        *,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        super().__init__(seed=seed, readout_prob=readout_prob)
        # `default.mixed` refuses more wires than its own matrices can have.
        Device.__init__(self, wires, shots)
        self.precision, self.backend = choice("precision", precision, PRECISIONS), checked_backend(backend)

    def preprocess(self, execution_config: Any = None) -> Any:
        """That of `default.mixed`, with templates kept whole."""
        pipeline, config = super().preprocess(execution_config)
        return renamed(pipeline, "default.mixed", NAME, MAX_KRAUS_QUBITS), config

    def _simulation(self, tape: Any, config: Any, options: dict[str, Any]) -> _Simulation | None:
        operations = [
            each for each in tape.operations if self._debugger or not isinstance(each, qml.Snapshot)
        ]
        preparation = (
            operations.pop(0)
            if operations and isinstance(operations[0], qml.operation.StatePrepBase)
            else None
        )
        if type(preparation) in (qml.BasisState, qml.BasisEmbedding) and not preparation.batch_size:  # type: ignore[union-attr]
            operations[:0], preparation = preparation.decomposition(), None  # type: ignore[union-attr]
        natives = [*map(_native, operations)]
        is_ours = tape.wires and None not in natives and not isinstance(preparation, qml.QubitDensityMatrix)
        if not is_ours or (framework := framework_for(self, tape, config)) is None:
            return None
        return _Simulation(
            tape, preparation, [*filter(None, natives)], framework, float(self.readout_err or 0), options
        )

    def _results(self, tapes: Sequence[Any], config: Any) -> Iterator[Any]:
        every = [{"rng": self._rng, "prng_key": key} for key in jax_random_split(self._prng_key, len(tapes))]
        simulations = [self._simulation(tape, config, own) for tape, own in zip(tapes, every, strict=True)]
        made = run_together([*filter(None, simulations)])
        for tape, simulation, options in zip(tapes, simulations, every, strict=True):
            if simulation is not None:
                yield simulation.result(made.pop(simulation, None))
                continue
            [plain], _ = qml.devices.preprocess.decompose(
                tape, qml.devices.default_mixed.stopping_condition, name=NAME
            )
            errors = _errors(self.readout_err)
            yield qubit_mixed.simulate(
                plain, self._debugger, interface=config.interface, readout_errors=errors, **options
            )

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        return executed(self._results, circuits, execution_config)

    def __reduce__(self) -> tuple[Any, ...]:
        return qml.device, (NAME,), {**vars(self), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("device", state, _PICKLE_VERSION)
        self.__dict__.update({name: value for name, value in state.items() if name != "version"})
