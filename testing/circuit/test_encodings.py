"""The encodings against PennyLane and Qiskit themselves."""

import dataclasses
import functools
import inspect
import math
import pickle

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing.samples import OBJECTS, assert_states, rows_for

qml = pytest.importorskip("pennylane")
qiskit = pytest.importorskip("qiskit")
from qiskit.circuit import library  # noqa: E402
from qiskit.quantum_info import Statevector  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
QUBITS = range(1, 13)


def lopsided(x):
    return np.sin(x[0]) if len(x) == 1 else x[0] * x[0] - 0.5 * x[1]


def multiplied(x):
    return np.prod(1.5 - np.asarray(x))


def options_of(method):
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


def pennylane_state(prepare, qubits):
    return qml.QNode(lambda: (prepare(), qml.state())[1], qml.device("default.qubit", wires=qubits))()


@functools.cache
def namesake(method, qubits, width):
    """Some rows, and the states that the other library makes of them."""
    rows, options, name = rows_for(method, qubits, 2)[:, :width], options_of(method), type(method).__name__
    if method == encodings.AmplitudeEmbedding():
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    if name.endswith("Embedding"):
        template = functools.partial(getattr(qml, name), wires=range(qubits), **options)
        rows = rows.astype(int) if name == "BasisEmbedding" else rows
        return rows, [pennylane_state(functools.partial(template, row), qubits) for row in rows]
    if name == "ZFeatureMap" or qubits == 1:  # Qiskit has no ZZ map on one qubit, where there are no pairs.
        options.pop("entanglement", None)
        circuit = library.z_feature_map(**options | {"feature_dimension": qubits})
    else:
        if not isinstance(method.entanglement, str):
            options["entanglement"] = {1: [(k,) for k in range(qubits)], 2: list(method.entanglement)}
        circuit = library.zz_feature_map(**options | {"feature_dimension": qubits})
    return rows, [Statevector(circuit.assign_parameters(row)).data for row in rows]


def assert_namesake(engine, method, qubits, width=None):
    rows, expected = namesake(method, qubits, width)
    errors = np.linalg.norm(engine.encode(rows, qubits, method).to_numpy() - expected, axis=1)
    assert errors.max() < (2e-6 if engine.precision == "float32" else 1e-12), qubits


@pytest.mark.parametrize(
    "method",
    [
        encodings.AmplitudeEmbedding(),
        encodings.AmplitudeEmbedding(normalize=True),
        *map(encodings.AngleEmbedding, "XYZ"),
        encodings.BasisEmbedding(),
        *map(encodings.IQPEmbedding, (1, 2, 3)),
        encodings.IQPEmbedding(2, []),
        *(encodings.ZFeatureMap(reps=reps) for reps in (1, 2, 5)),
        encodings.ZFeatureMap(reps=2, data_map_func=lopsided),
        *(encodings.ZZFeatureMap(reps=reps) for reps in (1, 2, 3)),
        encodings.ZZFeatureMap(alpha=-0.7),
        encodings.ZZFeatureMap(data_map_func=multiplied),
        *(
            encodings.ZZFeatureMap(reps=3, entanglement=entanglement, data_map_func=function)
            for entanglement in ("linear", "reverse_linear", "pairwise", "circular", "sca")
            for function in (None, lopsided)
        ),
    ],
    ids=lambda method: str(method).split(" at ")[0],
)
def test_from_1_to_12_qubits(any_engine, method):
    for qubits in QUBITS:
        assert_namesake(any_engine, method, qubits)


@pytest.mark.parametrize(
    "method",
    [encodings.AngleEmbedding("Y"), *map(encodings.AmplitudeEmbedding, (0.0, 0.3, 1 - 2j))],
    ids=str,
)
def test_short_rows(any_engine, method):
    for qubits in QUBITS:
        assert_namesake(any_engine, method, qubits, max(qubits - 2, 1))


