"""Paged states, and the estimate of memory."""

import itertools

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing import oracle
from testing.samples import METHODS, rows_for
from testing.writers import WRITERS, list_table

REPEATED = [encodings.IQPEmbedding(2), encodings.ZZFeatureMap(reps=3, entanglement="circular")]
PAGED = [
    *(method for method in METHODS if method not in REPEATED),
    encodings.ZZFeatureMap(reps=1, data_map_func=np.prod),
]


def assert_joined(pages, whole):
    joined, whole = torch.cat([page.to_torch() for page in pages], 1), whole.to_torch()
    assert (joined.shape, joined.dtype, joined.device) == (whole.shape, whole.dtype, whole.device)
    assert oracle.error(joined, whole) < oracle.TOLERANCE[whole.dtype]


@pytest.mark.parametrize("method", PAGED, ids=lambda method: str(method)[:40])
def test_joined_pages_equal_the_state(any_engine, place, method):
    for qubits, sizes, count in [(1, [1], 3), (5, [1, 3, 5], 70), (11, [7], 3), (17, [12, 13, 16], 3)]:
        rows = rows_for(method, qubits, count)
        whole = any_engine.encode(rows, qubits, method)
        for size, data in itertools.product(sizes, (rows, place(rows))):
            assert_joined(any_engine.encode_pages(data, qubits, method, page_qubits=size), whole)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("size", [20, 22, 23])
def test_summed_pages_of_a_large_state(precision, size):
    engine = qdp.QdpEngine(backend="cuda", precision=precision)
    rows = rows_for("iqp", 25, 3) * [[1], [1e-3], [0]]
    assert_joined(engine.encode_pages(rows, 25, "iqp", page_qubits=size), engine.encode(rows, 25, "iqp"))


@pytest.mark.gpu
@pytest.mark.large
def test_a_page_that_is_summed_in_several_launches():
    """Without its pairs, iqp is iqp-z."""
    engine, x = qdp.QdpEngine(backend="cuda"), rows_for("angle", 34, 2, reach=0.1)
    [summed], [direct] = (
        engine.encode_pages(rows, 34, method, page_qubits=23, pages=[1 << 10])
        for rows, method in [(np.pad(x, [(0, 0), (0, 561)]), "iqp"), (x, "iqp-z")]
    )
    assert (summed.to_torch() - direct.to_torch()).norm() < 1e-6 < direct.to_torch().norm() / 100


