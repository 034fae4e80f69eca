"""The kernels that make matrices of fidelities, and where their results go."""

import numpy as np
import pandas as pd
import pytest
import torch

import qdp
from qdp import encodings
from testing import oracle
from testing.circuits import inputs, random_spec
from testing.samples import rows_for

ZZ = encodings.ZZFeatureMap()


def fidelities(left, right):
    return ((left @ right.mH).abs() ** 2).cpu().numpy()


def assert_matrix(engine, method, qubits, x, y, tolerance=3e-6):
    left, right = (oracle.states(method, rows, qubits, engine.backend) for rows in (x, x if y is None else y))
    matrix = qdp.fidelity_kernel(x, y, method, num_qubits=qubits, engine=engine)
    assert np.abs(matrix - fidelities(left, right)).max() < (tolerance if matrix.dtype == "f4" else 1e-12)
    assert 0 <= matrix.min() <= matrix.max() <= 1
    if y is None:
        assert np.array_equal(matrix, matrix.T)
        assert (matrix.diagonal() == 1).all()
    return matrix


@pytest.mark.parametrize("method", ["amplitude", "angle", "phase", ZZ], ids=str)
@pytest.mark.parametrize(
    ("qubits", "rows", "columns"),
    [
        (1, 3, 1),
        (2, 1, 65),
        (3, 193, 129),
        (5, 1700, None),
        (4, 130, 1601),
        (9, 200, None),
        (13, 131, None),
        (14, 3, 5),
        (10, 23, None),
        (10, 1, 300),
        (11, 197, None),
        (11, 700, None),
        (17, 1, None),
        (17, 6, None),
    ],
)
def test_every_shape_of_tile(any_engine, method, qubits, rows, columns):
    x, y = (count and rows_for(method, qubits, count, reach=0.3) for count in (rows, columns))
    assert_matrix(any_engine, method, qubits, x, y)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 31, 33, 190, 195, 4097, 12_300])
@pytest.mark.parametrize("kinds", ["rr", "rc", "cr", "cc"])
def test_amplitudes_of_every_width(any_engine, width, kinds):
    random = np.random.default_rng(width)
    x, y = (random.random((rows, width, 2)) @ [1, 1j] for rows in (5, 14))
    x, y = (rows.real if kind == "r" else rows for rows, kind in zip((x, y), kinds, strict=True))
    assert_matrix(any_engine, "amplitude", width.bit_length(), x, y)


@pytest.mark.parametrize("method", [ZZ, encodings.ZZFeatureMap(reps=1)], ids=str)
@pytest.mark.parametrize("qubits", [8, 12, 16])
def test_rows_that_lie_close_together(engine, method, qubits):
    x = rows_for(method, qubits, 1) + rows_for(method, qubits, 12, reach=0.03 / qubits)
    for y in (None, x.copy()):
        assert np.median(assert_matrix(engine, method, qubits, x, y, 5e-6)) > 0.5


@pytest.mark.parametrize("width", [100, 191, 3000, 60_001, 1_000_003])
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sums_of_equal_terms(name, width):
    """Their rounding errors do not cancel. A spike also leaves the other values few bits of a fixed-point
    form."""
    x = np.ones((24, width))
    x[:, 0] = np.linspace(1, 1.5 * width**0.5, len(x))
    assert_matrix(qdp.QdpEngine(backend=name), "amplitude", width.bit_length(), x, x.copy(), 1e-5)


@pytest.mark.parametrize("width", [2047, 3072, 60_001, 1_000_003])
def test_sums_of_equal_terms_in_few_rows(engine, width):
    x = np.ones((5, width)) * (1 + 2j)
    x[:, 0] = np.linspace(1, 1.5 * width**0.5, len(x))
    for rows in (x, x.real):
        assert_matrix(engine, "amplitude", width.bit_length(), rows, rows.copy(), 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [100, 3000, 60_001])
def test_sums_of_equal_terms_in_whole_tiles(width):
    x = np.ones((1500, width), np.float32)
    x[:, 0] = np.linspace(1, 1.5 * width**0.5, len(x))
    assert_matrix(qdp.QdpEngine(backend="cuda"), "amplitude", width.bit_length(), x, x.copy(), 1e-5)


