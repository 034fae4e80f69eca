"""`Circuit.with_noise`: a circuit as a device would run it."""

from __future__ import annotations

import dataclasses
import itertools
import types
from collections.abc import Iterable, Sequence
from typing import Any

import qiskit
import rustworkx
from qiskit.circuit import Barrier, ParameterVector
from qiskit.transpiler import Target
from qiskit_aer.noise import NoiseModel

from qdp._arguments import integer_in_range
from qdp._circuit import text
from qdp._circuit.builder import Builder
from qdp._circuit.expressions import Symbol
from qdp._circuit.gate_methods import listed
from qdp._circuit.operations import CHANNELS, Operation
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._extension import native
from qdp._qiskit.exporting import Writer, mapped_angles
from qdp._qiskit.importing import STANDARD, Converter
from qdp._qiskit.noise import Noise


def _as_gates(program: Program, circuit: Builder) -> tuple[list[Operation], list[Any]]:
    """Its operations with those of its start, and the value of each angle's place as a number or a symbol of
    `circuit`."""
    if isinstance(program.start, Normalise):
        raise InvalidInputError(
            "with_noise needs gates for the noise to follow, and an amplitude start has none"
        )
    if any(each.name == "measure" for each in program.operations):
        raise InvalidInputError(
            "with_noise cannot tell which gates depend on a measurement inside the circuit; add Aer's "
            "errors to the Qiskit circuit before from_qiskit"
        )
    program, graph = program.fitted(circuit.num_features, circuit.num_qubits), circuit._draft[0]
    features = [*circuit.features]
    features += mapped_angles(program, features, circuit.num_qubits) if program.data_map else []
    program = text.read(native.Program.expanded(text.written(program), program.data_map is not None))[0]
    places = graph.extend(
        program.entries,
        lambda kind, number: (
            graph.place_of(features[number]) if kind == "feature" else graph.add(kind, number)
        ),
    )
    values = [
        graph.entries[at][1] if graph.entries[at][0] == "constant" else Symbol(graph, at) for at in places
    ]
    return [*program.operations], values


def _exported(
    program: Program, operations: Sequence[Operation], values: Sequence[Any]
) -> tuple[Any, dict[str, Any]]:
    """Each angle is a parameter of its own, so that Qiskit has no formula to rewrite. A channel is a barrier
    that has its place for a label."""
    writer, parameters = (
        Writer((program.qubits or 0) + program.ancillas),
        ParameterVector("angle", len(values)),
    )
    angles = [
        parameter if isinstance(own, Symbol) else own
        for parameter, own in zip(parameters, values, strict=True)
    ]
    for at, each in enumerate(operations):
        if each.name not in CHANNELS:
            writer.add_gate(each, angles, program.is_big_endian)
        elif each.name == "reset" and not each.controls:
            writer.circuit.reset(each.qubits)
        elif each.qubits and each.name != "readout_error":
            qubits = each.qubits + each.controls
            writer.circuit.append(Barrier(len(qubits), label=str(at)), qubits)
    return writer.circuit, {parameter.name: own for parameter, own in zip(parameters, values, strict=True)}


def _part_of(target: Any, qubits: Sequence[int]) -> Any:
    """The device that has only these of its qubits, numbered in this order."""
    places, known = {qubit: place for place, qubit in enumerate(qubits)}, target.qubit_properties
    part = Target(
        num_qubits=len(qubits), dt=target.dt, qubit_properties=known and [known[qubit] for qubit in qubits]
    )
    for name in target.operation_names:
        operation, own = target.operation_from_name(name), target[name]
        inside = {
            each and tuple(map(places.get, each)): value
            for each, value in own.items()
            if places.keys() >= {*(each or ())}
        }
        if inside and not isinstance(operation, type):
            part.add_instruction(operation, inside, name)
    return part


def _transpiled(source: Any, **options: Any) -> Any:
    try:
        return qiskit.transpile(source, seed_transpiler=0, **options)
    except qiskit.QiskitError as error:
        raise InvalidInputError(
            f"the circuit cannot be written in the gates of this device ({error.message})"
        ) from error


def _used(circuit: Any, count: int) -> list[int]:
    """The device's qubit on which each of ours ends, and then the others that gates use."""
    last = range(count) if circuit.layout is None else circuit.layout.final_index_layout()
    busy = sorted({circuit.find_bit(qubit).index for step in circuit.data for qubit in step.qubits})
    return [*dict.fromkeys([*last, *busy])]


