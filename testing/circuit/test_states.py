"""Seeded random circuits against the gate-by-gate oracle: states and read-outs, at every size that takes a
path of its own."""

import math

import numpy as np
import pytest
import torch

import qdp
from qdp import _methods, encodings, readouts
from qdp._run.executable import executable_for
from testing import oracle
from testing.circuits import (
    GATE_NAMES,
    TOLERANCE,
    Gate,
    Spec,
    distance,
    inputs,
    layered_spec,
    random_spec,
    readouts_for,
)
from testing.samples import METHODS, rows_for

#: Idle slots, one warp, one block, several passes; on the CPU rows in lanes, and then tiles.
SIZES = [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16]
MAPPED = encodings.ZZFeatureMap(
    reps=2, entanglement="sca", data_map_func=lambda x: math.sin(x[0]) + x[-1] / 2
)


def assert_circuit(engine, spec, x, weights, others=()):
    circuit, tolerance = spec.circuit(), TOLERANCE[engine.precision]
    expected = spec.states(torch.tensor(x, device=engine.backend.replace("pytorch", "cpu")), weights)
    assert (
        oracle.error(engine.encode(x, encoding_method=circuit.bind(weights)).to_torch(), expected) < tolerance
    )
    for readout in others:
        actual = engine.measure(x, encoding_method=circuit, weights=weights, readout=readout)
        assert distance(actual, spec.read(expected, readout)) < tolerance, readout


@pytest.mark.parametrize("name", GATE_NAMES)
def test_each_gate(any_engine, name):
    for seed in range(2):
        spec = random_spec(5, 6, seed, [name])
        assert_circuit(any_engine, spec, *inputs(spec, 3))


@pytest.mark.parametrize("qubits", SIZES)
def test_random_circuits(any_engine, qubits):
    for seed in range(3 if qubits < 13 else 1):
        spec = random_spec(qubits, 60, seed)
        assert_circuit(
            any_engine, spec, *inputs(spec, (600 >> qubits) + 2 + 9 * seed), readouts_for(qubits, seed)
        )


@pytest.mark.parametrize("qubits", [2, 7, 13])
@pytest.mark.parametrize("names", ["cx swap ry", "cx rz p cp rzz crz h global_phase", "cx x ccx cswap"])
def test_circuits_that_fuse_far(any_engine, qubits, names):
    spec = random_spec(qubits, 150, 0, names.split())
    assert_circuit(any_engine, spec, *inputs(spec, 3), readouts_for(qubits)[:2])


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("qubits", [3, 8, 12, 14, 18])
def test_layers(any_engine, qubits, start):
    spec = layered_spec(qubits, 2, start)
    assert_circuit(any_engine, spec, *inputs(spec, 9 if qubits < 14 else 1), [readouts.Expectations()])


@pytest.mark.gpu
@pytest.mark.large
def test_a_large_state(precision):
    spec = random_spec(22, 40)
    assert_circuit(qdp.QdpEngine(precision=precision), spec, *inputs(spec, 2), readouts_for(22)[1::3])


@pytest.mark.parametrize("names", [["h", "t", "cx"], ["sx", "cz", "rx", "ch", "rzz"]], ids=str)
def test_a_thousand_gates_keep_the_bound(any_engine, names):
    spec = random_spec(5, 1000, 0, names)
    assert_circuit(any_engine, spec, *inputs(spec, 2))


def test_large_angles_are_reduced_in_double(engine):
    spec = Spec(
        2,
        1,
        1,
        [
            Gate("h", [0]),
            Gate("crx", [0, 1], lambda _, x, w: [x[0] * w[0]]),
            Gate("rzz", [0, 1], lambda _, x, w: [x[0]]),
        ],
    )
    assert_circuit(engine, spec, np.array([[1e9 + 0.1], [1e100]]), np.array([3.0]))


@pytest.mark.parametrize(
    "start", [*METHODS, MAPPED, encodings.AngleEmbedding("Z")], ids=lambda start: str(start)[:60]
)
def test_every_start(any_engine, start):
    order = "big" if _methods.program_of(start).is_big_endian else "little"
    for qubits in (3, 6):
        x = rows_for(start, qubits, 5)
        spec = random_spec(
            qubits, 10, start=start, features=x.shape[1], order=order, uses_features=start != "basis"
        )
        assert_circuit(any_engine, spec, x, inputs(spec, 1)[1], readouts_for(qubits)[:1])
        states = oracle.states(start, x, qubits)
        for readout in readouts_for(qubits):
            assert (
                distance(any_engine.measure(x, qubits, start, readout=readout), spec.read(states, readout))
                < TOLERANCE[any_engine.precision]
            )


@pytest.mark.parametrize("qubits", [1, 3, 7, 12, 14])
def test_gates_on_given_states(any_engine, qubits):
    x = np.random.default_rng(0).normal(size=(3, 2 * max((1 << qubits) - 3, 2))).view(complex)
    spec = random_spec(qubits, 30, start="amplitude", features=x.shape[1], uses_features=False)
    assert_circuit(any_engine, spec, x, inputs(spec, 1)[1], readouts_for(qubits)[1::2])


def test_the_pytorch_back_end(precision):
    engine = qdp.QdpEngine(backend="pytorch", precision=precision)
    for start, features in [(None, 3), ("amplitude", 11), ("angle", 4), (MAPPED, 4)]:
        spec = random_spec(4, 40, start=start, features=features)
        assert_circuit(engine, spec, *inputs(spec, 3), readouts_for(4))


