"""QuantumTensor, its exports, and their order with the consumer's CUDA streams."""

import gc

import numpy as np
import pytest
import torch

import qdp

ROWS = [[3, 4, 0], [0, 0, 2]]
STATES = np.array([[0.6, 0.8, 0, 0], [0, 0, 1, 0]])
#: About a tenth of a second of `torch.cuda._sleep`.
CYCLES = 200_000_000


def test_attributes(engine, backend):
    result, device = engine.encode(ROWS), {"cpu": "cpu", "cuda": "cuda:0"}[backend]
    assert (result.shape, len(result), result.num_qubits, result.nbytes) == ((2, 4), 2, 2, 64)
    assert (result.dtype, result.device) == (np.complex64, device)
    assert repr(result) == f"QuantumTensor(shape=(2, 4), num_qubits=2, dtype=complex64, device='{device}')"
    assert result.__dlpack_device__() == result.to_torch().__dlpack_device__()


def test_exports_share_the_memory_and_outlive_the_engine(backend, precision):
    result = qdp.QdpEngine(backend=backend, precision=precision).encode(ROWS)
    capsules = [result.__dlpack__(), result.__dlpack__(max_version=(1, 0))]
    assert [repr(capsule).split('"')[1] for capsule in capsules] == ["dltensor", "dltensor_versioned"]
    tensors = [result.to_torch(), torch.from_dlpack(result), *map(torch.from_dlpack, capsules)]
    del result
    gc.collect()
    assert len({tensor.data_ptr() for tensor in tensors}) == 1
    assert tensors[0].data_ptr() % 256 == 0
    while tensors:
        assert np.allclose(tensors.pop().cpu(), STATES)


def test_the_last_export_releases_the_memory(engine):
    result = engine.encode(ROWS)
    holders = [result.__dlpack__(), result.__dlpack__(max_version=(1, 3)), result.to_torch()]
    del result
    while holders:
        assert engine.memory_stats().in_use_bytes > 0
        holders.pop()
    assert engine.memory_stats().in_use_bytes == 0


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it uses keywords of NumPy 2.1")
def test_numpy(engine, backend):
    result = engine.encode(ROWS)
    for array in (result.to_numpy(), np.asarray(result), np.from_dlpack(result, device="cpu")):
        assert np.allclose(array, STATES)
        assert np.shares_memory(array, result.to_numpy()) == (backend == "cpu")
    assert not np.shares_memory(np.array(result), result.to_numpy())
    assert np.asarray(result, np.complex128).dtype == np.complex128
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(result, np.complex128, copy=False)


def test_jax(engine):
    jax = pytest.importorskip("jax")
    result = engine.encode(ROWS)
    array = jax.numpy.from_dlpack(result)
    assert array.unsafe_buffer_pointer() == result.to_torch().data_ptr()
    assert np.allclose(array, STATES)


@pytest.mark.gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")
    engine = qdp.QdpEngine(backend="cuda")
    result, out = engine.encode(ROWS), cupy.zeros((2, 4), "complex64")
    array = cupy.from_dlpack(result)
    engine.encode(ROWS, out=out)
    assert array.data.ptr == result.to_torch().data_ptr()
    assert np.allclose(array.get(), STATES)
    assert np.allclose(out.get(), STATES)


def test_a_copy_on_request(engine):
    result = engine.encode(ROWS)
    copy = torch.from_dlpack(result.__dlpack__(max_version=(1, 0), copy=True))
    assert copy.data_ptr() != result.to_torch().data_ptr()
    assert torch.equal(copy, result.to_torch())


def test_impossible_requests(engine, backend):
    own = {"dl_device": (2, 0)} if backend == "cpu" else {"dl_device": (1, 0), "copy": False}
    for request in ({"stream": 0}, {"stream": -2}, {"dl_device": (2, 77)}, own):
        with pytest.raises(BufferError):
            engine.encode(ROWS).__dlpack__(**request)


@pytest.fixture
def gpu():
    """An engine that has loaded its kernels, and two streams. Loading a kernel waits for the whole GPU."""
    engine, rows = qdp.QdpEngine(backend="cuda"), torch.ones(256, 1024, device="cuda")
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    for stream in streams:
        with torch.cuda.stream(stream):
            for data in (rows, rows.cpu()):
                engine.encode(data).to_torch().clone().real.mul_(2).fill_(1)
    rows.clone().fill_(1).neg_()
    torch.cuda.synchronize()
    return engine, rows, *streams


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["cuda", "cpu"])
def test_memory_is_not_reused_while_a_consumer_may_still_read_it(gpu, source):
    engine, rows, side, _ = gpu
    other = (-rows).to(source)
    states = engine.encode(rows).to_torch()
    address = states.data_ptr()
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
        copy = states.clone()
    del states
    again = [engine.encode(other, validate=False).to_torch() for _ in range(3)]
    torch.cuda.synchronize()
    assert address in [tensor.data_ptr() for tensor in again]
    assert (copy == 1 / 32).all()
    assert (again[0] == -1 / 32).all()


@pytest.mark.gpu
@pytest.mark.parametrize("export", [qdp.QuantumTensor.to_torch, torch.from_dlpack])
def test_input_and_result_keep_their_place_in_the_callers_streams(gpu, export):
    engine, rows, producer, consumer = gpu
    with torch.cuda.stream(producer):
        torch.cuda._sleep(CYCLES)
        rows.neg_()
        result = engine.encode(rows, validate=False)
        rows.fill_(float("nan"))
    with torch.cuda.stream(consumer):
        copy = export(result).clone()
    torch.cuda.synchronize()
    assert (copy == -1 / 32).all()


@pytest.mark.gpu
def test_out_keeps_its_place_in_the_callers_stream(gpu):
    engine, rows, side, _ = gpu
    host, out = rows.cpu(), torch.zeros(256, 1024, dtype=torch.complex64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
        before = out.clone()
        engine.encode(host, out=out, validate=False)
        after = out.clone()
    torch.cuda.synchronize()
    assert (before == 0).all()
    assert (after == 1 / 32).all()


@pytest.mark.gpu
def test_to_torch_before_torch_has_used_the_gpu(run_python):
    program = """
        import qdp
        result = qdp.QdpEngine(backend="cuda").encode([3, 4])
        print(round(result.to_torch().abs().sum().item(), 3))
    """
    assert run_python(program) == "1.4"
