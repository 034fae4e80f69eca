"""A stored circuit that has been damaged, and any text as a Pauli word, gives a clear error or a result."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qdp
from qdp import encodings, readouts
from qdp._circuit.shots import with_shots
from qdp._extension import native
from qdp._inputs.arrays import from_numpy
from qdp._run.engines import core_for
from qdp._run.executable import executable_for
from testing.circuits import random_spec, readouts_for, shaped_spec
from testing.noise import noisy_spec

ODD = [
    0,
    1,
    2,
    3,
    41,
    64,
    1024,
    2**32 - 1,
    -1,
    0.5,
    1e308,
    None,
    [],
    [0],
    [0, 0],
    "X",
    "cx",
    "kraus",
    "reset",
    "weight",
    True,
]
ODD += ["coefficients", {"sites": 2}, {"probabilities": []}, {"expectations": [[]]}, {"samples": [0]}]
CIRCUITS = {
    "pure": lambda: random_spec(4, 12).circuit(),
    "noisy": lambda: noisy_spec(3, 5, computed=0.5).circuit(),
    "wide": lambda: shaped_spec("ladder", 44, 1).circuit(),
    "a feature map": lambda: qdp.Circuit(
        44, 44, start=encodings.ZZFeatureMap(reps=1, entanglement=[(0, 43)])
    ),
}


def places(value):
    """Each container, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def texts(circuit):
    for readout in [
        *readouts_for(3)[1::4],
        readouts.Probabilities([2, 0]),
        with_shots(readouts.Expectations(["X0", "Z1 Z2"]), 5),
    ]:
        own = executable_for(circuit._program, readout, circuit.num_features, None)
        yield (own.derivative(True, False) if isinstance(readout, readouts.Probabilities) else own).text


@pytest.mark.parametrize("name", CIRCUITS)
def test_damaged_text(name):
    random, circuit, ran = np.random.default_rng(0), CIRCUITS[name](), 0
    for text in [*texts(circuit)] * 150:
        fields = json.loads(text)
        part = random.choice([*fields])
        for _ in range(random.integers(1, 3)):
            inner = [*places(fields[part])] if isinstance(fields[part], dict | list) else []
            container, key = [(fields, part), *inner][random.integers(len(inner) + 1)]
            container[key] = json.loads(json.dumps(ODD[random.integers(len(ODD))]))
        try:
            program = native.Program(json.dumps(fields), None)
            if (program.state_bits or 99) < 20 and (fields.get("shots") or {"count": 5})["count"] < 100:
                program = program.bind(np.full(circuit.num_weights, 0.5).tobytes())
                rows = from_numpy(
                    np.full((2, circuit.num_features << len(fields.get("derivatives", []))), 0.5)
                )
                core_for(None, True).encode(rows, (program, None, None), 1, None, True, None)
                ran += 1
        except (qdp.InvalidInputError, qdp.OutOfMemoryError):
            pass
    assert ran > 10


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.text("XYZIxy0123456789 \t,*-@²٣", max_size=10) | st.text(max_size=6))
def test_any_text_as_a_word(text):
    """On |0…0⟩, a word is one unless it has an X or a Y."""
    with contextlib.suppress(qdp.InvalidInputError):
        found = qdp.QdpEngine(backend="cpu").measure(
            np.empty((1, 0)), None, qdp.Circuit(50), readout=readouts.Expectations(text)
        )
        assert found.item() == {*text.upper()}.isdisjoint("XY")