@pytest.mark.parametrize("qubits", [4, 7, 12])
def test_lists_of_pairs(any_engine, qubits):
    pairs = [(0, 1), (3, 1), (qubits - 1, 0), (0, 1)]
    assert_namesake(any_engine, encodings.IQPEmbedding(2, pairs), qubits)
    for function in (None, lopsided):
        assert_namesake(
            any_engine,
            encodings.ZZFeatureMap(reps=2, entanglement=pairs, alpha=1.5, data_map_func=function),
            qubits,
        )


@pytest.mark.parametrize("method", ["amplitude", "angle", "basis", "phase", "iqp-z", "iqp"])
def test_named_encodings_as_circuits(engine, method):
    qubits = 4
    [row] = rows_for(method, qubits, 1)
    circuit = qiskit.QuantumCircuit(qubits)
    if method == "amplitude":
        circuit.prepare_state(row, normalize=True)
    elif method == "basis":
        circuit.prepare_state(int(row[0]))
    elif method == "angle":
        for k in range(qubits):
            circuit.ry(2 * row[k], k)
    else:
        circuit.h(range(qubits))
        for k in range(qubits):
            circuit.p(row[k], k)
        for angle, i, j in zip(row[qubits:], *np.triu_indices(qubits, 1), strict=False):
            circuit.cp(angle, i, j)
        if method != "phase":
            circuit.h(range(qubits))
    state = engine.encode(row, qubits, method).to_numpy()[0]
    assert np.linalg.norm(state - Statevector(circuit).data) < 2e-6


@pytest.mark.parametrize("name", encodings.__all__)
def test_defaults_are_the_namesakes(name):
    theirs = {
        "ZFeatureMap": library.z_feature_map,
        "ZZFeatureMap": library.zz_feature_map,
        "PauliFeatureMap": library.pauli_feature_map,
    }.get(name)
    parameters = inspect.signature(theirs or getattr(qml, name).__init__).parameters
    ours = options_of(getattr(encodings, name)())
    ours.pop("feature_dimension", None)  # Qiskit needs it, and here the rows tell it.
    assert ours == {option: parameters[option].default for option in ours}


@pytest.mark.parametrize(
    "method",
    [*OBJECTS, encodings.ZZFeatureMap(reps=2, entanglement=[[0, 1]], alpha=1, data_map_func=lopsided)],
    ids=type,
)
def test_objects_are_values(cpu, method):
    cpu.encode(rows_for(method, 2, 1), 2, method)
    copy = pickle.loads(pickle.dumps(method))
    assert copy == method
    assert hash(copy) == hash(method)
    with pytest.raises(AttributeError):
        method.reps = 5


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.cos(x[0]) * x[-1],
        lambda x: x[0] if x[-1] > 0 else -x[0] / 2,
        lambda x: np.max(x) * x[0],
        lambda x: x[0] / np.linalg.norm(x),
        lambda x: np.where(np.all(x > 0), 1.0, 2.0) * x[0],
        lambda x: np.dot(x, [1, 2][: len(x)]),
        lambda x: 0.5,
    ],
)
def test_a_data_map_sees_one_row_at_a_time(engine, place, function):
    method = encodings.ZZFeatureMap(data_map_func=function)
    rows = rows_for(method, 3, 50)
    assert_states(engine.encode(place(rows), 3, method), method, rows)


def test_a_data_map_of_arithmetic_is_called_for_all_rows_at_once(cpu):
    calls = []
    method = encodings.ZZFeatureMap(data_map_func=lambda x: calls.append(1) or np.cos(x).prod())
    cpu.encode(rows_for(method, 3, 1000), 3, method)
    assert len(calls) == 2


