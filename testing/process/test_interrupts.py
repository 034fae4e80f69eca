"""Ctrl-C in a long call, and the end of the process while qdp is at work."""

import pytest

pytestmark = pytest.mark.usefixtures("_whole_states")


def test_exit_with_live_tensors_pages_and_threads(run_python, backend):
    program = f"""
        import threading, numpy, qdp, torch
        engine, rows = qdp.QdpEngine(backend="{backend}"), numpy.ones((64, 16))
        states = engine.encode(torch.tensor(rows, device="{backend}"), 16, "angle", validate=False)
        kept = [states, states.to_torch(), states.__dlpack__(), engine.encode_pages(rows, page_qubits=2)]
        kept += [iter(qdp.QuantumDataLoader().backend("{backend}")), kept]
        print(next(kept[3]).shape, next(kept[4]).shape)

        def for_ever():
            while True:
                engine.encode(rows, 16, "angle")

        threading.Thread(target=for_ever, daemon=True).start()
    """
    assert run_python(program) == "(64, 4) (64, 65536)"


@pytest.mark.parametrize(
    "call",
    [
        "engine.encode(numpy.ones((copies, 21)), 21, qdp.encodings.ZZFeatureMap(reps=1000))",
        "next(engine.encode_pages(numpy.ones((copies, 820)), 40, 'iqp', page_qubits=16))",
        "engine.encode_pages(numpy.broadcast_to(1.0, (copies, 2**40)), page_qubits=1)",
    ],
    ids=["repeats", "summed", "norm"],
)
@pytest.mark.linux
def test_ctrl_c_ends_a_long_call(run_python, backend, call):
    """Each call would take from seconds to hours. The timer's thread runs only if the GIL is released."""
    program = f"""
        import os, signal, threading, numpy, qdp
        engine, copies = qdp.QdpEngine(backend="{backend}", threads=1), {512 if backend == "cuda" else 8}
        engine.encode([1, 0])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(engine.memory_stats().in_use_bytes, engine.encode([1, 0]).shape)
    """
    assert run_python(program) == "0 (1, 2)"


@pytest.mark.linux
@pytest.mark.parametrize(("qubits", "rows"), [(12, 1 << 22), (24, 1 << 12)])
def test_ctrl_c_in_a_measure_that_would_take_an_hour(run_python, backend, qubits, rows):
    program = f"""
        import os, signal, threading, numpy as np, qdp
        engine, circuit = qdp.QdpEngine(backend="{backend}"), qdp.Circuit({qubits}, 1)
        for place in range(60_000):
            circuit.rx(circuit.features[0], qubit := place % {qubits}).cx(qubit, (qubit + 1) % {qubits})
        x = np.ones(({rows}, 1), np.float32)
        threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.alarm(120)
        try:
            engine.measure(x, None, circuit)
        except KeyboardInterrupt:
            print(engine.memory_stats().in_use_bytes, engine.measure([0.0], 1, "angle").round(5))
    """
    assert run_python(program) == "0 [[1.]]"


@pytest.mark.linux
@pytest.mark.parametrize(
    "call", ["engine.measure(x, None, method)", "qdp.fidelity_kernel(x[:3000], None, method, engine=engine)"]
)
def test_ctrl_c_in_a_wide_circuit(run_python, monkeypatch, call):
    monkeypatch.delenv("QDP_METHOD")
    program = f"""
        import os, signal, threading, numpy as np, qdp
        engine, x = qdp.QdpEngine(backend="cpu"), np.ones((100_000, 60), np.float32)
        method = qdp.encodings.ZZFeatureMap(reps=7 if "measure" in "{call}" else 4, entanglement="linear")
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.alarm(20)
        try:
            {call}
        except KeyboardInterrupt:
            print(engine.measure([0.0], 1, "angle").round(5))
    """
    assert run_python(program) == "[[1.]]"


@pytest.mark.linux
def test_ctrl_c_while_a_density_matrix_is_summed(run_python):
    program = """
        import os, signal, threading, numpy as np, qdp
        engine, circuit = qdp.QdpEngine(backend="cpu", threads=1), qdp.Circuit(25).h(0).cx(0, 1)
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            engine.measure(np.empty((100, 0)), None, circuit, readout=qdp.readouts.DensityMatrix(range(6)))
        except KeyboardInterrupt:
            print(engine.memory_stats().in_use_bytes, engine.measure([0.0], 1, "angle").round(5))
    """
    assert run_python(program) == "0 [[1.]]"


@pytest.mark.linux
def test_ctrl_c_is_not_lost_in_a_small_file(run_python, tmp_path):
    """Its reader runs on the caller's thread, so that is where the exception is raised."""
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 100)
    program = """
        import signal, qdp
        engine, caught = qdp.QdpEngine(backend="cpu"), 0
        engine.encode("a.csv")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + attempt))
                for _ in range(1000):
                    engine.encode("a.csv")
            except KeyboardInterrupt:
                caught += 1
        print(caught)
    """
    assert run_python(program) == "200"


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
