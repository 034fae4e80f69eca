"""Light cones and sweeps: against the oracle with each method forced, and against
Aer's matrix product states where no whole state fits."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings, readouts
from testing.circuit.test_derivatives import assert_derivatives
from testing.circuits import (
    TOLERANCE,
    distance,
    inputs,
    layered_spec,
    readouts_for,
    shaped_spec,
)
from testing.noise import NoisySpec
from testing.wide import local_spec, on_aer

LINEAR = encodings.ZZFeatureMap(reps=2, entanglement="linear")


@pytest.fixture(params=["cones", "sweep"])
def method(request, monkeypatch):
    monkeypatch.setenv("QDP_METHOD", request.param)


def few_readouts(qubits, seed):
    return [each for each in readouts_for(qubits, seed) if each != readouts.Probabilities() or qubits < 5]


def check(device, spec, readout, precision, nestings=("r",), rows=2, each_own=False):
    def exact(*both):
        return (
            spec.values(*both, readout)
            if isinstance(spec, NoisySpec)
            else spec.read(spec.states(*both), readout)
        )

    x, weights = inputs(spec, rows, precision)
    arrays = x, weights + x[:, :1] if each_own else weights
    x, weights = (torch.tensor(each, device=device) for each in arrays)
    values = qdp.torch.measure(x, None, spec.circuit(), readout=readout, weights=weights)
    assert distance(values, exact(x, weights)) < TOLERANCE[precision], readout
    assert_derivatives(device, spec, arrays, readout, nestings, exact)


@pytest.mark.parametrize(("seed", "qubits"), [*enumerate([1, 2, 4, 7, 8, 9, 10, 11])])
def test_each_readout(backend, precision, method, qubits, seed):
    for number, readout in enumerate(few_readouts(qubits, seed)):
        check(
            backend,
            local_spec(qubits, seed),
            readout,
            precision,
            rows=[2, 19, 1][number % 3],
            each_own=seed == 3,
        )


def test_twenty_qubits(engine, method):
    spec = local_spec(20, 4)
    (x, weights), readout = inputs(spec, 1), readouts.Expectations(["Z0", "X7 Y19", "Y3 Z4 X5"])
    whole = engine.encode_batch(x, None, spec.circuit().bind(weights)).to_torch().cpu()
    found = engine.measure(x, None, spec.circuit(), readout=readout, weights=weights)
    assert distance(found, spec.read(whole, readout)) < 1e-5


@pytest.mark.parametrize("seed", range(6))
def test_noise(backend, method, seed):
    for readout in few_readouts(5, seed)[seed % 2 :: 2]:
        check(backend, local_spec(5, seed, is_noisy=True), readout, "float64")


@pytest.mark.parametrize("modes", ["f", "ff", "rr", "fr", "rfr"])
def test_higher_derivatives(backend, method, modes):
    check(backend, local_spec(6, len(modes)), readouts_for(6)[1], "float64", [modes])


def test_a_derivative_by_the_rows_or_the_weights_alone(backend, method):
    spec = local_spec(6, 1)
    x, weights = (torch.tensor(each, device=backend) for each in inputs(spec, 2))

    def mixed(function):
        def by_rows(own):
            return torch.func.jvp(lambda rows: function(rows, own), (x,), (x.cos(),))[1]

        return torch.func.jvp(by_rows, (weights,), (weights.sin(),))[1]

    ours = mixed(lambda rows, own: qdp.torch.measure(rows, None, spec.circuit(), weights=own))
    assert distance(ours, mixed(lambda *both: spec.read(spec.states(*both), readouts.Expectations()))) < 1e-10


def test_a_matrix_as_an_observable(backend, method, monkeypatch):
    spec, matrix = local_spec(8, 2), np.random.default_rng(0).normal(size=(4, 8)).view(complex)
    readout = readouts.Expectations(
        [pytest.importorskip("pennylane").Hermitian(matrix + matrix.conj().T, [5, 1]), "I"]
    )
    engine, (x, weights) = qdp.QdpEngine(backend=backend, precision="float64"), inputs(spec, 3)
    found = engine.measure(x, None, spec.circuit(), readout=readout, weights=weights)
    monkeypatch.setenv("QDP_METHOD", "state")
    assert found == pytest.approx(
        engine.measure(x, None, spec.circuit(), readout=readout, weights=weights), abs=1e-11
    )


@pytest.mark.parametrize(
    ("shape", "qubits", "layers"), [("cz", 100, 3), ("ladder", 120, 2), ("ising", 100, 1)]
)
def test_against_aer(backend, shape, qubits, layers):
    pytest.importorskip("qiskit_aer")
    spec = dataclasses.replace(shaped_spec(shape, qubits, layers), order="little")
    x, weights = (each / 20 for each in inputs(spec, 2))
    words = ["Z0", "X50 Y51", f"X3 Z{qubits - 1}", " ".join(f"Z{k}" for k in range(qubits))]
    circuit = spec.circuit().bind(weights)
    engine = qdp.QdpEngine(backend=backend, precision="float64")
    expected = on_aer(circuit, x, words)
    assert abs(expected[:, -1]).min() > 1e-3
    assert engine.measure(x, None, circuit, readout=readouts.Expectations(words)) == pytest.approx(
        expected, abs=1e-6
    )


def test_a_product_state_of_a_thousand_qubits(any_engine):
    x = np.random.default_rng(0).uniform(0, 0.1, (40, 1024))
    readout = readouts.Expectations([" ".join(f"Z{k}" for k in range(1024)), "X1023"])
    found = any_engine.measure(x, None, encodings.AngleEmbedding(rotation="Y"), readout=readout)
    assert found == pytest.approx(
        np.stack([np.cos(x).prod(1), np.sin(x[:, -1])], 1), abs=TOLERANCE[any_engine.precision]
    )


def test_cones_and_a_sweep_share_a_grid(engine):
    """The long word has no cone that fits, and the whole grid no sweep."""
    grid, circuit = (
        np.arange(1012).reshape(22, 46),
        qdp.Circuit(1012, 1012, start=encodings.AngleEmbedding("Y")),
    )
    circuit.cz(grid[:, :-1].ravel(), grid[:, 1:].ravel()).cz(grid[:-1].ravel(), grid[1:].ravel())
    x = np.random.default_rng(0).uniform(0, 0.2, (2, 1012))
    words = [" ".join(f"Z{k}" for k in grid[5]), *(f"X{k}" for k in range(1012))]
    found = engine.measure(x, None, circuit, readout=readouts.Expectations(words))
    inner = grid[1:-1, 1:-1].ravel()
    assert found[:, 0] == pytest.approx(np.cos(x[:, grid[5]]).prod(1), abs=1e-5)
    around = np.cos(x[:, inner[:, None] + [-46, -1, 1, 46]]).prod(2)
    assert found[:, 1 + inner] == pytest.approx(np.sin(x[:, inner]) * around, abs=1e-5)


def test_a_constant_needs_no_circuit(backend):
    circuit, weights = qdp.Circuit(50, 1, 1), torch.ones(1, device=backend, requires_grad=True)
    readout, x = readouts.Expectations({"I": 2}), torch.ones(3, 1, device=backend)
    found = qdp.torch.measure(x, None, circuit.rx(circuit.weights[0], 0), readout=readout, weights=weights)
    assert (found.tolist(), torch.autograd.grad(found.sum(), weights)[0].item()) == ([[2]] * 3, 0)


@pytest.mark.parametrize("rows", [70, 2500])
def test_a_ladder_of_cnots_has_its_gradients(backend, rows):
    circuit = qdp.Circuit(200, 200, 200)
    circuit.ry(circuit.features * circuit.weights, range(200)).cx(range(199), range(1, 200))
    tensors = [
        torch.rand(size, dtype=torch.float64, device=backend).div(3).requires_grad_()
        for size in [(rows, 200), 200]
    ]
    ours, exact = (
        qdp.torch.measure(tensors[0], None, circuit, weights=tensors[1]),
        torch.mul(*tensors).cos().cumprod(1),
    )
    assert distance(ours, exact) < 1e-11
    for own, other in zip(
        *(torch.autograd.grad(each.square().sum(), tensors) for each in (ours, exact)), strict=True
    ):
        assert distance(own, other) < 1e-10 * other.abs().max()


@pytest.mark.parametrize("shape", ["cz", "ladder"])
def test_the_numbers_of_the_qubits_and_the_batch_change_no_bit(engine, shape):
    spec, numbers = shaped_spec(shape, 60, 2), np.random.default_rng(0).permutation(60)
    gates = [gate._replace(qubits=numbers[gate.qubits].tolist()) for gate in spec.gates]
    x, weights = inputs(spec, 37)
    plain, moved = (
        engine.measure(x, None, own.circuit(), weights=weights)
        for own in (spec, dataclasses.replace(spec, gates=gates))
    )
    assert np.array_equal(plain, moved[:, numbers])
    assert np.array_equal(plain[20:21], engine.measure(x[20:21], None, spec.circuit(), weights=weights))


def test_what_is_outside_the_cone_can_still_be_bad(engine):
    circuit, readout = qdp.Circuit(50, 3, 2), readouts.Expectations(["Z0", "X0"])
    circuit.ry(circuit.features[0], 0).rx(np.sqrt(circuit.features[1]), 9).rx(circuit.weights[0], 20)
    circuit.amplitude_damping(circuit.weights[1], 30)
    for column, value, cause in [(1, -1, "angle is NaN"), (2, np.inf, "finite"), (0, np.nan, "finite")]:
        x = np.ones((40, 3))
        x[33, column] = value
        with pytest.raises(qdp.InvalidInputError, match=f"row 33: .*{cause}"):
            engine.measure(x, None, circuit, readout=readout, weights=[1, 0.5])
        found = qdp.torch.measure(
            torch.tensor(x), None, circuit, readout=readout, weights=torch.ones(2), validate=False
        )
        assert found.isnan().sum(1).tolist() == [2 * (row == 33) for row in range(40)]
    for weights in ([np.nan, 0.5], [1, 1.5]):
        with pytest.raises(qdp.InvalidInputError):
            engine.measure(np.ones((1, 3)), None, circuit, readout=readout, weights=weights)


def test_a_sweep_that_would_take_gigabytes_to_plan_is_not_taken():
    def needed(shape, qubits, layers):
        circuit = shaped_spec(shape, qubits, layers).circuit()
        return qdp.estimate_memory(qubits, 1, circuit, backend="cpu", readout=readouts.Expectations())

    assert 8 << 27 <= needed("cz", 50, 14) < 8 << 28  # Its cones have 27 qubits.
    assert needed("ladder", 1000, 8) < 1 << 30
    with pytest.raises(qdp.OutOfMemoryError, match=r"about ten qubits, needs a density matrix of 1\d qubits"):
        needed("ladder", 60, 14)


def test_what_no_method_holds_is_refused(engine):
    spec = layered_spec(100)
    x, weights = inputs(spec, 2)
    with pytest.raises(
        qdp.OutOfMemoryError, match=r"light cone of the word Z\d+ needs a state of 100 qubits \(2\^103 bytes"
    ):
        engine.measure(x, None, spec.circuit(), weights=weights)
    with pytest.raises(qdp.OutOfMemoryError, match=r"distribution of the qubits .*100 qubits"):
        engine.measure(x, None, LINEAR, readout=readouts.Probabilities())
    with pytest.raises(qdp.OutOfMemoryError, match="overlap needs a state of 100 qubits"):
        qdp.fidelity_kernel(x, None, encodings.ZZFeatureMap(), engine=engine)
    with pytest.raises(qdp.OutOfMemoryError, match="with noise"):
        qdp.fidelity_kernel(x, None, qdp.Circuit(100, 100, start=LINEAR).reset(0), engine=engine)
    with pytest.raises(qdp.OutOfMemoryError, match="784 qubits"):
        engine.measure(np.ones((1, 784)), None, encodings.ZZFeatureMap())
    for call in (
        lambda: engine.encode_batch(x, None, spec.circuit().bind(weights)),
        lambda: engine.encode_batch(x, None, "angle"),
        lambda: qdp.torch.encode(torch.tensor(x), None, "angle"),
        lambda: qdp.torch_ref.encode(x, None, "angle"),
        lambda: qdp.torch_ref.amplitude_encode(x, 100),
        lambda: qdp.QuantumDataLoader().qubits(100),
    ):
        with pytest.raises(qdp.InvalidInputError, match="40"):
            call()
    for call in (lambda: qdp.Circuit(1025), lambda: engine.measure(np.ones((1, 1025)), None, LINEAR)):
        with pytest.raises(qdp.InvalidInputError, match="1024"):
            call()


def test_a_cone_that_does_not_fit_is_named(engine):
    circuit = qdp.Circuit(90).h(range(90))
    for pair in itertools.combinations(range(38), 2):
        circuit.rxx(0.1, *pair).rzz(0.2, *pair)
    with pytest.raises(
        qdp.OutOfMemoryError, match=r"light cone of the word X37 needs a state of 38 qubits \(2\^41 bytes"
    ):
        engine.measure(np.empty((1, 0)), None, circuit, readout=readouts.Expectations(["X37", "X80"]))


def test_the_estimate_of_memory_knows_the_method(backend):
    shallow, deep = shaped_spec("cz", 28, 2).circuit(), layered_spec(28).circuit()
    sizes = [
        qdp.estimate_memory(28, 4, own, backend=backend, readout=readouts.Expectations())
        for own in (shallow, deep)
    ]
    assert sizes[0] < 1 << 20 < 8 << 28 <= sizes[1]
    assert 4 * 4 * 100 <= qdp.estimate_memory(100, 4, LINEAR, backend=backend) < 1 << 22


def test_shots_of_independent_sets_keep_their_correlations(engine):
    circuit = (
        qdp.Circuit(70)
        .h([0, 7, *range(10, 70, 2)])
        .cx([0] * 6, range(1, 7))
        .cx(range(10, 70, 2), range(11, 70, 2))
    )
    readout = readouts.Expectations([*(f"Z{k}" for k in range(70)), "Z10 Z13", "Z10 Z11", "I"])
    found = engine.measure(np.empty((2000, 0)), None, circuit, readout=readout, shots=100, seed=0)
    assert (found[:, :7] == found[:, :1]).all()
    assert np.array_equal(found[:, 10:70:2], found[:, 11:70:2])
    assert (found[:, [8, 9, 71, 72]] == 1).all()
    free = found[:, [0, 7, *range(10, 70, 2), 70]]
    assert np.cov(free.T) == pytest.approx(np.eye(33) / 100, abs=0.0015)


def test_shots_of_a_long_word_and_of_linked_cones(engine):
    x = np.full((3000, 60), 0.1)
    word = readouts.Expectations(" ".join(f"Z{k}" for k in range(60)))
    found, mean = (
        engine.measure(x, None, encodings.AngleEmbedding(), readout=word, shots=50, seed=0),
        np.cos(0.1) ** 60,
    )
    assert (found.mean(), found.var()) == pytest.approx((mean, (1 - mean**2) / 50), rel=0.1)
    with pytest.raises(qdp.OutOfMemoryError, match="share their shots"):
        engine.measure(x, None, LINEAR, shots=50)
