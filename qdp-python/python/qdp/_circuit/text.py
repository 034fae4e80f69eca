"""A program and its measurement as text: the form that the core compiles, and that pickles and exported
graphs hold. `docs/circuit-format.md` describes it."""

from __future__ import annotations

import json
import math
import sys
from typing import Any, assert_never

import numpy as np

from qdp._arguments import check_version
from qdp._circuit import version_1
from qdp._circuit.measurements import (
    Coefficients,
    Estimate,
    Marginal,
    Matrix,
    Measurement,
    Outcomes,
    Sites,
    Sums,
    Term,
)
from qdp._circuit.operations import Operation
from qdp._circuit.program import Derivative, Program
from qdp._circuit.steps import Hadamards, Normalise, OneHot, Pairs, Phases, Rotations, Start, Step, Zero

VERSION = 2
#: JSON has no infinity.
_ANY_NORM = sys.float_info.max


def _start_fields(start: Start) -> dict[str, Any]:
    match start:
        case Zero():
            return {"zero": vars(start)}
        case OneHot():
            return {"one_hot": vars(start)}
        case Normalise(pad, tolerance):
            pair = None if pad is None else (pad.real, pad.imag)
            return {"normalise": {"pad": pair, "tolerance": tolerance and min(tolerance, _ANY_NORM)}}
    assert_never(start)


def _start(fields: dict[str, Any]) -> Start:
    [(kind, own)] = fields.items()
    if kind != "normalise":
        return Zero(**own) if kind == "zero" else OneHot(**own)
    pad, tolerance = own["pad"] and complex(*own["pad"]), own["tolerance"]
    return Normalise(pad, math.inf if tolerance == _ANY_NORM else tolerance)


def _step_fields(step: Step) -> Any:
    match step:
        case Hadamards():
            return "hadamards"
        case Rotations():
            return {"rotations": vars(step)}
        case Phases():
            return {"phases": vars(step) | {"pairs": step.pairs and vars(step.pairs)}}
    assert_never(step)


def _step(fields: Any) -> Step:
    if fields == "hadamards":
        return Hadamards()
    if own := fields.get("phases"):
        return Phases(**own | {"pairs": own["pairs"] and Pairs(**own["pairs"])})
    return Rotations(**fields["rotations"])


def _operation_fields(operation: Operation) -> tuple[Any, ...]:
    if isinstance(operation.argument, str):
        return *operation[:4], {"word": [*operation.argument]}
    if isinstance(operation.argument, tuple):
        words = [[None if letter == "I" else letter for letter in word] for word in operation.argument]
        return *operation[:4], {"words": words}
    return *operation[:4], {"matrix": np.frombuffer(operation.argument, "<f8").reshape(-1, 2).tolist()}


def _operation(fields: tuple[Any, ...]) -> Operation:
    if (own := fields[4]) is not None and "words" in own:
        own = tuple("".join(letter or "I" for letter in word) for word in own["words"])
    elif own is not None:
        own = "".join(own["word"]) if "word" in own else np.array(own["matrix"], "<f8").tobytes()
    return Operation(*fields[:4])._replace(argument=own)


def _term_fields(term: Term) -> tuple[Any, ...]:
    return *term[:2], *(matrix._asdict() for matrix in term[2:])


def _term(fields: tuple[Any, ...]) -> Term:
    return fields[0], fields[1], *[Matrix(**own) for own in fields[2:]]


def _measurement_fields(measurement: Measurement) -> Any:
    if isinstance(measurement, Estimate):
        return _measurement_fields(measurement.of)
    if isinstance(measurement, Coefficients):
        return "coefficients"
    if isinstance(measurement, Sites):
        return {"sites": measurement.bond}
    if isinstance(measurement, Outcomes):
        return {"counts" if measurement.are_counted else "samples": measurement.qubits}
    if isinstance(measurement, Sums):
        return {"expectations": [[*map(_term_fields, each)] for each in measurement.observables]}
    return {"density_matrix" if measurement.is_matrix else "probabilities": measurement.qubits}


def _measurement(fields: Any) -> Any:
    if fields == "coefficients":
        return Coefficients()
    [(kind, own)] = fields.items()
    if kind == "sites":
        return Sites(own)
    if kind == "expectations":
        return Sums(tuple(tuple(map(_term, each)) for each in own))
    return (
        Outcomes(own, kind == "counts")
        if kind in ("samples", "counts")
        else Marginal(own, kind == "density_matrix")
    )


def written(program: Program, measurement: Measurement | None = None) -> str:
    """It holds no data map, no values of weights and nothing of `define`."""
    fields = {
        "version": VERSION,
        "name": program.name,
        "bit_order": "big" if program.is_big_endian else "little",
        "qubits": program.qubits,
        "features": program.features,
        "weights": program.weight_count,
        "start": _start_fields(program.start),
        "layers": [*map(_step_fields, program.steps)],
        "expressions": program.entries,
        "operations": [
            each if each.argument is None else _operation_fields(each) for each in program.operations
        ],
        "readout": measurement and _measurement_fields(measurement),
    }
    if isinstance(measurement, Estimate):
        fields["shots"] = {"count": measurement.shots, "groups": measurement.groups}
    if program.ancillas:
        fields["ancillas"] = program.ancillas
    if program.derivatives:
        fields["derivatives"] = [each._asdict() for each in program.derivatives]
    return json.dumps(fields, separators=(",", ":"), check_circular=False)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def read(text: str) -> tuple[Program, Measurement | None]:
    own = json.loads(
        text, object_hook=lambda fields: {name: _tuples(value) for name, value in fields.items()}
    )
    check_version("circuit", own, VERSION)
    if own["version"] == 1:
        return version_1.from_graph(own)
    program = Program(
        own["name"],
        _start(own["start"]),
        tuple(map(_step, own["layers"])),
        own["bit_order"] == "big",
        own["features"],
        qubits=own["qubits"],
        ancillas=own.get("ancillas", 0),
        weight_count=own["weights"],
        entries=tuple(
            (name, float(left) if name == "constant" else int(left), right)
            for name, left, right in own["expressions"]
        ),
        operations=tuple(map(_operation, own["operations"])),
        derivatives=tuple(Derivative(**each) for each in own.get("derivatives", ())),
    )
    measurement, shots = own["readout"] and _measurement(own["readout"]), own.get("shots")
    return program, Estimate(measurement, shots["count"], shots["groups"]) if shots else measurement
