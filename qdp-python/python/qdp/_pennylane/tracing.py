"""PennyLane's quantum functions as our circuits.

A function is called with symbols and never with numbers, so what it does then holds for every row.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from qdp._arguments import integer_in_range
from qdp._circuit.builder import Builder
from qdp._circuit.outcomes import Outcomes, Step
from qdp._errors import QdpError, UnsupportedTypeError
from qdp._pennylane.gates import add_operation, has_no_symbols, qml
from qdp._pennylane.starts import TRACE, Trace, Traced, leading_start

B = TypeVar("B", bound=Builder)

_SIMULATORS = ("default.qubit", "default.mixed", "reference.qubit", "qdp.", "lightning.")
_PREPARATION_RULE = "it may prepare a state only first, from the whole of its inputs"


def _check_device(device: Any) -> None:
    """Any device but a plain simulator may add to what its tapes say."""
    if (transform := vars(device).get("transform")) is not None:
        cause = f"has the transform {transform.tape_transform.__name__}"
    elif getattr(device, "readout_err", None):
        cause = "has a read-out error"
    elif not (
        type(device).__module__.startswith(("pennylane", "qdp")) and device.name.startswith(_SIMULATORS)
    ):
        cause = f"is {type(device).__name__}, which may have noise or transforms of its own"
    else:
        return
    raise UnsupportedTypeError(f"the QNode's device {cause}; give qnode.func to take its gates alone")


def _transformed(tape: Any, transform: Any) -> Any:
    name, result = getattr(transform.tape_transform, "__name__", transform), object()
    try:
        [new], finish = transform.tape_transform(tape, *transform.args, **transform.kwargs)
        results = (result,) if len(tape.measurements) < 2 else tuple(object() for _ in tape.measurements)
        finished = finish(results if len(results) == 1 else (results,))
        if (finished is result or finished == results) and new.measurements == tape.measurements:
            return new
        cause = "it changes the measurements or their results"
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    raise UnsupportedTypeError(
        f"the QNode's transform {name} gives no single circuit for all rows ({cause}); give qnode.func to "
        "leave it out"
    )


def _tape(function: Callable[..., Any], circuit: Builder, shapes: dict[str, tuple[int, ...]]) -> Any:
    graph = circuit._draft[0]
    inputs, every = (
        np.array([Traced(graph, graph.place_of(symbol)) for symbol in symbols], object)
        for symbols in (circuit.features, circuit.weights)
    )
    parts = np.split(every, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int))
    weights = {
        name: part.reshape(shape)[()] for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }
    with qml.queuing.AnnotatedQueue() as queue:
        function(inputs, **weights)
    return qml.tape.QuantumScript.from_queue(queue)


def _step(operation: Any) -> Step:
    if isinstance(operation, qml.ops.MidMeasure):
        return Step(operation.wires, operation.meas_uid)
    bits = operation.meas_val.measurements if isinstance(operation, qml.ops.Conditional) else ()
    return Step(
        () if isinstance(operation, qml.Barrier) else operation.wires, None, [each.meas_uid for each in bits]
    )


def _is_met(value: Any, bits: dict[Any, int]) -> Any:
    return value.processing_fn(*bits.values())


def _add_all(circuit: Builder, operations: Sequence[Any]) -> None:
    steps: list[tuple[Any, Step]] = []
    for operation in operations:
        steps.append((operation, _step(operation)))
        if isinstance(operation, qml.ops.MidMeasure):
            if operation.postselect is not None:
                raise UnsupportedTypeError("a circuit cannot have a measurement with postselect")
            steps.append((None, Step(operation.wires if operation.reset else ())))
    # PennyLane's measurement collapses a state even if it comes last.
    last = Step(range(circuit.num_qubits))
    outcomes = Outcomes(circuit, [*(step for _, step in steps), last])
    for at, (operation, step) in enumerate(steps):
        for wire in step.qubits if circuit._reach else ():
            integer_in_range("a wire", wire, 0, circuit.num_qubits - 1)
        if operation is None:
            circuit.reset(step.qubits)
        elif isinstance(operation, qml.ops.MidMeasure):
            outcomes.measure(at, operation.wires[0], operation.meas_uid)
        elif isinstance(operation, qml.ops.Conditional):
            for controls in outcomes.cases(step.read, functools.partial(_is_met, operation.meas_val)):
                add_operation(circuit, operation.base, controls)
        else:
            add_operation(circuit, operation)
    circuit._finished()


def _filled(circuit: B, function: Any, shapes: dict[str, tuple[int, ...]]) -> B:
    is_node, token = isinstance(function, qml.QNode), TRACE.set(trace := Trace())
    try:
        tape = _tape(function.func if is_node else function, circuit, shapes)
    finally:
        TRACE.reset(token)
    if trace.refusals:
        raise trace.refusals[0]
    first = tape.operations[0] if tape.operations else None
    for transform in function.compile_pipeline if is_node else ():
        with qml.QueuingManager.stop_recording():
            tape = _transformed(tape, transform)
    operations, start = tape.operations, None
    preparations = [
        each for each in operations if isinstance(each, qml.StatePrep) and not has_no_symbols(each)
    ]
    if trace.bits or preparations:
        if operations and operations[0] is first and isinstance(first, qml.StatePrep | qml.BasisState):
            start = leading_start(first, trace, circuit._draft[0], circuit.num_features, circuit.num_qubits)
        if start is None or len(preparations) > 1:
            raise UnsupportedTypeError(f"the function cannot be traced with symbols; {_PREPARATION_RULE}")
    _add_all(circuit, operations[start is not None :])
    if start is None:
        return circuit
    return circuit._with_start(start, circuit._checked_qubits(operations[0].name, [*operations[0].wires]))


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    """As `TorchLayer` reads it."""
    if isinstance(shape, numbers.Integral) and shape == 1:
        return ()
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    return tuple(integer_in_range(f"a size of {name}", size, 0) for size in sizes)


def traced(kind: type[B], function: Any, qubits: int, features: int, weight_shapes: Mapping[str, Any]) -> B:
    if isinstance(function, qml.QNode):
        _check_device(function.device)
    shapes = {name: _shape(name, shape) for name, shape in weight_shapes.items()}
    sizes = qubits, features, sum(map(math.prod, shapes.values()))
    try:
        circuit, again = (_filled(kind(*sizes, bit_order="big"), function, shapes) for _ in range(2))
    except QdpError:
        raise
    except Exception as error:
        raise UnsupportedTypeError(
            f"the function cannot be traced with symbols ({type(error).__name__}: {error}); it may use "
            f"NumPy's arithmetic on them, and {_PREPARATION_RULE}"
        ) from error
    if circuit != again:
        raise UnsupportedTypeError(
            "the function gives other gates in each call; draw its random numbers once, outside it"
        )
    return circuit
