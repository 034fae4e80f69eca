"""Shots: their statistics against exact values, their independence, and their seeds.

Each bound is five standard errors or a p-value of 1e-6, and each seed is fixed.
"""

import math
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats

import qdp
from qdp.readouts import BlochVectors, DensityMatrix, Expectations, Probabilities, Samples
from testing.circuits import inputs, random_spec, readouts_for
from testing.noise import noisy_spec
from testing.run.test_measure import each_engine  # noqa: F401

ROWS = 2000


def nothing(rows=ROWS):
    return np.empty((rows, 0))


def ghz(qubits):
    return qdp.Circuit(qubits).h(0).cx(range(qubits - 1), range(1, qubits))


def fixed(spec):
    """The circuit of one row, and that row many times."""
    x, weights = inputs(spec, 1)
    return spec.circuit().bind(weights), np.repeat(x, ROWS, 0)


def assert_distribution(counts, chances):
    """Neighbours are pooled until about 50 are expected."""
    expected = chances / chances.sum() * counts.sum()
    pools = np.unique(
        ((expected.cumsum() - expected / 2) // 50).clip(0, counts.sum() // 50 - 1), return_inverse=True
    )[1]
    assert stats.chisquare(*(np.bincount(pools, own) for own in (counts, expected))).pvalue > 1e-6


def assert_independent(*columns):
    correlations = np.corrcoef(columns) - np.eye(len(columns))
    assert abs(correlations).max() < 5 / math.sqrt(len(columns[0]))


@pytest.mark.parametrize("shots", [1, 13, 1000, 10**9, 10**15])
@pytest.mark.parametrize("seed", [0, 1])
def test_means_and_covariances_of_words(backend, shots, seed):
    engine, (circuit, x) = (
        qdp.QdpEngine(backend=backend, precision="float64"),
        fixed(random_spec(5, 50, seed)),
    )
    letters = ["Z0", "X1", "Y3", "Z4"]
    pairs = [f"{a} {b}" if a != b else "I" for a in letters for b in letters]
    means, products = (
        engine.measure(x[:1], None, circuit, readout=Expectations(own))[0] for own in (letters, pairs)
    )
    drawn = engine.measure(x, None, circuit, readout=Expectations(letters), shots=shots, seed=seed)
    scaled = (drawn - means) * math.sqrt(shots)
    assert abs(scaled.mean(0)).max() < 5 / math.sqrt(ROWS)
    assert abs(
        scaled.T @ scaled / ROWS - products.reshape(4, 4) + np.outer(means, means)
    ).max() < 5 * math.sqrt(2 / ROWS)


@pytest.mark.parametrize("readout", readouts_for(4)[:5], ids=str)
@pytest.mark.parametrize("seed", [0, 1])
def test_every_readout_has_its_mean(each_engine, readout, seed):  # noqa: F811
    spec = random_spec(4, 40 * seed, seed, **({"start": "amplitude", "features": 9} if seed else {}))
    x, weights = inputs(spec, 100)
    options = {"encoding_method": spec.circuit(), "readout": readout, "weights": np.tile(weights, (100, 1))}
    errors = each_engine.measure(x, shots=10_000, seed=1, **options) - each_engine.measure(x, **options)
    assert 5e-4 < errors.std() < 0.011
    assert abs(errors.mean(0)).max() < 5e-3


@pytest.mark.parametrize("shots", [3, 40, 1000, 10**6])
@pytest.mark.parametrize("chance", [0.002, 0.3, 0.9])
def test_counts_are_binomial(engine, shots, chance):
    circuit = qdp.Circuit(1).ry(2 * math.asin(math.sqrt(chance)), 0)
    drawn = engine.measure(nothing(20_000), None, circuit, readout=Probabilities(), shots=shots, seed=2)
    counts = np.bincount(np.rint(drawn[:, 1].astype(float) * shots).astype(int), minlength=shots + 1)
    assert_distribution(counts, stats.binom.pmf(np.arange(shots + 1), shots, chance))


@pytest.mark.parametrize(("qubits", "shots"), [(1, 1), (3, 5), (4, 100), (6, 50), (9, 300), (9, 600)])
def test_samples_and_frequencies_follow_the_probabilities(each_engine, qubits, shots):  # noqa: F811
    (circuit, x), read = (
        fixed(random_spec(qubits + 1, 20)),
        np.random.default_rng(0).permutation(qubits + 1)[1:],
    )
    exact = each_engine.measure(x[:1], None, circuit, readout=Probabilities(read))[0].astype(float)
    options = {"encoding_method": circuit, "shots": shots, "seed": 3}
    samples = each_engine.measure(x[:200], readout=Samples(read), **options)
    assert (samples.shape, samples.dtype) == ((200, shots), np.int64)
    assert_distribution(np.bincount(samples.ravel(), minlength=len(exact)), exact)
    counts = np.rint(each_engine.measure(x[:200], readout=Probabilities(read), **options) * shots).astype(int)
    assert (counts.sum(1) == shots).all()
    assert_distribution(counts.sum(0), exact)


def test_the_words_of_a_ghz_state_are_equal_in_every_draw(each_engine):  # noqa: F811
    drawn = each_engine.measure(nothing(), None, ghz(8), shots=100, seed=0)
    assert (drawn == drawn[:, :1]).all()
    assert drawn.mean(1).std() == pytest.approx(0.1, rel=0.08)


def test_words_of_z_are_one_group_whatever_else_is_read(engine):
    readout = Expectations(["Z0 X1", "Z0", "X0 Z1", "Z1", {"I": 2, "Z0 Z1": 0.5}])
    drawn = engine.measure(nothing(), None, ghz(2), readout=readout, shots=10, seed=0)
    assert np.array_equal(drawn[:, 1], drawn[:, 3])
    assert (drawn[:, 4] == 2.5).all()


@pytest.mark.parametrize("shots", [3, 100])
def test_rows_groups_shots_and_calls_are_independent(each_engine, shots):  # noqa: F811
    def drawn(readout, seed):
        return each_engine.measure(nothing(), None, ghz(2), readout=readout, shots=shots, seed=seed)

    first, samples = drawn(BlochVectors(), 0)[:, 0], drawn(Samples(), 0)
    assert_independent(*first.T, *drawn(BlochVectors(), 1)[:, 0].T, *np.roll(first, 1, 0).T)
    assert_independent(*samples.T[:3], np.roll(samples[:, 0], 1))
    assert not np.array_equal(drawn(Samples(), None), drawn(Samples(), None))


@pytest.mark.parametrize("readout", [BlochVectors(), Samples()], ids=str)
def test_a_seed_gives_the_same_draws_for_any_parts_threads_and_source(
    backend, readout, tmp_path, monkeypatch
):
    spec = random_spec(10, 100)
    x, weights = inputs(spec, 600)
    np.save(tmp_path / "rows.npy", x)

    def drawn(data, threads=3):
        engine = qdp.QdpEngine(backend=backend, threads=threads)
        return engine.measure(data, None, spec.circuit(), readout=readout, weights=weights, shots=20, seed=7)

    expected = drawn(x, 1)
    for data in (x, tmp_path / "rows.npy", pa.table([*x.T], names=[*"abc"]), iter(np.split(x, [7, 300]))):
        assert np.array_equal(drawn(data), expected)
    monkeypatch.setattr("qdp._run.measure._PART_VALUES", 999)
    assert np.array_equal(drawn(torch.tensor(x, device=backend)).cpu(), expected)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_an_impossible_outcome_is_never_drawn(any_engine, is_noisy):
    """The gates and their inverse leave only rounding on the other outcomes."""
    spec = random_spec(4, 30)
    (x, weights), circuit = inputs(spec, 50), qdp.Circuit(4, 3)
    there = spec.circuit().bind(weights)
    circuit.append(there).append(there.inverse()).append(ghz(4)).phase_damping(0.5, [0] * is_noisy)
    drawn = any_engine.measure(x, None, circuit, readout=Probabilities(), shots=10**15, seed=0)
    assert not drawn[:, 1:-1].any()
    assert {*any_engine.measure(x, None, circuit, readout=Samples(), shots=999, seed=0).ravel()} == {0, 15}


@pytest.mark.parametrize("readout", [BlochVectors(), Probabilities([2, 0])], ids=str)
def test_noise_and_readout_errors(engine, readout):
    spec = noisy_spec(3, 20, strength=0.2)
    (circuit, x), weights = fixed(spec), inputs(spec, 1)[1]
    assert "readout_error" in circuit.count_ops()
    drawn = engine.measure(x, None, circuit, readout=readout, shots=100, seed=0)
    assert abs(drawn.mean(0) - spec.values(x[:1], weights, readout)[0].numpy()).max() < 5 / math.sqrt(
        100 * ROWS
    )


@pytest.mark.parametrize("readout", [BlochVectors(), Probabilities(), Samples()], ids=str)
def test_bad_rows(each_engine, readout):  # noqa: F811
    spec = random_spec(2, 30)
    x, weights = inputs(spec, 3)
    x[1, 0], options = (
        math.nan,
        {"encoding_method": spec.circuit().bind(weights), "readout": readout, "shots": 5},
    )
    with pytest.raises(qdp.InvalidInputError, match="row 1"):
        each_engine.measure(x, **options)
    drawn = each_engine.measure(x, validate=False, **options).reshape(3, -1)
    assert ((drawn == -1) if readout == Samples() else np.isnan(drawn)).mean(1).tolist() == [0, 1, 0]


def test_what_is_refused(engine):
    for shots in (0, -1, 2.5, "10", True, 2**60):
        with pytest.raises(qdp.InvalidInputError, match="shots must be a whole number"):
            engine.measure(nothing(1), None, ghz(2), shots=shots)
    for options in ({"readout": Samples()}, {"readout": DensityMatrix(0), "shots": 1}):
        with pytest.raises(qdp.InvalidInputError, match="shots"):
            engine.measure(nothing(1), None, ghz(2), **options)
    with pytest.raises(qdp.OutOfMemoryError, match="samples need"):
        engine.measure(nothing(), None, ghz(2), readout=Samples(), shots=10**12)


def test_the_transformer():
    x = np.random.default_rng(0).random((200, 3))
    exact = qdp.sklearn.QuantumFeatures("angle").fit_transform(x)
    model = pickle.loads(pickle.dumps(qdp.sklearn.QuantumFeatures("angle", shots=100, random_state=0).fit(x)))
    assert np.array_equal(model.transform(x), model.transform(x))
    assert 0.05 < (model.transform(x) - exact).std() < 0.1
    listed = qdp.sklearn.QuantumFeatures("angle", readout=Samples(), shots=2).fit(x)
    assert (listed.transform(x).dtype, [*listed.get_feature_names_out()]) == (np.int64, ["shot0", "shot1"])
