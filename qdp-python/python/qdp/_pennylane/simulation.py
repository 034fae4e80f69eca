"""One tape. Runs of native operations are our circuits, and PennyLane does anything else to our states."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, create_initial_state, measure, measure_final_state
from pennylane.devices.qubit.sampling import jax_random_split

from qdp._circuit.measurements import Readout
from qdp._pennylane import shots
from qdp._pennylane.frameworks import Call, Framework
from qdp._pennylane.measurements import Measured, measured, measured_apart
from qdp._pennylane.operations import is_constant, is_real, native
from qdp._pennylane.runs import Run
from qdp._run.executable import executable_for
from qdp.readouts import Expectations

#: A call with a larger result than this gains nothing from sharing a batch with other tapes.
_SHARED_VALUES = 1 << 14


def wire_order(acted_on: Iterable[Iterable[Hashable]], measurements: Sequence[Any]) -> tuple[Hashable, ...]:
    """That of `default.qubit`, which shows in a state where the device has no wires."""
    acted = dict.fromkeys(itertools.chain(*acted_on))
    every = (*acted, *{wire: None for each in measurements for wire in each.wires if wire not in acted})
    are_numbered = acted.keys() == {*range(len(acted))} and {*every} == {*range(len(every))}
    return tuple(range(len(every))) if are_numbered else every


def prepared(operation: Any, wires: tuple[Hashable, ...]) -> Any:
    if isinstance(operation, qml.StatePrep) and not operation.is_sparse and operation.wires.labels == wires:
        states = operation.data[0]
    else:
        states = create_initial_state(
            wires, operation, qml.math.get_interface(*operation.data).replace("scipy", "numpy")
        )
    return qml.math.reshape(states, (-1, 1 << len(wires)))


def _as_in_numpy(measurement: Any, value: Any) -> Any:
    """`default.qubit` squeezes a Hamiltonian's expectation, even to an array without axes."""
    is_squeezed = isinstance(measurement, qml.measurements.ExpectationMP) and isinstance(
        measurement.obs, qml.Hamiltonian
    )
    return np.asarray(value).squeeze() if is_squeezed else value


def _measured(measurement: Any, states: Any, is_broadcast: bool, framework: Framework) -> Any:
    """PennyLane multiplies a sparse matrix in SciPy, which has no gradient. It diagonalises a dense one,
    which takes longer under autograd than a small circuit does."""
    own, xp = measurement.obs, framework.xp
    is_dense = type(measurement) is qml.measurements.ExpectationMP and type(own) is qml.Hermitian
    if (
        is_dense
        and framework.has_boxes
        and is_constant(own.data[0])
        and own.wires.labels == tuple(range(states.ndim - is_broadcast))
    ):
        flat = states.reshape((-1,) * is_broadcast + own.data[0].shape[:1])
        return xp.real(xp.sum(xp.conj(flat) * xp.dot(flat, own.matrix().T), -1))
    if not isinstance(measurement.obs, qml.SparseHamiltonian) or type(states) is np.ndarray:
        return measure(measurement, states, is_broadcast)
    matrix = measurement.obs.sparse_matrix(wire_order=range(states.ndim - is_broadcast)).tocoo()
    flat = states.reshape((-1,) * is_broadcast + matrix.shape[:1])
    left, right = (flat[..., places.astype(np.int64)] for places in (matrix.row, matrix.col))
    return qml.math.real(qml.math.sum(qml.math.conj(left) * framework.cast(matrix.data) * right, axis=-1))


