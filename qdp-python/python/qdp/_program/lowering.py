"""Hands a program to the core, which checks it and fuses its steps."""

from __future__ import annotations

import dataclasses
from typing import assert_never

import numpy as np

from qdp._extension import native
from qdp._program.angles import host_angles
from qdp._program.program import Hadamards, Normalise, OneHot, Phases, Program, Rotations, Start, Step, Zero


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


def _compile(program: Program) -> native.Program:
    # A copy, so that the program and its compiled form make no cycle.
    twin, on_host, steps, layer = dataclasses.replace(program), program.has_host_angles, [], 0
    for step in program.steps:
        steps.append(_step(step, layer % len(program.layers) if on_host else None))
        layer += isinstance(step, Phases)

    def angles(raw: bytes, width: int) -> bytes:
        return host_angles(twin, np.frombuffer(raw).reshape(-1, width)).tobytes()

    start, data_map = _start(program.start), angles if on_host else None
    return native.Program(program.name, start, steps, program.is_big_endian, program.features, data_map)


def compiled(program: Program) -> native.Program:
    try:
        found: native.Program = program.__dict__["_compiled"]
    except KeyError:
        found = program.__dict__["_compiled"] = _compile(program)
    return found