def test_no_features(engine):
    spec = random_spec(3, 20, features=0)
    x, weights = inputs(spec, 4)
    assert_circuit(engine, spec, x, weights, readouts_for(3))
    circuit = spec.circuit().bind(weights)
    assert [len(batch) for batch in engine.stream(x, encoding_method=circuit, batch_size=3)] == [3, 1]
    loader = qdp.QuantumDataLoader(batch_size=3, encoding_method=circuit).backend(engine.backend)
    assert (next(iter(loader)).shape, [*map(len, loader.source(x))]) == ((3, 8), [3, 1])
    assert engine.measure(torch.empty(4, 0, device=engine.backend), encoding_method=circuit).shape == (4, 3)


@pytest.mark.parametrize("qubits", [2, 7, 11, 14])
def test_a_row_has_the_same_bits_in_any_batch(backend, qubits):
    spec, engine = random_spec(qubits, 30), qdp.QdpEngine(backend=backend, threads=3)
    (x, weights), alone = inputs(spec, 37), qdp.QdpEngine(backend=backend, threads=1)
    circuit = spec.circuit().bind(weights)
    assert np.array_equal(
        engine.encode(x, None, circuit).to_numpy()[11:12], alone.encode(x[11], None, circuit).to_numpy()
    )
    for readout in readouts_for(qubits):
        every, one = (
            own.measure(rows, None, circuit, readout=readout) for own, rows in [(engine, x), (alone, x[11])]
        )
        assert np.array_equal(every[11:12], one)


def test_a_product_state_needs_no_whole_state(engine):
    x = np.random.default_rng(0).uniform(0, 3, (5, 40))
    circuit = qdp.Circuit(40, 40, start=encodings.AngleEmbedding("Y")).h(7)
    z = engine.measure(x, None, circuit, readout=readouts.Expectations(["Z0 Z39", "Z7"]))
    assert np.allclose(z, np.stack([np.cos(x[:, 0]) * np.cos(x[:, 39]), np.sin(x[:, 7])], 1), atol=1e-6)
    zeros = engine.measure(x, None, "angle", readout=readouts.Probabilities([39, 2]))[:, 1]
    assert np.allclose(zeros, (np.sin(x[:, 39]) * np.cos(x[:, 2])) ** 2, atol=1e-6)
    x[3, 20] = np.inf
    with pytest.raises(qdp.InvalidInputError, match="row 3"):
        engine.measure(x, None, "angle", readout=readouts.DensityMatrix(0))


def spelled(qubits, order, *layers):
    return Spec(qubits, qubits, 0, [gate for layer in layers for gate in layer], order=order)


@pytest.mark.parametrize("order", ["little", "big"])
def test_the_shapes_of_built_in_encodings_reach_their_kernels(any_engine, order):
    def each(name, scale=None):
        return [
            Gate(name, [k], lambda _, x, w, k=k: [] if scale is None else [scale * x[k]]) for k in range(4)
        ]

    def zz(shift):
        return [
            gate
            for i, j in [(0, 1), (3, 1)]
            for gate in (
                Gate("cx", [i, j]),
                Gate("p", [j], lambda _, x, w, i=i, j=j: [2 * (shift - x[i]) * (shift - x[j])]),
                Gate("cx", [i, j]),
            )
        ]

    iqp = [*each("h"), *each("rz", 1), Gate("rzz", [0, 2], lambda _, x, w: [x[0] * x[2]])]
    for is_tuned, layers in [
        (True, [each("ry", 1)]),
        (True, [each("h"), each("p", 0.5)] * 3),
        (True, [each("h"), each("p", 2), zz(math.pi)] * 2),
        (True, [iqp, iqp]),
        (False, [each("ry", 1)[:3], each("rx", 1)[3:]]),
        (False, [each("h"), each("p", 2), zz(3.14159265)] * 2),
        (False, [each("h"), each("p", 2), zz(math.pi)[:-1]]),
        (False, [iqp, iqp[:-1]]),
        (False, [iqp, [Gate("global_phase", [], lambda *_: [0.1])]]),
    ]:
        spec = spelled(4, order, *layers)
        assert executable_for(spec.circuit()._program, None, 4, None).core.has_gates != is_tuned
        assert_circuit(any_engine, spec, *inputs(spec, 3))


@pytest.mark.parametrize(
    "spell", [lambda circuit, angle: circuit.ry(angle, 0), lambda circuit, angle: circuit.h(0).p(angle, 0)]
)
def test_a_factor_that_would_overflow_by_itself(any_engine, spell):
    circuit, plain = qdp.Circuit(1, 1), qdp.Circuit(1, 1)
    spell(circuit, circuit.features[0] * 1e200 * 1e200), spell(plain, 0.0)
    np.testing.assert_allclose(
        *(any_engine.encode([0.0], None, each).to_numpy() for each in (circuit, plain))
    )


@pytest.mark.parametrize(("features", "weights"), [(2, 3), (5, 0), (1, 0)])
def test_a_spelled_out_encoding_with_features_or_weights_to_spare(engine, features, weights):
    circuit, x = qdp.Circuit(2, features, weights), np.linspace(0.1, 1, 3 * features).reshape(3, -1)
    circuit.ry(2 * circuit.features[:2], range(min(features, 2)))
    expected = engine.encode(np.pad(x, [(0, 0), (0, 1)])[:, :2], None, "angle").to_numpy()
    actual = engine.encode(x, None, circuit.bind(np.ones(weights))).to_numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-6)
