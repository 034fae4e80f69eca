"""What qdp takes for granted of the process and the machine around it."""

import ctypes
import functools

import numpy as np
import pytest
import torch

import qdp
from testing.samples import assert_states, rows_for


def test_exit_while_a_daemon_thread_reads_csv(run_python, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 300_000)
    program = """
        import threading, time, qdp
        engine, started = qdp.QdpEngine(backend="cpu"), threading.Semaphore(0)
        def read(call):
            while True:
                call()
                started.release()
        calls = [lambda: engine.encode("a.csv"), lambda: list(engine.stream("a.csv", batch_size=9999))]
        for call in calls:
            threading.Thread(target=read, args=[call], daemon=True).start()
        started.acquire(), time.sleep(0.02), print("done")
    """
    assert [run_python(program) for _ in range(4)] == ["done"] * 4


@pytest.mark.linux
def test_fork_while_other_threads_hold_locks(run_python):
    program = """
        import os, signal, threading, warnings, numpy as np, pyarrow as pa, qdp
        warnings.simplefilter("ignore")
        engine, words = qdp.QdpEngine(backend="cpu"), [f"word {n}" for n in range(20_000)]
        table = pa.table({"x": np.ones(len(words)), "y": words})
        loader = qdp.QuantumDataLoader(batch_size=len(words)).backend("cpu").source(table, labels="y")
        def use():
            engine.encode([3, 4]), engine.empty_cache()
        def spin(call):
            while True:
                call()
        list(loader)
        for call in (use, use, lambda: list(loader)):
            threading.Thread(target=spin, args=[call], daemon=True).start()
        for _ in range(150):
            if not (child := os.fork()):
                signal.alarm(60)
                use()
                os._exit(next(iter(loader))[1][-1] != words[-1])
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(program) == "done"


@pytest.mark.linux
def test_the_cores_threads_stay_out_of_python_during_a_fork(run_python):
    pytest.importorskip("PIL")
    program = """
        import os, signal, threading, time, numpy as np, PIL.Image
        opened, settled, done = [], [], threading.Event()
        def settle():
            for _ in range(50):
                count = len(opened)
                time.sleep(0.1)
                if len(opened) == count:
                    return settled.append(True)
        # It runs after qdp's own handler, which is registered later.
        os.register_at_fork(before=settle)
        import qdp
        os.mkdir("images")
        for number in range(20):
            PIL.Image.new("L", (2, 2), number + 1).save(f"images/{number}.png")
        PIL.Image.open = lambda *all, real=PIL.Image.open, **named: opened.append(0) or real(*all, **named)
        engine = qdp.QdpEngine(backend="cpu")
        def is_right():
            return np.allclose(engine.encode_batch("images").to_numpy(), 0.5)
        def spin():
            while not done.is_set():
                assert is_right()
        is_right()
        (thread := threading.Thread(target=spin)).start()
        for _ in range(3):
            count = len(opened)
            while len(opened) == count:
                time.sleep(0.01)
            if not os.fork():
                signal.alarm(60)
                os._exit(not is_right())
            print(os.wait()[1])
        done.set(), thread.join()
        print(len(settled))
    """
    assert run_python(program).split() == ["0", "0", "0", "3"]


def test_a_stream_that_is_collected_on_its_own_thread(run_python):
    program = """
        import gc, sys, threading, time, numpy as np, qdp
        sys.unraisablehook = lambda failure: print(failure.exc_value)
        dropped, collected, calls = threading.Event(), threading.Event(), []
        def data_map(x):
            calls.append(1)
            if len(calls) == 2:
                dropped.wait(), gc.collect(), collected.set()
            return x[0]
        gc.disable()
        method = qdp.encodings.ZFeatureMap(data_map_func=data_map)
        cycle = [qdp.QdpEngine(backend="cpu").stream(np.ones((9, 1)), None, method, batch_size=1)]
        cycle.append(cycle), next(cycle[0])
        del cycle
        dropped.set()
        print(collected.wait(60))
    """
    assert run_python(program) == "True"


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


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.linux
def test_threads_bounds_all_that_work_for_an_engine(run_python, tmp_path, threads):
    np.save(tmp_path / "a.npy", rows_for("amplitude", 8, 3000))
    program = f"""
        import pathlib, threading, qdp
        engine, most, is_done = qdp.QdpEngine(backend="cpu", threads={threads}), set(), False
        def watch():
            while not is_done:
                for task in pathlib.Path("/proc/self/task").iterdir():
                    try:
                        if (task / "comm").read_text().strip().removeprefix("qdp-").isdigit():
                            most.add(task.name)
                    except OSError:
                        pass
        (watcher := threading.Thread(target=watch)).start()
        qdp.fidelity_kernel("a.npy", "a.npy", engine=engine), list(engine.stream("a.npy"))
        is_done = True
        watcher.join()
        print(len(most))
    """
    assert int(run_python(program)) == threads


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