class Simulation:
    def __init__(self, tape: Any, framework: Framework, options: dict[str, Any]) -> None:
        """The options are those of PennyLane's own steps: its debugger, and what it draws samples with."""
        self._tape, self.framework, self._options, operations = tape, framework, options, [*tape.operations]
        self._preparation: Any = None
        self._states: Any = None
        self._precision: str | None = None
        self._is_broadcast = False
        first = operations[0] if operations else None
        has_bits = type(first) in (qml.BasisState, qml.BasisEmbedding) and not operations[0].batch_size
        is_prepared = isinstance(first, qml.operation.StatePrepBase)
        acted = [operations.pop(0).wires] if is_prepared else []
        if has_bits:
            operations[:0] = qml.BasisState.compute_decomposition(tape[0].data[0], acted[0])
        natives = [*map(native, operations)]
        acted += [(own or each).wires for each, own in zip(operations, natives, strict=True)]
        self.wires = wire_order(acted, tape.measurements)
        if is_prepared and not has_bits:
            self._preparation = first
        #: The runs, and the operation that PennyLane applies after each but the last.
        self._runs, self._others = [Run()], []
        for operation, own in zip(operations, natives, strict=True):
            if own is not None:
                self._runs[-1].add(own)
            elif not isinstance(operation, qml.Snapshot) or options["debugger"] is not None:
                self._others.append(operation)
                self._runs.append(Run())
        #: The read-outs that give the measurements, each with their numbers. Without any, PennyLane measures
        #: the states.
        self._measured: list[tuple[Sequence[int], Measured]] = []
        if not tape.shots:
            whole = measured(tape.measurements, self.wires)
            self._measured += (
                [(range(len(tape.measurements)), whole)]
                if whole
                else measured_apart(tape.measurements, self.wires)
            )
        self._shots = shots.planned(tape, self.wires, native, framework.is_jax) if tape.shots else None

    def _prepare(self, operation: Any) -> None:
        self._states, self._is_broadcast = prepared(operation, self.wires), operation.batch_size is not None
        # `default.qubit` keeps a given state in single precision where the parameters have that too.
        dtypes = (str(getattr(value, "dtype", "")) for each in self._tape.operations for value in each.data)
        if (
            all(dtype.endswith(("float32", "complex64")) for dtype in dtypes)
            and qml.math.get_interface(self._states) != "autograd"
        ):
            self._precision = "float32"

    def _call(self, run: Run, readout: Readout | None = None) -> Call:
        return run.call(self.framework, self.wires, self._states, readout)

    def _last_calls(self) -> list[Call]:
        if self._shots is None:
            readouts = [own.readout for _, own in self._measured]
            return [self._call(self._runs[-1], own) for own in readouts] or [self._call(self._runs[-1])]
        seeds = shots.seeds_of(self._options["rng"], self._options["prng_key"], self.framework.is_jax)
        return self._shots.calls(self._runs[-1], self.framework, self._states, seeds)

    def only_calls(self) -> list[Call]:
        """If calls on |0…0⟩ do it all."""
        return self._last_calls() if self._preparation is None and not self._others else []

    def _unfolded(self, run: Run, made: Any = None, precision: str | None = None) -> Any:
        """The states after a run, with an axis for each wire."""
        if made is None:
            is_made = self._states is None or run.operations or is_real(self._states)
            made = self.framework.run(*self._call(run)) if is_made else self._states
        self._is_broadcast |= run.is_broadcast
        return self.framework.cast(made, precision).reshape(
            (-1,) * self._is_broadcast + (2,) * len(self.wires)
        )

    def _values(self, numbers: Sequence[int], own: Measured, made: Any) -> Sequence[Any]:
        """Of these measurements, from their read-out."""
        found = own.finished(made, self.framework, self._is_broadcast or self._runs[-1].is_broadcast)
        if not isinstance(own.readout, Expectations):
            return [self.framework.cast(found[0], self._precision)] if self._precision else found
        if isinstance(found[0], np.generic) or type(found[0]) is np.ndarray:
            return [*map(_as_in_numpy, map(self._tape.measurements.__getitem__, numbers), found)]
        return found

    def result(self, results: list[Any] | None) -> Any:
        """`results` are those of its only calls, if they have run."""
        tape, framework, last, options = self._tape, self.framework, self._runs[-1], self._options
        places = {wire: place for place, wire in enumerate(self.wires)}
        if self._preparation is not None:
            self._prepare(self._preparation)
        for run, operation in zip(self._runs, self._others, strict=False):
            before = self._unfolded(run)
            after = apply_operation(
                operation.map_wires(places), before, self._is_broadcast, tape_shots=tape.shots, **options
            )
            self._states, self._is_broadcast = after.reshape((-1, 1 << len(places))), after.ndim > len(places)

        if self._shots or self._measured:
            results = results or [framework.run(*call) for call in self._last_calls()]
        if self._shots and results:
            return self._shots.result(results, self._is_broadcast or last.is_broadcast)
        if self._measured and results:
            by_number: dict[int, Any] = {}
            for (numbers, own), made in zip(self._measured, results, strict=True):
                by_number.update(zip(numbers, self._values(numbers, own, made), strict=True))
            return tuple(map(by_number.get, range(len(by_number)))) if len(by_number) > 1 else by_number[0]

        final = self._unfolded(
            last, results[0] if results else None, "float64" if tape.shots else self._precision
        )
        if (
            tape.shots and framework.precision == "float32"
        ):  # PennyLane draws only from a norm within 1e-7 of one.
            axes = tuple(range(self._is_broadcast, final.ndim))
            final = final / qml.math.sqrt(qml.math.sum(qml.math.abs(final) ** 2, axis=axes, keepdims=True))
        is_numbered = self.wires == tuple(range(len(places)))
        measurements = (
            tape.measurements if is_numbered else [each.map_wires(places) for each in tape.measurements]
        )
        if not tape.shots:
            found = tuple(_measured(each, final, self._is_broadcast, framework) for each in measurements)
            return found[0] if len(found) == 1 else found
        mapped, (_, key) = (
            qml.tape.QuantumScript([], measurements, tape.shots),
            jax_random_split(options["prng_key"]),
        )
        return measure_final_state(mapped, final, self._is_broadcast, rng=options["rng"], prng_key=key)


def _is_small(call: Call) -> bool:
    return (
        len(call.x) * executable_for(call.program, call.readout, call.x.shape[1], None).values
        <= _SHARED_VALUES
    )


def run_together(simulations: Sequence[Any]) -> dict[Any, list[Any]]:
    """Runs the calls of one structure as one batch, and gives the results of each tape whose calls have
    run."""
    batches: dict[Hashable, list[tuple[Any, int, Call]]] = {}
    made: dict[Any, list[Any]] = {}
    for each in simulations if simulations[1:] else ():
        if (own := each.only_calls()) and all(map(_is_small, own)):
            made[each] = [None] * len(own)
            for at, call in enumerate(own):
                key = call.program, call.readout and call.readout._literal, each.framework.place
                batches.setdefault(key, []).append((each, at, call))
    for batch in batches.values():
        calls, framework = [call for *_, call in batch], batch[0][0].framework
        program, readout, x, weights, seed = calls[0]
        if calls[1:]:
            x = framework.xp.concatenate([call.x for call in calls])
            if weights is not None:
                weights = framework.xp.concatenate(
                    [framework.repeated(call.weights, len(call.x)) for call in calls]
                )
        results, end = framework.run(program, readout, x, weights, seed), 0
        for each, at, call in batch:
            made[each][at] = results[end : (end := end + len(call.x))]
    return made