@pytest.mark.parametrize("method", ["amplitude", *map(encodings.AmplitudeEmbedding, (0.5, 2j))], ids=str)
@pytest.mark.parametrize("scale", [1, 1e-200, 3e200, 1j])
def test_short_and_extreme_amplitudes(any_engine, method, scale):
    for width in (3, 40_001):
        rows = np.random.default_rng(0).random((2, width)) * scale
        rows[0, width // 2 :] *= 1e-35
        for size in (11, 16):
            assert_joined(
                any_engine.encode_pages(rows, 17, method, page_qubits=size),
                any_engine.encode(rows, 17, method),
            )


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("name", ["a.npy", "list.parquet"])
def test_amplitudes_from_a_file(engine, tmp_path, name, kept):
    """A file beyond 64 MiB is not kept in memory."""
    rows = rows_for("amplitude", 12 if kept else 22, 3)[:, 5:]
    np.save(tmp_path / name, rows) if name == "a.npy" else WRITERS[name](rows, tmp_path / name)
    assert_joined(engine.encode_pages(tmp_path / name, page_qubits=10 if kept else 21), engine.encode(rows))


def test_a_table_that_can_be_read_only_once(engine):
    rows = rows_for("angle", 6, 9)
    pages = engine.encode_pages(list_table(rows).to_reader(2), 6, "angle", page_qubits=2)
    assert_joined(pages, engine.encode(rows, 6, "angle"))


def test_the_pytorch_back_end():
    rows, engine = rows_for("iqp", 5, 3), qdp.QdpEngine(backend="pytorch")
    assert_joined(
        engine.encode_pages(torch.tensor(rows), 5, "iqp", page_qubits=2), engine.encode(rows, 5, "iqp")
    )


def test_pages_of_forty_qubits_take_little_memory(engine):
    x, number = rows_for("angle", 40, 1, reach=0.3) + np.pi / 4, 2**24 - 3
    [page] = engine.encode_pages(x, 40, "angle", page_qubits=16, pages=[number])
    bits = ((number << 16) + np.arange(1 << 16))[:, None] >> np.arange(40) & 1
    assert np.allclose(page.to_numpy()[0], np.where(bits, np.sin(x), np.cos(x)).prod(1), rtol=1e-5, atol=0)

    empty, hot = engine.encode_pages([2**40 - 1], 40, "basis", page_qubits=16, pages=iter([0, 2**24 - 1]))
    assert (np.count_nonzero(empty), np.flatnonzero(hot).tolist()) == (0, [2**16 - 1])

    last, first = engine.encode_pages([3, 4], 40, page_qubits=16, pages=[2**24 - 1, 0])
    assert (np.count_nonzero(last), np.count_nonzero(first)) == (0, 2)
    assert np.allclose(first.to_numpy()[0, :2], [0.6, 0.8])

    [phases] = engine.encode_pages(x, 40, encodings.IQPEmbedding(), page_qubits=16, pages=[number])
    field = (1 - 2 * bits[:, ::-1]) @ x[0]
    assert np.allclose(
        phases.to_numpy()[0] * 2**20, np.exp(-0.5j * (field + (field**2 - (x**2).sum()) / 2)), atol=2e-6
    )
    assert engine.memory_stats().peak_bytes < 4 << 20


@pytest.mark.parametrize("method", REPEATED, ids=str)
def test_several_repeats_are_refused_at_once(engine, method):
    with pytest.raises(qdp.InvalidInputError, match="needs the whole state"):
        engine.encode_pages(np.ones(40), 40, method, page_qubits=20)
    assert_joined(engine.encode_pages([1, 2], 2, method, page_qubits=2), engine.encode([1, 2], 2, method))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("page_qubits", 0),
        ("page_qubits", 4),
        ("pages", [0, 4]),
        ("pages", [-1]),
        ("pages", 1),
        ("pages", range(2**70)),
    ],
)
def test_a_bad_argument_is_refused_at_once(cpu, name, value):
    with pytest.raises(qdp.InvalidInputError, match=name):
        cpu.encode_pages([1, 2, 3], 3, "angle", **{"page_qubits": 1, name: value})


@pytest.mark.parametrize("method", ["amplitude", "angle", "basis", "iqp"])
def test_a_bad_row_is_named_whichever_page_is_asked_for(engine, method):
    rows = rows_for(method, 4, 9).astype(float)
    rows[7, 0] = np.nan
    with pytest.raises(qdp.InvalidInputError, match="row 7"):
        next(engine.encode_pages(rows, 4, method, page_qubits=1, pages=[5]))


@pytest.mark.parametrize(
    "method", ["amplitude", "angle", "iqp", PAGED[-1]], ids=lambda method: str(method)[:12]
)
@pytest.mark.parametrize(("qubits", "count"), [(3, 5), (10, 1000), (18, 70)])
def test_the_estimate_is_the_measured_peak(any_engine, method, qubits, count):
    any_engine.encode(rows_for(method, qubits, count), qubits, method)
    estimate = qdp.estimate_memory(qubits, count, method, any_engine.precision, backend=any_engine.backend)
    assert estimate == pytest.approx(any_engine.memory_stats().peak_bytes, rel=1e-3)


def test_an_estimate_needs_no_memory():
    assert qdp.estimate_memory(40, 2**40, "basis", backend="cpu") == 2**83
    assert qdp.estimate_memory(20, 1, backend="cuda") == 12 << 20