def test_a_thousand_qubits_that_lie_close_together(engine):
    x = 1 + rows_for("angle", 1000, 9, reach=0.02)
    expected = (np.cos(x[:, None] - x) ** 2).prod(2)
    assert expected.min() > 0.5
    assert np.abs(qdp.fidelity_kernel(x, x.copy(), "angle", engine=engine) - expected).max() < 3e-6


def test_rows_that_are_not_normalised_are_clipped(engine):
    method = encodings.AmplitudeEmbedding(validate_norm=False)
    matrix = qdp.fidelity_kernel([[50, 0, 0, 0]], [[0.01, 0, 0, 0], [9, 0, 0, 1]], method, engine=engine)
    assert np.allclose(matrix, [[0.25, 1]])


@pytest.mark.parametrize("name", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("names", [["ry", "h", "cx", "x"], ["rx", "ry", "t"], ["rx", "cry", "rzz"]])
@pytest.mark.parametrize("start", [None, "angle", "amplitude"])
def test_real_product_and_general_circuits(name, names, start):
    spec = random_spec(
        3, 12, names=names, features=8 if start == "amplitude" else 3, start=start, order="little"
    )
    spec.gates = [gate._replace(controls=()) for gate in spec.gates[3:]]
    x, weights = inputs(spec, 9)
    matrix = qdp.fidelity_kernel(x, None, spec.circuit(), weights=weights, engine=qdp.QdpEngine(backend=name))
    assert np.abs(matrix - fidelities(*[spec.states(x, weights)] * 2)).max() < 3e-6


def test_a_product_circuit_needs_no_whole_state(engine):
    circuit, x = qdp.Circuit(40, 40), rows_for("angle", 40, 4, reach=0.2)
    for qubit, feature in enumerate(circuit.features):
        circuit.rx(2 * feature, qubit)
    assert np.allclose(
        qdp.fidelity_kernel(x, None, circuit, engine=engine), (np.cos(x[:, None] - x) ** 2).prod(2), atol=3e-6
    )


@pytest.mark.parametrize("method", ["angle", ZZ], ids=str)
@pytest.mark.parametrize("name", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tiles_reach_every_kind_of_out(name, method, precision, tmp_path, monkeypatch):
    for constant, value in {"_UNIT": 7, "_WORK": {True: 1, False: 1}, "_LIBRARY_SIDE": 3}.items():
        monkeypatch.setattr(f"qdp._gram.matrix.{constant}", value)
    x, engine = rows_for(method, 3, 20), qdp.QdpEngine(backend=name, precision=precision)
    expected = fidelities(*[oracle.states(method, x, 3)] * 2)
    wide = torch.full(
        (22, 25), -1, dtype=getattr(torch, precision), device="cuda" if name == "cuda" else "cpu"
    )
    mapped = np.lib.format.open_memmap(tmp_path / "k.npy", "w+", precision, (20, 20))
    for out in (
        np.empty((20, 20), precision),
        mapped,
        torch.empty(20, 20, dtype=wide.dtype),
        wide[1:-1, 3:-2],
    ):
        for y in (None, x):
            out[...] = np.nan
            assert qdp.fidelity_kernel(x, y, method, engine=engine, out=out) is out
            assert np.allclose(out.tolist(), expected, atol=3e-6)
    assert (wide == -1).sum() == 22 * 25 - 400


def test_a_wrong_out_is_refused_and_left_alone():
    x = np.ones((3, 3), np.float32)
    for out, message in [
        (np.ones((3, 2), "f4"), "must be float32 of shape"),
        (np.ones((3, 3), "i4"), "must be float32 of shape"),
        (np.ones((3, 3), ">f4"), "must be float32 of shape"),
        (np.ones((3, 3), "f4", "F"), "row-major"),
        (torch.ones(3).expand(3, 3), "row-major"),
        (np.broadcast_to(np.float32(1), (3, 3)), "read-only"),
        (torch.ones(3, 3, requires_grad=True), "requires grad"),
        (x, "shares memory"),
        (torch.from_numpy(x), "shares memory"),
        ([[1] * 3] * 3, "not list"),
    ]:
        with pytest.raises(qdp.QdpError, match=message):
            qdp.fidelity_kernel(x, None, "angle", out=out)
        assert all(value == 1 for row in out for value in row)


def test_the_precision():
    x = [[3, 4], [4, 3]]
    assert qdp.fidelity_kernel(x).dtype == np.float32
    for options in ({"precision": "float64"}, {"out": np.empty((2, 2))}):
        assert qdp.fidelity_kernel(x, **options)[0, 1] == pytest.approx(0.9216, abs=1e-15)
    with pytest.raises(qdp.InvalidInputError, match="the engine's is float32"):
        qdp.fidelity_kernel(x, precision="float64", engine=qdp.QdpEngine())


def test_columns_and_nulls():
    frame = pd.DataFrame({"a": pd.array([3, None], "Float64"), "name": ["u", "v"], "b": [4.0, 1]})
    matrix = qdp.fidelity_kernel(frame, frame, columns=["a", "b"], null_handling="fill_zero")
    assert np.allclose(matrix, [[1, 0.64], [0.64, 1]])


@pytest.mark.torch_cache
def test_a_matrix_that_cannot_fit_is_refused_before_any_row_is_checked(engine, place):
    for x in (np.full((2_000_000, 1), np.nan), place(np.full((2_000_000, 1), np.nan))):
        with pytest.raises(qdp.OutOfMemoryError, match=r"out=.*QuantumFeatures"):
            qdp.fidelity_kernel(x, None, "angle", engine=engine)


def test_shots(engine, place, monkeypatch):
    monkeypatch.setattr("qdp._gram.shots._DRAWN_ENTRIES", 4000)
    rows = rows_for("angle", 2, 150, reach=0.7)
    exact = qdp.fidelity_kernel(rows, None, "angle", engine=engine)
    for x in (rows, place(rows)):
        square, again, other, oblong = (
            np.array(qdp.fidelity_kernel(x, y, "angle", engine=engine, shots=100, seed=seed).tolist())
            for y, seed in [(None, 1), (None, 1), (None, 2), (x, None)]
        )
        assert np.array_equal(square, square.T)
        assert np.array_equal(square, again)
        assert (square.diagonal() == 1).all()
        assert not np.array_equal(square, other)
        for matrix in (square, oblong):
            assert np.allclose(100 * matrix, (100 * matrix).round(), atol=1e-4)
            assert abs((matrix - exact).mean()) < 3e-3
            assert ((matrix - exact) ** 2).mean() == pytest.approx(
                (exact * (1 - exact)).mean() / 100, rel=0.1
            )


def test_the_same_bits_on_any_number_of_threads():
    x = rows_for(ZZ, 14, 20)
    first, second = (
        qdp.fidelity_kernel(x, None, ZZ, engine=qdp.QdpEngine(backend="cpu", threads=count))
        for count in (1, 3)
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize("bits", ["128", "256"])
def test_narrower_vectors(run_python, bits):
    program = """
        import numpy as np, qdp
        x, worst = np.random.default_rng(0).random((210, 7)) / 2, 0
        for precision in ("float32", "float64"):
            engine = qdp.QdpEngine(backend="cpu", precision=precision)
            for method in ("amplitude", "angle", qdp.encodings.ZZFeatureMap()):
                states = engine.encode(x, None, method).to_numpy().astype(complex)
                matrix = qdp.fidelity_kernel(x, None, method, engine=engine)
                worst = max(worst, np.abs(matrix - np.abs(states @ states.conj().T) ** 2).max())
        print(worst)
    """
    assert float(run_python(program, QDP_MAX_VECTOR_BITS=bits)) < 3e-6


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [{"QDP_MAX_SHARED_BYTES": "100000"}, {"QDP_MAX_MULTIPROCESSORS": "1"}])
def test_a_smaller_gpu(limit, monkeypatch):
    monkeypatch.setenv(*limit.popitem())
    x = rows_for(ZZ, 1, 1)[0] + rows_for(ZZ, 13, 400, reach=0.01)
    assert_matrix(qdp.QdpEngine(backend="cuda"), ZZ, 13, x, None, 1e-5)


@pytest.mark.gpu
def test_a_tensor_result_stays_on_its_gpu_and_stream():
    x = torch.tensor(rows_for(ZZ, 6, 700), device="cuda")
    expected = qdp.fidelity_kernel(x, None, ZZ)
    with torch.cuda.stream(torch.cuda.Stream()), torch.profiler.profile() as profile:
        late = torch.zeros_like(x)
        torch.cuda._sleep(50_000_000)
        is_same = (qdp.fidelity_kernel(late.copy_(x), None, ZZ) == expected).all()
        torch.cuda.synchronize()
    assert is_same
    assert not [event.name for event in profile.events() if "DtoH" in event.name]
