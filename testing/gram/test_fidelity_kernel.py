"""Fidelity kernels, and their scikit-learn transformer."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import qdp
from qdp import encodings, readouts
from qdp.sklearn import QuantumFeatures, QuantumKernel
from testing import oracle
from testing.samples import METHODS, rows_for
from testing.writers import WRITERS, list_table


def exact(method, x, y, qubits):
    return (oracle.states(method, x, qubits) @ oracle.states(method, y, qubits).mH).abs().numpy() ** 2


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("free", [1 << 30, 20_000, 1])
def test_every_encoding_in_tiles_of_any_size(any_engine, method, free, monkeypatch):
    monkeypatch.setattr("qdp._gram.device.Device.room", lambda *_: free)
    x, y = rows_for(method, 6, 23), rows_for(method, 6, 9)
    tolerance = 3e-6 if any_engine.precision == "float32" else 1e-12
    square, oblong = (
        qdp.fidelity_kernel(x, other, method, num_qubits=6, engine=any_engine) for other in (None, y)
    )
    assert square.dtype == oblong.dtype == any_engine.precision
    assert np.array_equal(square, square.T)
    assert (square.diagonal() == 1).all()
    assert np.abs(square - exact(method, x, x, 6)).max() < tolerance
    assert np.abs(oblong - exact(method, x, y, 6)).max() < tolerance


@pytest.mark.parametrize("runs_on", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sources(runs_on, tmp_path):
    rows, engine = rows_for("iqp", 3, 12), qdp.QdpEngine(backend=runs_on)
    WRITERS["list.parquet"](rows, tmp_path / "a.parquet")
    tensor = torch.tensor(rows, device="cuda" if runs_on == "cuda" else "cpu")
    for data in (
        rows.tolist(),
        rows.reshape(12, 2, 3),
        list_table(rows).to_reader(),
        tmp_path / "a.parquet",
        tensor,
    ):
        matrix = qdp.fidelity_kernel(data, encoding_method="iqp", engine=engine)
        assert isinstance(matrix, torch.Tensor if data is tensor else np.ndarray)
        assert np.allclose(matrix.tolist(), exact("iqp", rows, rows, 3), atol=3e-6)
    assert matrix.device == tensor.device


def test_hundreds_of_qubits(engine):
    x = rows_for("angle", 301, 5, reach=0.05)
    expected = (np.cos(x[:, None] - x) ** 2).prod(2)
    assert np.allclose(qdp.fidelity_kernel(x, None, "angle", engine=engine), expected, atol=1e-4)
    assert np.allclose(qdp.fidelity_kernel([[3, 4]], [[1, 0]], num_qubits=300, engine=engine), 0.36)
    indices = np.array([2**62, 2**62 + 1])
    assert qdp.fidelity_kernel(indices, indices, "basis", num_qubits=300, engine=engine).tolist() == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("method", ["amplitude", *map(encodings.AmplitudeEmbedding, (0, 0.3 - 1j))], ids=str)
def test_short_complex_amplitudes(engine, method):
    x = rows_for("angle", 10, 6).view(complex)
    assert np.allclose(
        qdp.fidelity_kernel(x, None, method, num_qubits=7, engine=engine), exact(method, x, x, 7), atol=3e-6
    )


@pytest.mark.parametrize("method", ["amplitude", "angle", "basis", "iqp"])
def test_a_bad_row_is_named(engine, method, monkeypatch):
    monkeypatch.setattr("qdp._gram.device.Device.room", lambda *_: 3000)
    x = rows_for(method, 3, 50).astype(float)
    x[41, -1] = np.nan
    with pytest.raises(qdp.InvalidInputError, match="row 41:") as caught:
        qdp.fidelity_kernel(x, None, method, num_qubits=3, engine=engine)
    assert caught.value.row == 41


def test_bad_arguments():
    for arguments, message in [
        (([[1, 2]], [[1, 2, 3]]), "must be alike"),
        (([[1, 2]], None, "iqp"), "no qubit count"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            qdp.fidelity_kernel(*arguments)


def test_a_progress_bar_on_request(capsys):
    for progress in (False, True):
        qdp.fidelity_kernel([[1, 2]], progress=progress)
        assert ("100%" in capsys.readouterr().err) == progress


@pytest.mark.gpu
def test_tf32_does_not_reach_the_products(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    x = rows_for("iqp", 8, 256, reach=0.2)
    assert np.abs(qdp.fidelity_kernel(x, None, "iqp") - exact("iqp", x, x, 8)).max() < 3e-6
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_qiskits_kernel(engine):
    kernels = pytest.importorskip("qiskit_machine_learning.kernels")
    from qiskit.circuit.library import zz_feature_map

    x, y = rows_for("angle", 4, 7), rows_for("angle", 4, 5)
    theirs = kernels.FidelityStatevectorKernel(feature_map=zz_feature_map(4)).evaluate(x, y)
    assert np.allclose(qdp.fidelity_kernel(x, y, encodings.ZZFeatureMap(), engine=engine), theirs, atol=3e-6)


def test_pennylanes_kernel(engine):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("default.qubit", wires=3))
    def overlap(a, b):
        qml.IQPEmbedding(a, range(3), 2)
        qml.adjoint(qml.IQPEmbedding)(b, range(3), 2)
        return qml.probs()

    x, y = rows_for("angle", 3, 4), rows_for("angle", 3, 3)
    theirs = qml.kernels.kernel_matrix(x, y, lambda a, b: overlap(a, b)[0])
    assert np.allclose(qdp.fidelity_kernel(x, y, encodings.IQPEmbedding(2), engine=engine), theirs, atol=3e-6)


@pytest.mark.parametrize(
    ("name", "c", "scores"),
    [("linearly_separable_10d", 10, [1, 49 / 60]), ("mnist_3-5_10d-250", 1, [0.992, 0.952])],
)
def test_the_scores_of_bowles_ahmed_and_schuld(public_data, precision, name, c, scores):
    """arXiv 2403.07059."""
    sets = [
        np.loadtxt(public_data / "qml-benchmarks" / f"{name}_{part}.csv", delimiter=",")
        for part in ("train", "test")
    ]
    kernel = QuantumKernel(encodings.IQPEmbedding(), precision=precision)
    model = make_pipeline(MinMaxScaler((-np.pi / 2, np.pi / 2)), kernel, SVC(kernel="precomputed", C=c))
    model.fit(sets[0][:, :-1], sets[0][:, -1])
    assert [model.score(rows[:, :-1], rows[:, -1]) for rows in sets] == scores


@pytest.mark.parametrize("kind", [QuantumKernel, QuantumFeatures])
def test_a_row_of_zeros_is_refused(kind):
    with pytest.raises(qdp.InvalidInputError, match=r"row 1: it is all zeros.*constant feature"):
        kind().fit_transform([[1, 1], [0, 0]])


def checks_that_need_a_row_of_zeros(estimator):
    is_amplitude = estimator.encoding_method == "amplitude"
    return {"check_estimators_dtypes": "its whole numbers include a row of zeros"} if is_amplitude else {}


@parametrize_with_checks(
    [
        QuantumKernel(),
        QuantumKernel("angle", precision="float64"),
        QuantumKernel(encodings.ZZFeatureMap(), shots=1000),
        QuantumFeatures(),
        QuantumFeatures(encodings.IQPEmbedding(), readout=readouts.DensityMatrix(0)),
    ],
    expected_failed_checks=checks_that_need_a_row_of_zeros,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_parallel_search_and_a_pickle():
    x, y = load_iris(return_X_y=True)
    grid = {
        "quantumkernel__scale": [0.1, 9],
        "quantumkernel__encoding_method": ["angle", encodings.ZZFeatureMap(reps=1)],
    }
    search = GridSearchCV(
        make_pipeline(QuantumKernel(), SVC(kernel="precomputed")), grid, cv=3, n_jobs=2
    ).fit(x, y)
    assert search.best_score_ > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(x), search.predict(x))


@pytest.mark.filterwarnings("error")
def test_flat_data_is_one_sample_where_single_values_mean_nothing():
    assert np.allclose(qdp.fidelity_kernel([3, 4], [4, 3]), [[0.9216]])
    assert np.allclose(qdp.fidelity_kernel(torch.tensor([3.0, 4]), [[4, 3], [1, 0]]), [[0.9216, 0.36]])
    assert np.allclose(qdp.fidelity_kernel([0, 1], [1, 1], "angle", num_qubits=2), [[np.cos(1) ** 2]])
    assert np.array_equal(qdp.fidelity_kernel([0, 1], [1, 1], "basis", num_qubits=1), [[0, 0], [1, 1]])


def test_other_flat_data_is_refused():
    with pytest.raises(qdp.InvalidInputError, match=r"reshape\(-1, 1\).*reshape\(1, -1\)"):
        qdp.fidelity_kernel([0, 1], None, "angle")


def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame({"a": [3.0, 1], "b": [4.0, 0]})
    frame[["b", "a"]].to_csv(tmp_path / "a.csv", index=False)
    for other in (frame[["b", "a"]], tmp_path / "a.csv"):
        assert np.allclose(qdp.fidelity_kernel(frame, other), [[1, 0.36], [0.36, 1]])
    assert np.allclose(qdp.fidelity_kernel(frame, frame.set_axis(["a", "c"], axis=1)).diagonal(), 1)
    with pytest.raises(qdp.InvalidInputError, match=r"'b' is at another position.*columns"):
        qdp.fidelity_kernel(frame, frame.set_axis(["b", "c"], axis=1))


def test_the_estimator_follows_the_precision_of_its_input():
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.pipeline import make_pipeline

    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (1000, 2))
    y = np.sin(2 * x).prod(1) + random.normal(0, 0.2, 1000)
    model = make_pipeline(qdp.sklearn.QuantumKernel("angle"), KernelRidge(alpha=1e-6, kernel="precomputed"))
    assert model.fit(x, y).score(x, y) > 0.85
    assert model[0].transform(x[:2].astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("readout", "names", "values"),
    [
        (None, ["X0", "Y0", "Z0", "X1", "Y1", "Z1"], [0, 0, 1, 1, 0, 0]),
        (readouts.Expectations(), ["Z0", "Z1"], [1, 0]),
        (readouts.Expectations(["X1 Z0", "Y1"]), ["Z0 X1", "Y1"], [1, 0]),
        (readouts.Expectations(["Z0", {"X1": 2}]), ["observable0", "observable1"], [1, 2]),
        (readouts.Probabilities(), ["p_00", "p_01", "p_10", "p_11"], [0.5, 0, 0.5, 0]),
        (readouts.DensityMatrix(1), ["rho_0_0_real", "rho_0_0_imag", "rho_0_1_real"], [0.5, 0] * 4),
    ],
)
def test_features_and_their_names(readout, names, values):
    model = QuantumFeatures("angle", readout=readout, scale=[0, np.pi]).set_output(transform="pandas")
    frame = model.fit_transform(pd.DataFrame({"a": [7.0], "b": [0.25]}))
    assert [*frame.columns[: len(names)]] == names
    assert np.allclose(frame, [values])


@pytest.mark.parametrize("kind", [QuantumKernel, QuantumFeatures])
def test_a_scale_for_each_feature(kind):
    x = rows_for("angle", 3, 5)
    assert np.allclose(
        kind("angle", scale=[1, 2, 0]).fit_transform(x), kind("angle").fit_transform(x * [1, 2, 0])
    )
    for scale in ([1, 2], [[1, 2, 3]], [1, 2, np.nan], "2", None, 1j, [1, [2], 3], {}):
        with pytest.raises(qdp.InvalidInputError, match="scale must be"):
            kind("angle", scale=scale).fit(x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "kernel"), [(QuantumKernel, "precomputed"), (QuantumFeatures, "rbf")])
def test_a_search_over_an_encodings_options(kind, kernel):
    method, name = encodings.ZZFeatureMap(feature_dimension=4), kind.__name__.lower()
    grid = {f"{name}__encoding_method__reps": [1, 3], f"{name}__encoding_method__alpha": [0.1, 30]}
    search = GridSearchCV(make_pipeline(kind(method), SVC(kernel=kernel)), grid, cv=2).fit(
        *load_iris(return_X_y=True)
    )
    reps = search.best_params_[f"{name}__encoding_method__reps"]
    assert search.best_estimator_[0].encoding_method == encodings.ZZFeatureMap(
        reps=reps, alpha=0.1, feature_dimension=4
    )
    assert method == encodings.ZZFeatureMap(feature_dimension=4)
    assert (
        kind()
        .set_params(encoding_method__reps=5, encoding_method=method)
        .get_params()["encoding_method__reps"]
        == 5
    )
    with pytest.raises(ValueError, match="has no options"):
        kind().set_params(encoding_method__reps=1)


def test_an_estimator_with_shots():
    x = rows_for("angle", 2, 9)
    first, second, other = (
        QuantumKernel("angle", shots=8, random_state=seed).fit_transform(x) for seed in (0, 0, 1)
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    assert np.array_equal(8 * first, (8 * first).round())
