"""One tape. Runs of native operations are our circuits, and PennyLane does anything else to our states."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, create_initial_state, measure, measure_final_state
from pennylane.devices.qubit.sampling import jax_random_split

from qdp._pennylane.frameworks import Framework
from qdp._pennylane.measurements import groups
from qdp._pennylane.operations import native
from qdp._pennylane.runs import Run
from qdp.readouts import Probabilities


def wire_order(tape: Any) -> tuple[Hashable, ...]:
    """That of `default.qubit`, which shows in a state where the device has no wires."""
    acted = dict.fromkeys(wire for operation in tape.operations for wire in operation.wires)
    every = (*acted, *{wire: None for each in tape.measurements for wire in each.wires if wire not in acted})
    are_numbered = acted.keys() == {*range(len(acted))} and {*every} == {*range(len(every))}
    return tuple(range(len(every))) if are_numbered else every


def _prepared(operation: Any, wires: tuple[Hashable, ...]) -> Any:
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
    """PennyLane multiplies a sparse matrix in SciPy, which has no gradient."""
    if not isinstance(measurement.obs, qml.SparseHamiltonian) or type(states) is np.ndarray:
        return measure(measurement, states, is_broadcast)
    matrix = measurement.obs.sparse_matrix(wire_order=range(states.ndim - is_broadcast)).tocoo()
    flat = states.reshape((-1,) * is_broadcast + matrix.shape[:1])
    left, right = (flat[..., places.astype(np.int64)] for places in (matrix.row, matrix.col))
    return qml.math.real(qml.math.sum(qml.math.conj(left) * framework.cast(matrix.data) * right, axis=-1))


def simulate(tape: Any, wires: tuple[Hashable, ...], framework: Framework, **options: Any) -> Any:
    """The options are those of PennyLane's own steps: its debugger, and what it draws samples with."""
    operations, places = [*tape.operations], {wire: place for place, wire in enumerate(wires)}
    states, is_broadcast, precision = None, False, None
    if (
        operations
        and type(operations[0]) in (qml.BasisState, qml.BasisEmbedding)
        and not operations[0].batch_size
    ):
        operations[:1] = qml.BasisState.compute_decomposition(operations[0].data[0], operations[0].wires)
    elif operations and isinstance(operations[0], qml.operation.StatePrepBase):
        states, is_broadcast = _prepared(operations[0], wires), operations[0].batch_size is not None
        # `default.qubit` keeps a given state in single precision where the parameters have that too.
        dtypes = (str(getattr(value, "dtype", "")) for each in operations for value in each.data)
        is_single = all(dtype.endswith(("float32", "complex64")) for dtype in dtypes)
        precision = "float32" if is_single and qml.math.get_interface(states) != "autograd" else None
        del operations[0]
    run = Run()

    def unfolded(precision: str | None = None) -> Any:
        """The states after the run, with an axis for each wire."""
        is_made = states is None or run.operations or "complex" not in str(states.dtype)
        made = framework.cast(run.applied(framework, wires, states, None) if is_made else states, precision)
        return made.reshape((-1,) * (is_broadcast or run.is_broadcast) + (2,) * len(wires))

    for operation in operations:
        if (own := native(operation)) is not None:
            run.add(operation, own)
        elif options["debugger"] is not None or not isinstance(operation, qml.Snapshot):
            before, is_broadcast = unfolded(), is_broadcast or run.is_broadcast
            after = apply_operation(
                operation.map_wires(places), before, is_broadcast, tape_shots=tape.shots, **options
            )
            states, run = after.reshape((-1, 1 << len(wires))), Run()
            is_broadcast = after.ndim > len(wires)

    found = None if tape.shots else groups(tape.measurements, places)
    if found is not None and len(found) == 1:
        values = found[0].finished(run.applied(framework, wires, states, found[0].readout))
        values = values if is_broadcast or run.is_broadcast else values[0]
        if isinstance(found[0].readout, Probabilities):
            return framework.cast(values, precision) if precision else values
        columns = tuple(values.T if values.ndim == 2 else values)
        if type(values) is np.ndarray:
            columns = tuple(map(_as_in_numpy, tape.measurements, columns))
        return columns if len(columns) > 1 else columns[0]

    final, is_broadcast = unfolded("float64" if tape.shots else precision), is_broadcast or run.is_broadcast
    if (
        tape.shots and framework.precision == "float32"
    ):  # PennyLane draws only from a norm within 1e-7 of one.
        axes = tuple(range(is_broadcast, final.ndim))
        final = final / qml.math.sqrt(qml.math.sum(qml.math.abs(final) ** 2, axis=axes, keepdims=True))
    measurements = [each.map_wires(places) for each in tape.measurements]
    if not tape.shots:
        results = tuple(_measured(each, final, is_broadcast, framework) for each in measurements)
        return results[0] if len(results) == 1 else results
    mapped, (_, key) = (
        qml.tape.QuantumScript([], measurements, tape.shots),
        jax_random_split(options["prng_key"]),
    )
    return measure_final_state(mapped, final, is_broadcast, rng=options["rng"], prng_key=key)
