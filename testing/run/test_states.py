"""Every encoding against the oracle, at every size at which a loop or a kernel changes its ways."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing.samples import METHODS, NAMED, OBJECTS, assert_states, rows_for

every_method = pytest.mark.parametrize("method", METHODS, ids=str)
TRANSFORMING = ["iqp", encodings.ZZFeatureMap(reps=2), encodings.IQPEmbedding(n_repeats=3)]


def test_every_encoding_object_is_covered():
    """`PauliFeatureMap` is made of gates, and is tested with the circuits."""
    assert {type(method).__name__ for method in OBJECTS} | {"PauliFeatureMap"} == set(encodings.__all__)


@every_method
def test_each_qubit_count(any_engine, place, method):
    for qubits in range(1, 18):
        # Enough rows to end inside a tile that is not the first.
        rows = rows_for(method, qubits, (9000 >> qubits) + 2, np.float32 if qubits % 2 else np.float64)
        result = any_engine.encode(place(rows), qubits, method)
        assert result.dtype == {"float32": np.complex64, "float64": np.complex128}[any_engine.precision]
        assert_states(result, method, rows)


@pytest.mark.parametrize("method", ["amplitude", "angle", "basis", "iqp"])
def test_a_state_that_threads_share(cpu, method):
    rows = rows_for(method, 19, 1)
    assert_states(cpu.encode(rows, 19, method), method, rows)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("method", [*NAMED, *TRANSFORMING[1:], encodings.IQPEmbedding()], ids=str)
def test_large_states(precision, method):
    engine = qdp.QdpEngine(backend="cuda", precision=precision, cache_limit=0)
    for qubits in range(18, 27):
        rows = rows_for(method, qubits, 3 if qubits < 23 else 1, np.float32)
        assert_states(engine.encode(torch.tensor(rows, device="cuda"), qubits, method), method, rows)
    torch.cuda.empty_cache()


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["amplitude", *TRANSFORMING], ids=str)
def test_the_paths_of_a_smaller_gpu(precision, method, monkeypatch):
    monkeypatch.setenv("QDP_MAX_SHARED_BYTES", "65536")
    monkeypatch.setenv("QDP_MAX_MULTIPROCESSORS", "2")
    monkeypatch.setenv("QDP_MAX_CLUSTER_BLOCKS", "1")
    engine = qdp.QdpEngine(backend="cuda", precision=precision)
    for qubits in (11, 12, 13, 14, 15, 17, 19):
        rows = rows_for(method, qubits, 5, np.float32)
        assert_states(engine.encode(rows, qubits, method), method, rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128, np.uint8])
def test_amplitude_rows_of_any_width(any_engine, place, dtype):
    random = np.random.default_rng(0)
    for width in (1, 2, 3, 7, 63, 64, 65, 784, 1023, 8191, 8194, 40_000, 70_001):
        rows = random.uniform(1, 200, (5, width, 2)).view(complex)[..., 0]
        rows = (rows if np.dtype(dtype).kind == "c" else rows.real).astype(dtype)
        for spare in (0, 2):
            qubits = max((width - 1).bit_length(), 1) + spare
            for method in ("amplitude", encodings.AmplitudeEmbedding(pad_with=3 - 1j)):
                assert_states(any_engine.encode(place(rows), qubits, method), method, rows)


@pytest.mark.parametrize(
    ("dtype", "powers"), [(np.float32, [-42, -30, 20, 37]), (np.float64, [-315, -200, 39, 307])]
)
@pytest.mark.parametrize("qubits", [2, 9, 17, 19])
@pytest.mark.parametrize("multiprocessors", ["1", "9", "999"])
def test_amplitude_at_extreme_scales(
    backend, precision, place, dtype, powers, qubits, multiprocessors, monkeypatch
):
    monkeypatch.setenv("QDP_MAX_MULTIPROCESSORS", multiprocessors)
    engine = qdp.QdpEngine(backend=backend, precision=precision)
    rows = (rows_for("amplitude", qubits, 5) * 10.0 ** np.array([0, *powers])[:, None]).astype(dtype)
    rescaled = np.ldexp(rows.astype(float), -np.frexp(np.abs(rows).max(1, keepdims=True))[1])
    for data in (rows, place(rows)):
        assert_states(engine.encode(data), "amplitude", rescaled)


@pytest.mark.parametrize("method", ["angle", "phase", "iqp-z", "iqp"])
@pytest.mark.parametrize("reach", [1000, 1e7, 1e15, 1e300])
def test_large_angles_keep_their_accuracy(any_engine, method, reach):
    rows = rows_for(method, 12, 4, reach=reach)
    assert_states(any_engine.encode(rows, 12, method), method, rows)


@every_method
def test_a_row_has_the_same_bits_in_any_batch(backend, precision, method):
    engines = [qdp.QdpEngine(backend=backend, precision=precision, threads=threads) for threads in (1, 4)]
    for qubits in (3, 10, 16):
        rows = rows_for(method, qubits, 7)
        whole = engines[0].encode(rows, qubits, method).to_numpy()
        assert np.array_equal(whole, engines[1].encode(rows, qubits, method, validate=False).to_numpy())
        assert np.array_equal(whole[5:6], engines[1].encode(rows[5], qubits, method).to_numpy())


@every_method
@pytest.mark.parametrize(("qubits", "count"), [(2, 5000), (10, 70), (16, 40)])
def test_the_first_bad_row_is_named(engine, place, method, qubits, count):
    good = rows_for(method, qubits, count).astype(np.float32)
    for value in (np.nan, -np.inf):
        rows = good.copy()
        rows[[count - 1, 33, 37], -1] = value
        for data in (rows, place(rows)):
            with pytest.raises(qdp.InvalidInputError, match=r"row 33: .*NaN or infinite") as caught:
                engine.encode(data, qubits, method)
            assert caught.value.row == 33
    unchecked = engine.encode(place(rows), qubits, method, validate=False).to_numpy()
    assert np.array_equal(unchecked[:33], engine.encode(good, qubits, method).to_numpy()[:33])


@pytest.mark.parametrize("index", [-1, 8, 2.5, 2**40, -(2**63), 1e300])
def test_a_bad_basis_index(engine, place, index):
    rows = place(np.array([3, index, 1]))
    with pytest.raises(qdp.InvalidInputError, match="row 1: the index must be a whole number from 0 to 7"):
        engine.encode_batch(rows, 3, "basis")
    assert engine.encode_batch(rows, 3, "basis", validate=False).to_numpy()[[0, 2]].argmax(1).tolist() == [
        3,
        1,
    ]


def test_rows_in_many_chunks(engine):
    """More input than is staged at once. The last row makes narrowing to float32 unsafe."""
    rows = np.tile(rows_for("amplitude", 14, 7), (320, 1))
    rows[-1] *= 1e200
    result = engine.encode(rows).to_torch()
    expected = engine.encode(rows[:7]).to_torch()
    assert (result.view(320, 7, -1) - expected).abs().max() < 1e-8
    rows[[1500, 2200]] = 0
    with pytest.raises(qdp.InvalidInputError, match="row 1500: all values are zero"):
        engine.encode(rows)


@pytest.mark.gpu
@pytest.mark.parametrize("qubits", [20, 23])
def test_a_bad_row_among_long_ones(qubits):
    engine, rows = qdp.QdpEngine(backend="cuda"), torch.rand(5, 1 << qubits, device="cuda")
    alone = engine.encode(rows[4:]).to_torch()
    for value in (0, np.nan, np.inf):
        rows[2], rows[2, -1] = 0, value
        with pytest.raises(qdp.InvalidInputError, match="row 2"):
            engine.encode(rows)
        with pytest.raises(qdp.InvalidInputError, match="row 2"):
            engine.encode(rows[:3])
        assert torch.equal(engine.encode(rows, validate=False).to_torch()[4:], alone)
    circuit = qdp.Circuit(qubits, 1 << qubits, start="amplitude").x(0)
    assert torch.allclose(engine.encode(rows[4:], None, circuit).to_torch().abs().max(), alone.abs().max())