def _placed(source: Any, target: Any, layout: list[int] | None) -> tuple[Any, Sequence[int]]:
    """The transpiled circuit, and the device's qubit for each of its own. Each further qubit that a route
    crosses takes four times the work, so routes stay among ours where those are connected."""
    placed, count = _transpiled(source, target=target, initial_layout=layout), source.num_qubits
    used = _used(placed, count)
    if len(used) > count and (coupling := target.build_coupling_map()) is not None:
        graph = coupling.graph.to_undirected()
        graph.remove_nodes_from([*{*graph.node_indices()} - {*(layout or used)}])
        nearest = [*itertools.chain(*rustworkx.bfs_layers(graph, [(layout or used)[0]]))][:count]
        if len(nearest) == count:
            chosen, own = layout or nearest, layout and [*range(count)]
            return _transpiled(source, target=_part_of(target, chosen), initial_layout=own), chosen
    return placed, range(placed.num_qubits)


def _checked_layout(layout: Iterable[int] | None, count: int, size: int | None) -> list[int] | None:
    if size is not None and count > size:
        raise InvalidInputError(f"the circuit has {count} qubits, but the device has {size}")
    if layout is None:
        return None
    own = [integer_in_range("a qubit of layout", qubit, 0, (size or 1 << 32) - 1) for qubit in listed(layout)]
    if len(own) != count or len({*own}) < count:
        raise InvalidInputError(
            f"layout must have a different qubit of the device for each of the {count}, not {own}"
        )
    return own


def with_noise(program: Program, device: Any, layout: Iterable[int] | None) -> Builder:
    target, model = (
        getattr(device, "target", device),
        getattr(getattr(device, "options", None), "noise_model", None),
    )
    if not isinstance(target, Target | NoiseModel):
        raise UnsupportedTypeError(
            f"with_noise takes a Qiskit back end or Target, or an Aer NoiseModel, not {device!r:.80}"
        )
    count, order = program.qubits or 0, "big" if program.is_big_endian else "little"
    circuit = Builder(count, program.features or 0, program.weight_count, bit_order=order)
    operations, values = _as_gates(dataclasses.replace(program), circuit)
    source, symbols = _exported(program, operations, values)
    chosen = _checked_layout(layout, source.num_qubits, getattr(target, "num_qubits", None))
    if isinstance(target, NoiseModel):
        basis = [name for name in {*target.basis_gates, "reset"} if name in STANDARD]
        placed, model = _transpiled(source, basis_gates=sorted(basis), optimization_level=0), target
        on_device: Sequence[int] = chosen or range(source.num_qubits)
    else:
        placed, on_device = _placed(source, target, chosen)
    used = _used(placed, source.num_qubits)
    physical = [on_device[qubit] for qubit in used]
    if model is None:
        part = _part_of(target, physical)
        backend = types.SimpleNamespace(
            version=2, target=part, operation_names=[*part.operation_names], dt=part.dt
        )
        model, physical = NoiseModel.from_backend(backend), [*range(len(used))]

    noise, waiting = Noise(model, physical), source.count_ops().get("barrier", 0)
    converter, ours = (
        Converter(circuit, symbols, noise),
        {placed.qubits[own]: at for at, own in enumerate(used)},
    )
    for _ in used[count:]:
        circuit._new_ancilla()

    def add(channel: Operation, qubits: Sequence[int]) -> None:
        size, own = len(channel.qubits), [values[at] for at in channel.angles]
        circuit._add(channel.name, own, qubits[:size], qubits[size:], channel.argument)

    for step in placed.data:
        qubits = [ours[qubit] for qubit in step.qubits]
        if step.name == "barrier" and (step.label or "").isdigit():
            add(operations[int(step.label)], qubits)
            waiting -= 1
        else:
            converter.add_step(step, qubits, (), None)
    if waiting:
        raise InvalidInputError(
            "Qiskit's transpiler has merged the circuit's own channels; add them after with_noise"
        )
    for each in operations:
        if each.name == "readout_error":
            add(each, each.qubits)
    for qubit in range(count):
        if flips := noise.flips(qubit, is_last=True):
            circuit.readout_error(*flips, qubit)
    return circuit._finished()
