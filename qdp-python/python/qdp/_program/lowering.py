"""Hands a program or a job to the core, which checks it and fuses its steps."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import assert_never

import numpy as np

from qdp._extension import native
from qdp._program.angles import host_angles
from qdp._program.expressions import FUNCTIONS, LEAVES
from qdp._program.gates import WITHOUT_ANGLE, Gates
from qdp._program.job import Job, job_for
from qdp._program.program import Hadamards, Normalise, OneHot, Phases, Program, Rotations, Start, Step, Zero
from qdp._program.readings import Marginal, Readout, Sums

_INSTRUCTION = np.dtype(
    [
        ("controls", "u8"),
        ("zeros", "u8"),
        ("scale", "f8"),
        ("argument", "u4"),
        ("kind", "u2"),
        ("target", "u2"),
    ]
)
_FUNCTION_NUMBERS = {name: number for number, name in enumerate(FUNCTIONS)}


def _start(start: Start) -> native.Start:
    match start:
        case Zero(may_be_short):
            return native.Start.zero(may_be_short)
        case OneHot(bits):
            return native.Start.one_hot(bits)
        case Normalise(pad, tolerance):
            return native.Start.normalise(None if pad is None else (pad.real, pad.imag), tolerance)
    assert_never(start)


def _step(step: Step, listed_set: int | None) -> native.Step:
    """With `listed_set`, the core takes a phase layer's angles from that part of what Python works out."""
    match step:
        case Hadamards():
            return native.Step.hadamards()
        case Rotations(axis, scale):
            return native.Step.rotations(axis, scale)
        case Phases(scale, weights, pairs):
            if pairs is None:
                return native.Step.phases(scale, weights)
            if listed_set is not None or pairs.shift is None:
                return native.Step.listed_phases(scale, weights, pairs.weights, listed_set or 0)
            return native.Step.derived_phases(
                scale, weights, pairs.weights, pairs.shift, pairs.which, pairs.option
            )
    assert_never(step)


def _tuned(program: Program) -> native.Program:
    # A copy, so that the program and its compiled form make no cycle.
    twin, on_host, steps, layer = dataclasses.replace(program), program.has_host_angles, [], 0
    for step in program.steps:
        steps.append(_step(step, layer % len(program.layers) if on_host else None))
        layer += isinstance(step, Phases)

    def angles(raw: bytes, width: int) -> bytes:
        return host_angles(twin, np.frombuffer(raw).reshape(-1, width)).tobytes()

    start, data_map = _start(program.start), angles if on_host else None
    return native.Program(program.name, start, steps, program.is_big_endian, program.features, data_map)


def _gate_step(gates: Gates, width: int) -> native.Step:
    """The core numbers its operands: features, the weights that are read, constants, and then nodes."""
    features, counts = gates.features, Counter(entry[0] for entry in gates.entries)
    read = sorted(number for name, number, _ in gates.entries if name == "weight")
    weights, first_constant = {number: at for at, number in enumerate(read, features)}, features + len(read)
    operands: list[int] = []
    constants: list[float] = []
    nodes: list[tuple[int, int, int, int]] = []
    for name, left, right in gates.entries:
        if name not in LEAVES:
            operands.append(first_constant + counts["constant"] + len(nodes))
            nodes.append((_FUNCTION_NUMBERS[name], operands[left], operands[right], len(nodes)))
        elif name == "constant":
            operands.append(first_constant + len(constants))
            constants.append(left)
        else:
            operands.append(left if name == "feature" else weights[left])
    instructions = np.array(list(gates.instructions), _INSTRUCTION)
    has_angle = ~np.isin(instructions["kind"], WITHOUT_ANGLE)
    instructions["argument"][has_angle] = np.array(operands, "u4")[instructions["argument"][has_angle]]
    tables = (
        np.array(read, "u4"),
        np.array(constants, float),
        np.array(nodes, "u4"),
        np.array(gates.matrices, complex),
        instructions,
    )
    return native.Step.gates(
        gates.qubits, width, features, gates.weights, [table.tobytes() for table in tables]
    )


def _with_gates(job: Job, gates: Gates) -> native.Program:
    mapped = job.mapped

    def with_angles(raw: bytes, width: int) -> bytes:
        assert mapped is not None
        rows = np.frombuffer(raw).reshape(-1, width)
        return np.hstack([rows, host_angles(mapped, rows)]).tobytes()

    step = _gate_step(gates, job.unmapped.width if mapped else job.width)
    program = native.Program(
        job.name, _start(job.given or Zero()), [step], False, job.width, with_angles if mapped else None
    )
    match job.reading:
        case None:
            return program
        case Sums(observables):
            return program.with_observables(observables)
        case Marginal(bits, is_matrix):
            return program.with_marginal(bits, is_matrix)
    assert_never(job.reading)


def compiled_job(job: Job) -> native.Program:
    """The core must be given rows of the job's width, and no other qubit count than the job's."""
    found: native.Program | None = job.cache.get("core")
    if found is None:
        if job.bound is not None:
            found = compiled_job(job.bound[0]).bind(job.bound[1].tobytes())
        elif job.tuned is not None:
            found = _tuned(job.tuned)
        else:
            found = _with_gates(job, job.gates or Gates(job.qubits))
        job.cache["core"] = found
    return found


def _compile(program: Program, readout: Readout | None, stated: int | None) -> native.Program:
    # The core's object refers to a copy, so that it makes no cycle with the program that keeps it.
    twin = dataclasses.replace(program)
    if program.gates is not None:
        made = compiled_job(job_for(program, readout, program.widths(program.gates.qubits)[1], stated))
        return native.Program.by_width(
            program.name, lambda width, qubits: (twin.fit_qubits(width, qubits), made)[1]
        )
    if readout is not None or program.make_gates is not None:
        return native.Program.by_width(
            program.name, lambda width, qubits: compiled_job(job_for(twin, readout, width, qubits or stated))
        )
    if isinstance(program.start, OneHot) and program.start.bits:
        return native.Program.by_width(program.name, lambda width, qubits: _tuned(twin.fitted(width, qubits)))
    return _tuned(program)


def compiled(program: Program, readout: Readout | None = None, stated: int | None = None) -> native.Program:
    """For rows of any width. With a read-out, the qubit count is stated here and not to the core."""
    key = readout and (readout._literal, stated)
    found: native.Program | None = program.kept(key)
    return found or program.keep(key, _compile(program, readout, stated))
