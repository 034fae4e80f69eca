"""Other libraries, their settings, and files that change while they are read."""

import ctypes
import functools
import os

import numpy as np
import pytest
import torch

import qdp
from testing.samples import assert_states, joined, rows_for
from testing.writers import WRITERS


@pytest.mark.parametrize("change", ["truncated", "overwritten", "replaced"])
@pytest.mark.parametrize("name", ["c.npy", "list.parquet", "plain.arrow", "tensor.pt"])
@pytest.mark.parametrize("reader", ["stream", "loader", "shuffled"])
def test_a_file_that_changes_while_it_is_read(engine, tmp_path, reader, name, change):
    """Either every state is the old file's, or the reading ends with an error."""
    rows, path, other = rows_for("amplitude", 16, 100), tmp_path / name, tmp_path / f"other-{name}"
    WRITERS[name](rows, path)
    loader = qdp.QuantumDataLoader(batch_size=4, seed=0).backend(engine.backend).source(path)
    loader = loader.shuffle() if reader == "shuffled" else loader
    expected = joined(loader.set_epoch(0))
    batches = iter(engine.stream(path, batch_size=4) if reader == "stream" else loader)
    found = [next(batches)]
    if change == "truncated":
        os.truncate(path, path.stat().st_size // 2)
    else:
        WRITERS[name](-rows, other)
        os.replace(other, path) if change == "replaced" else path.open("r+b", 0).write(other.read_bytes())
    failure = None
    try:
        found.extend(batches)
    except qdp.FileFormatError as error:
        failure = str(error)
    states = joined(found)
    assert name in failure if failure else len(states) == len(rows)
    assert np.array_equal(states, expected[: len(states)])
    assert_states(engine.encode(rows[:1]), "amplitude", rows[:1])


@pytest.mark.linux
def test_a_toolkits_stub_is_never_loaded(run_python, build_library, tmp_path):
    source = '#include <stdio.h>\n__attribute__((constructor)) void say(void) { puts("stub"); }'
    build_library("libcuda.so", source)
    program = "import qdp; qdp.is_cuda_available(); print('done')"
    assert run_python(program, LD_LIBRARY_PATH=str(tmp_path)) == "done"


def test_an_exchange_table_of_another_version_is_not_called(cpu):
    table = (ctypes.c_uint32 * 32)(2, 0)  # Its functions are all null.
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    name = b"dlpack_exchange_api"

    class Later(torch.Tensor):
        __dlpack_c_exchange_api__ = new(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(table), name, None
        )

    assert np.allclose(cpu.encode(torch.tensor([3.0, 4]).as_subclass(Later)).to_numpy(), [0.6, 0.8])


@pytest.mark.parametrize("name", ["pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "setting",
    [
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'tf32'",
    ],
)
def test_the_tf32_setting_is_left_as_it_was(run_python, name, setting):
    program = f"""
        import numpy as np, torch, qdp
        def state():
            matmul = torch.backends.cuda.matmul
            reads = lambda: matmul.allow_tf32, lambda: matmul.fp32_precision
            for read in (torch.get_float32_matmul_precision, *reads):
                try:
                    yield read()
                except RuntimeError:
                    yield "mixed"
        {setting}
        x, before = np.random.default_rng(0).random((300, 256)), [*state()]
        gram = qdp.fidelity_kernel(x, engine=qdp.QdpEngine(backend="{name}"))
        assert [*state()] == before
        if "backends.fp32" in {setting!r}:
            torch.backends.fp32_precision = "ieee"
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        print(np.abs(gram - (x @ x.T) ** 2).max())
    """
    assert float(run_python(program)) < 1e-5


@pytest.mark.gpu
def test_a_cooperative_launch_that_is_refused(monkeypatch):
    monkeypatch.setenv("QDP_CLAIMED_MULTIPROCESSORS", "100000")
    rows = torch.rand(256, 1 << 19, device="cuda")
    states = qdp.QdpEngine(backend="cuda").encode(rows).to_torch()
    assert (states - rows / rows.double().norm(dim=1, keepdim=True)).norm(dim=1).max() < 2e-6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["make_fx", "jit"])
def test_a_data_map_is_not_traced_as_a_constant(tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    method, x = qdp.encodings.ZZFeatureMap(data_map_func=np.prod), torch.rand(2, 3)

    def trace(function):
        return make_fx(function)(x) if tracer == "make_fx" else torch.jit.trace(function, x)

    for encode in (qdp.torch.encode, qdp.torch_ref.encode):
        traced = functools.partial(encode, num_qubits=3, encoding_method=method)
        with pytest.raises(qdp.UnsupportedTypeError, match="data_map_func"):
            trace(lambda x: traced(x))  # noqa: B023
    assert_states(qdp.QdpEngine().encode(x, 3, method), method, x)