def test_faults_of_a_data_map(engine):
    rows = np.array([[1.0, 2], [3, -4]])
    with pytest.raises(ZeroDivisionError):
        engine.encode(rows, 2, encodings.ZFeatureMap(data_map_func=lambda x: 1 / 0))
    with pytest.raises(qdp.InvalidInputError, match="data_map_func must return one real number"):
        engine.encode(rows, 2, encodings.ZFeatureMap(data_map_func=lambda x: 1j * x[0]))
    with pytest.raises(qdp.InvalidInputError, match="row 1"):
        engine.encode(rows, 2, encodings.ZFeatureMap(data_map_func=lambda x: np.log(x[0])))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("AmplitudeEmbedding", "pad_with", np.nan),
        ("AmplitudeEmbedding", "pad_with", "0"),
        ("AmplitudeEmbedding", "normalize", "no"),
        ("AngleEmbedding", "rotation", "W"),
        ("IQPEmbedding", "n_repeats", 0),
        ("IQPEmbedding", "pattern", [(0, 3)]),
        ("IQPEmbedding", "pattern", [(1, 1)]),
        ("IQPEmbedding", "pattern", [(0, 1, 2)]),
        ("IQPEmbedding", "pattern", [(0, -1)]),
        ("ZFeatureMap", "reps", 1.5),
        ("ZFeatureMap", "data_map_func", 3),
        ("ZZFeatureMap", "reps", 10**9),
        ("ZZFeatureMap", "entanglement", "star"),
        ("ZZFeatureMap", "entanglement", [(2, 3)]),
        ("ZZFeatureMap", "alpha", np.inf),
    ],
)
def test_a_bad_option_is_named(cpu, name, option, value):
    with pytest.raises(qdp.InvalidInputError, match=option):
        cpu.encode([1, 0, 1], 3, getattr(encodings, name)(**{option: value}))


def test_amplitude_embedding_is_as_strict_as_its_namesake(engine):
    with pytest.raises(qdp.InvalidInputError, match=r"row 1: .*normalize=True"):
        engine.encode([[0.6, 0.8], [3, 4]], 1, encodings.AmplitudeEmbedding())
    with pytest.raises(qdp.InvalidInputError, match="pad_with"):
        engine.encode([3, 4, 5], 2, encodings.AmplitudeEmbedding(normalize=True))


def by_repeat(repeat):
    return [(0, 1), (2, 1)] if repeat % 2 else [(0, 2)]


@pytest.mark.parametrize("name", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("z", {"alpha": 0.7}),
        ("zz", {"entanglement": {1: [(0,), (2,)], 2: [(0, 1), (2, 0)]}}),
        ("zz", {"entanglement": {1: [(1,), (1,)], 2: [(1, 2)]}, "data_map_func": lopsided}),
        ("zz", {"entanglement": lambda repeat: "linear"}),
        ("zz", {"entanglement": lambda repeat: {1: [(repeat,)], 2: by_repeat(repeat)}, "reps": 3}),
    ],
)
def test_further_options_of_qiskit(name, kind, options):
    circuit = getattr(library, f"{kind}_feature_map")(feature_dimension=3, **options)
    method = getattr(encodings, f"{kind.upper()}FeatureMap")(feature_dimension=3, **options)
    rows = rows_for("angle", 3, 2)
    expected = [
        Statevector(
            circuit.assign_parameters(
                dict(zip(circuit.parameters, row[[each.index for each in circuit.parameters]], strict=True))
            )
        )
        for row in rows
    ]
    engine = qdp.QdpEngine(backend=name, precision="float64")
    assert np.allclose(engine.encode(rows, None, method).to_numpy(), expected)
    assert np.allclose(qdp.torch.encode(torch.tensor(rows), None, method), expected)
    with pytest.raises(qdp.InvalidInputError, match="feature_dimension=3"):
        engine.encode(np.ones((1, 4)), None, method)


def test_amplitudes_without_a_check_of_the_norm(any_engine):
    method = encodings.AmplitudeEmbedding(validate_norm=False)
    assert any_engine.encode([3, 4], None, method).to_numpy().tolist() == [[3, 4]]


@pytest.mark.parametrize("kind", [encodings.ZFeatureMap, encodings.ZZFeatureMap, encodings.PauliFeatureMap])
@pytest.mark.parametrize(
    ("arguments", "keywords"), [((4,), {}), ((4,), {"alpha": 1}), ((4, 2), {}), ((4, 2, "linear", None), {})]
)
def test_a_feature_map_takes_no_positional_argument(kind, arguments, keywords):
    with pytest.raises(qdp.UnsupportedTypeError, match=r"feature_dimension=4.*reps=4"):
        kind(*arguments, **keywords)
