"""Inputs on which other encoding libraries went wrong, with the right answers."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from numpy.testing import assert_allclose

import qdp
from qdp.encodings import AngleEmbedding, IQPEmbedding, ZZFeatureMap

HALF = np.sqrt(0.5)
CASES = {
    "integer overflow": (np.array([120, 160], np.uint8), "amplitude", [[0.6, 0.8]]),
    "huge float32": (np.array([3e20, 4e20], np.float32), "amplitude", [[0.6, 0.8]]),
    "tiny float64": (np.array([3e-200, 4e-200]), "amplitude", [[0.6, 0.8]]),
    "huge float64": (np.array([3e200, 4e200]), "amplitude", [[0.6, 0.8]]),
    "nearly normalised": (np.array([1.000004, 0]), "amplitude", [[1, 0]]),
    "transposed": (np.array([[3, 5], [4, 12]]).T, "amplitude", [[0.6, 0.8], [5 / 13, 12 / 13]]),
    "odd width": (
        np.array([[1, 2, 2], [2, 3, 6]], np.float32),
        "amplitude",
        [[1 / 3, 2 / 3, 2 / 3, 0], [2 / 7, 3 / 7, 6 / 7, 0]],
    ),
    "imaginary part": (np.array([[1, 1j]]), "amplitude", [[HALF, HALF * 1j]]),
    "bit order": (np.array([0, np.pi / 2]), AngleEmbedding("Y"), [[HALF, HALF, 0, 0]]),
    "PennyLane's IQP": (
        np.array([0.5, 1]),
        IQPEmbedding(),
        [[0.270151 - 0.420735j, 0.438791 + 0.239713j, 0.5, 0.438791 + 0.239713j]],
    ),
    "Qiskit's ZZ": (
        np.array([0.5, 1]),
        ZZFeatureMap(),
        [[0.427862 + 0.143014j, 0.473928 + 0.081527j, 0.589876 + 0.182248j, 0.428851 + 0.012055j]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_right_answer(any_engine, backend, name):
    rows, method, expected = CASES[name]
    before = rows.copy()
    for data in (rows, rows.tolist(), torch.from_numpy(rows).to(backend)):
        assert_allclose(any_engine.encode(data, None, method).to_numpy(), expected, rtol=0, atol=1e-6)
    assert np.array_equal(rows, before)


def test_the_norm_is_taken_in_the_precision_of_the_result(backend):
    state = qdp.QdpEngine(backend=backend, precision="f64").encode(np.ones(2, np.float32)).to_numpy()
    assert abs(np.linalg.norm(state) - 1) < 1e-15


@pytest.mark.parametrize("bad", [[0, 0], [np.nan, 1], [1, np.inf]])
def test_a_row_without_a_state(any_engine, bad):
    with pytest.raises(qdp.InvalidInputError) as caught:
        any_engine.encode([[3, 4], bad])
    assert caught.value.row == 1


def test_more_rows_than_a_grid_dimension(engine):
    assert_allclose(
        engine.encode(np.tile([3, 4], (70_000, 1))).to_numpy()[[0, -1]], [[0.6, 0.8]] * 2, atol=1e-7
    )


@pytest.mark.gpu
@pytest.mark.large
def test_more_than_2_to_the_32_amplitudes():
    qubits, count = 16, 2**16 + 3
    if torch.cuda.mem_get_info()[0] < 36 << 30:
        pytest.skip("needs 36 GiB of GPU memory")
    engine = qdp.QdpEngine(backend="cuda")
    for method, width in {"amplitude": 5, "angle": qubits, "basis": 1, "iqp": 136}.items():
        rows = torch.randint(1, 1000, (count, width), device="cuda")
        last = engine.encode(rows, qubits, method).to_torch()[-2:].clone()
        assert torch.equal(last, engine.encode(rows[-2:], qubits, method).to_torch())


def test_parquet_angles(backend, tmp_path):
    pq.write_table(pa.table({"x": [[0.1, 0.2, 0.3]]}), tmp_path / "a.parquet")
    state = qdp.QdpEngine(backend=backend, precision="f64").encode(tmp_path / "a.parquet", 3, "angle")
    assert state.to_numpy()[0, 0] == pytest.approx(0.9316157966884513, abs=1e-15)


def test_a_null_row_is_never_dropped(engine, tmp_path):
    pq.write_table(pa.table({"x": [None, [3, 4]]}), tmp_path / "a.parquet")
    with pytest.raises(qdp.InvalidInputError, match="null") as caught:
        engine.encode(tmp_path / "a.parquet")
    assert caught.value.row == 0


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_an_index_is_not_rounded_through_float32(engine, dtype):
    state = engine.encode(np.array([2**24 + 1], dtype), 25, "basis").to_torch()
    assert state.real.nonzero().tolist() == [[0, 2**24 + 1]]
