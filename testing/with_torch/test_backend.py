"""`qdp.torch_ref`, the back end that runs on it, and what steers "auto"."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings, torch_ref
from testing import oracle
from testing.circuit.test_encodings import lopsided
from testing.inputs.test_arrays import LAYOUTS
from testing.run.test_extreme_values import CASES
from testing.samples import METHODS, NAMED, assert_states, joined, rows_for
from testing.writers import WRITERS, list_table

MORE = [
    *map(encodings.AngleEmbedding, "YZ"),
    encodings.IQPEmbedding(2, [(1, 0), (0, 1)]),
    encodings.ZFeatureMap(reps=2, data_map_func=lopsided),
    encodings.ZZFeatureMap(reps=3, entanglement="sca", alpha=0.7, data_map_func=lopsided),
]


@pytest.fixture
def engine(backend, precision, monkeypatch):
    if backend == "cpu":
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    return qdp.QdpEngine(backend="pytorch", precision=precision)


@pytest.mark.parametrize("method", [*METHODS, *MORE], ids=lambda method: str(method).split(" at ")[0])
def test_every_encoding(engine, backend, method):
    for qubits in (1, 2, 5, 10)[method in MORE :]:
        rows = rows_for(method, qubits, 7)
        result = engine.encode(rows, qubits, method)
        assert result.device.startswith(backend)
        assert_states(result, method, rows)
    assert np.allclose(
        joined(engine.stream(rows, qubits, method, batch_size=3)), result.to_numpy(), atol=1e-7
    )
    assert torch.from_dlpack(result).data_ptr() == result.to_torch().data_ptr()


def test_inputs(engine, tmp_path):
    rows = rows_for("amplitude", 3, 9)
    WRITERS["list.parquet"](rows, tmp_path / "a.parquet")
    for data in (*(arrange(rows) for arrange in LAYOUTS.values()), list_table(rows), tmp_path / "a.parquet"):
        assert_states(engine.encode(data), "amplitude", rows)
        assert len(joined(engine.stream(data, batch_size=4))) == 9
    for data, method, expected in CASES.values():
        assert np.allclose(engine.encode(data, None, method).to_numpy(), expected, atol=1e-6)


def test_errors(engine):
    for data, method in [([[3, 4], [0, 0]], "amplitude"), ([[1], [np.nan]], "angle"), ([[1], [2]], "basis")]:
        with pytest.raises(qdp.InvalidInputError) as caught:
            list(engine.stream(data, 1, method, batch_size=1))
        assert caught.value.row == 1
    with pytest.raises(qdp.InvalidInputError, match="takes rows of 3 values, but these have 2"):
        engine.encode([1, 2], 3, "angle")
    with pytest.raises(qdp.InvalidInputError, match=r"qdp\.torch"):
        engine.encode(torch.ones(2, requires_grad=True))
    with pytest.raises(qdp.OutOfMemoryError):
        engine.encode(np.ones((64, 1)), 40)


@pytest.mark.parametrize("method", NAMED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_reference(backend, method, dtype):
    x = torch.tensor(rows_for(method, 4, 3, reach=1000 if dtype == torch.float32 else 10)).to(dtype)
    options = {"enable_zz": False} if method == "iqp-z" else {}
    named = getattr(torch_ref, f"{method.removesuffix('-z')}_encode")(x, 4, device=backend, **options)
    assert (named.dtype, named.device.type) == (dtype.to_complex(), backend)
    assert torch.equal(named, torch_ref.encode(x.to(backend), 4, method))
    assert oracle.error(named, oracle.states(method, x, 4)) < oracle.TOLERANCE[named.dtype]


@pytest.mark.parametrize("method", [name for name in NAMED if name != "basis"])
def test_the_reference_has_second_derivatives(method):
    x = torch.tensor(rows_for(method, 2, 2), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: torch_ref.encode(x, 2, method), x)
    assert torch.autograd.gradgradcheck(lambda x: torch_ref.encode(x, 2, method), x)


def test_force_backend_steers_auto():
    usual = qdp.get_backend()
    try:
        for forced in (qdp.Backend.PYTORCH, "CPU"):
            qdp.force_backend(forced)
            assert qdp.QdpEngine().backend == qdp.get_backend() == forced.lower()
            assert qdp.QdpEngine(backend="cpu").backend == "cpu"
        assert next(iter(qdp.QuantumDataLoader(num_qubits=2))).device == "cpu"
    finally:
        qdp.force_backend(None)
    assert qdp.get_backend() is usual


def test_without_the_extension(run_python):
    program = """
        import sys, warnings
        sys.modules["qdp._native"] = None
        import numpy, qdp, qdp.torch, torch
        with warnings.catch_warnings(record=True) as caught:
            engine = qdp.QdpEngine()
        assert "extension cannot be loaded" in str(caught[0].message)
        numpy.save("a.npy", numpy.ones((5, 2)))
        loader = qdp.QuantumDataLoader(batch_size=3).backend("pytorch")
        loader.source("a.npy", labels=range(5)).shuffle()
        assert sorted(numpy.concatenate([labels for _, labels in loader])) == [0, 1, 2, 3, 4]
        assert qdp.QdpBenchmark().backend("pytorch").qubits(2).batches(2).run_latency().duration_sec > 0
        assert qdp.torch.encode(torch.ones(2, requires_grad=True)).requires_grad
        try:
            qdp.QdpEngine(backend="cpu")
        except qdp.DeviceError:
            states = engine.encode("a.npy", 2, qdp.encodings.ZZFeatureMap())
            print(engine.backend, qdp.is_cuda_available(), states.shape)
    """
    assert run_python(program) == "pytorch False (5, 4)"
