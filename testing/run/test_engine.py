"""The engine's arguments, errors, memory and threads."""

import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import qdp
from testing.samples import METHODS, assert_states, rows_for


def test_settings(backend):
    engine = qdp.QdpEngine(0, "F64", backend.upper(), threads=2, cache_limit=0)
    for each in (engine, pickle.loads(pickle.dumps(engine))):
        assert (each.backend, each.device_id, each.precision) == (backend, 0, "float64")
        each.encode([1, 2], encoding_method="IQP-Z")
        assert each.memory_stats().cached_bytes == 0


@pytest.mark.filterwarnings("error")
def test_auto_takes_the_gpu_if_there_is_one():
    assert qdp.QdpEngine().backend == ("cuda" if qdp.is_cuda_available() else "cpu")


def test_cuda_never_falls_back():
    with pytest.raises(qdp.DeviceError):
        qdp.QdpEngine(device_id=999, backend="cuda")


@pytest.mark.gpu
def test_auto_warns_of_a_driver_that_it_cannot_use(run_python):
    program = """
        import warnings, qdp
        with warnings.catch_warnings(record=True) as caught:
            print(qdp.QdpEngine().backend, caught[0].message)
    """
    assert run_python(program, CUDA_VISIBLE_DEVICES="").startswith('cpu qdp is using backend="cpu", because')


@pytest.mark.parametrize(
    ("name", "value"),
    [("device_id", -1), ("precision", "half"), ("backend", "tpu"), ("threads", 0), ("cache_limit", 1.5)],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(qdp.InvalidInputError, match=name):
        qdp.QdpEngine(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("num_qubits", value) for value in (0, -1, 41, 2**70, 2.0, True, "2")),
        *(("encoding_method", value) for value in ("fourier", None, qdp.encodings.ZZFeatureMap)),
        ("null_handling", "drop"),
        ("columns", "x"),
    ],
)
def test_a_bad_argument_is_named(cpu, name, value):
    with pytest.raises(qdp.InvalidInputError, match=name):
        cpu.encode([1, 2], **{name: value})


@pytest.mark.parametrize(
    ("method", "width", "qubits"),
    [("amplitude", 1, 1), ("amplitude", 4, 2), ("amplitude", 784, 10), ("angle", 3, 3), ("iqp", 10, 4)],
)
def test_the_qubit_count_follows_from_the_width(cpu, method, width, qubits):
    assert cpu.encode(np.ones(width), encoding_method=method).num_qubits == qubits


@pytest.mark.parametrize(
    ("method", "shape", "qubits", "message"),
    [
        ("amplitude", (1, 5), 2, "1 to 2\\*\\*n values, but these have 5"),
        ("amplitude", (2, 0), None, "these have 0"),
        ("amplitude", (0, 2), None, "no rows"),
        ("angle", (1, 2), 3, "n values, but these have 2"),
        ("iqp", (1, 4), None, "fits no n"),
        ("basis", (1, 1), None, "set num_qubits"),
        ("basis", (1, 2), 2, "encode_batch"),
    ],
)
def test_a_shape_that_does_not_fit(engine, method, shape, qubits, message):
    with pytest.raises(qdp.InvalidInputError, match=message) as caught:
        engine.encode(np.ones(shape), qubits, method)
    assert caught.value.row is None


def test_error_classes():
    also = {"InvalidInput": ValueError, "UnsupportedType": TypeError, "FileFormat": ValueError}
    for name, builtin in {**also, "OutOfMemory": MemoryError, "Device": RuntimeError}.items():
        assert {qdp.QdpError, RuntimeError, builtin} <= set(getattr(qdp, f"{name}Error").__mro__)
    copy = pickle.loads(pickle.dumps(qdp.InvalidInputError("bad", 3)))
    assert (str(copy), copy.row) == ("bad", 3)


@pytest.mark.parametrize(("count", "qubits"), [(1, 40), (2**30, 40), (2**40, 1)])
def test_what_cannot_fit_is_refused_before_it_is_allocated(engine, count, qubits):
    engine.encode([1, 2])
    peak = engine.memory_stats().peak_bytes
    with pytest.raises(
        qdp.OutOfMemoryError, match=rf"needs {count * 8 << qubits} bytes.* are free; use stream"
    ):
        engine.encode(np.broadcast_to(1.0, (count, 1)), qubits)
    assert engine.memory_stats() == (0, 0, peak)
    assert_states(engine.encode([3, 4]), "amplitude", np.array([[3, 4]]))


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_out_is_filled_in_place(any_engine, backend, method):
    dtype = torch.complex64 if any_engine.precision == "float32" else torch.complex128
    for qubits, count in [(1, 3), (5, 37), (15, 3)]:
        rows = rows_for(method, qubits, count)
        guarded = torch.full((2 + (count << qubits),), 7, dtype=dtype, device=backend)
        out = guarded[1:-1].view(count, -1)
        result = any_engine.encode(rows, qubits, method, out=out)
        assert result.to_torch().data_ptr() == out.data_ptr()
        assert_states(result, method, rows)
        assert guarded[[0, -1]].tolist() == [7, 7]


def test_an_unsuitable_out(engine, backend):
    def zeros(*shape, dtype=torch.complex64):
        return torch.zeros(shape, dtype=dtype, device=backend)

    data = zeros(2, 2) + 1
    outs = {
        "shape": zeros(2, 4),
        "complex64": zeros(2, 2, dtype=torch.complex128),
        "contiguous": zeros(2, 2).T,
        "conjugated": zeros(2, 2).conj(),
        "requires grad": zeros(2, 2).requires_grad_(),
        "shares memory": data,
    }
    for message, out in outs.items():
        with pytest.raises(qdp.InvalidInputError, match=message):
            engine.encode(data, out=out)


def test_numpy_as_out(cpu):
    out = np.zeros((1, 2), complex)
    cpu.encode([3, 4], out=out)
    assert np.allclose(out, [[0.6, 0.8]])
    out.flags.writeable = False
    with pytest.raises(qdp.InvalidInputError, match="read-only"):
        cpu.encode([3, 4], out=out)


def test_memory_is_reused_within_the_limit(backend, place):
    engine, size = qdp.QdpEngine(backend=backend, cache_limit=5 << 20), 2 << 20
    rows = place(np.ones((1, 18)))
    results = [engine.encode(rows, 18, "angle") for _ in range(4)]
    addresses = {result.to_torch().data_ptr() for result in results}
    assert engine.memory_stats() == (4 * size, 0, 4 * size)
    del results
    assert engine.memory_stats() == (0, 2 * size, 4 * size)
    assert engine.encode(rows, 18, "angle").to_torch().data_ptr() in addresses
    engine.empty_cache()
    assert engine.memory_stats().cached_bytes == 0


def test_threads_share_an_engine(engine, place):
    def work(task):
        method, qubits = METHODS[task % len(METHODS)], 3 + task % 12
        rows = rows_for(method, qubits, 9)
        assert_states(engine.encode(place(rows) if task % 2 else rows, qubits, method), method, rows)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(100)))
    assert engine.memory_stats().in_use_bytes == 0


@pytest.mark.linux
def test_importing_is_light(run_python):
    program = """
        import sys, qdp
        frameworks = {"torch", "jax", "pyarrow", "pandas", "duckdb"} & set(sys.modules)
        print(frameworks, "libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(program) == "set() False"


@pytest.mark.linux
def test_a_containers_memory_limit(tmp_path):
    """Made-up limit files stand in for the cgroup's, in a mount namespace that only the child sees."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    limits = {"memory.max": 1 << 30, "memory.limit_in_bytes": 1 << 30, "memory.stat": "anon 0\ntotal_rss 0"}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        own = Path(controller, group.lstrip("/"))
        for folder in (own, *own.parents):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for name, value in (limits | {"memory.current": 0, "memory.usage_in_bytes": 0}).items():
                (tmp_path / folder / name).write_text(f"{value}\n")
    program = "import qdp; qdp.QdpEngine(backend='cpu').encode([1], 28)"
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$1" -c "$2"'
    done = subprocess.run(
        ["unshare", "-m", "sh", "-c", script, tmp_path, sys.executable, program],
        capture_output=True,
        text=True,
    )
    assert re.search(r"OutOfMemoryError: this needs 2147483648 bytes .* but 1073741824 bytes", done.stderr)
