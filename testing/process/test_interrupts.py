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
@pytest.mark.parametrize("call", ['engine.encode("a.csv")', 'list(engine.stream("a.csv"))'])
def test_ctrl_c_is_not_lost_in_a_small_file(run_python, tmp_path, call):
    """Its reader runs on the caller's thread, so that is where the exception is raised."""
    (tmp_path / "a.csv").write_text(("1," * 99 + "1\n") * 3)
    program = f"""
        import signal, sys, qdp
        engine, sent, lost = qdp.QdpEngine(backend="cpu"), [], []
        {call}

        def interrupt(number, frame):
            sent.append(f"{{frame.f_code.co_filename}}:{{frame.f_lineno}}")
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for attempt in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 4e-6 * (1 + attempt))
                while len(sent) == attempt:
                    {call}
                lost.append(sent[-1])
            except KeyboardInterrupt:
                pass
        print(len(sent), lost)
    """
    assert run_python(program) == "1000 []"


def test_no_python_code_runs_when_an_object_is_freed(run_python):
    """Python would ignore a Ctrl-C that arrived in it."""
    pytest.importorskip("qiskit")
    program = """
        import gc, sys, qdp, qiskit
        from qdp._circuit.method import _registered
        from qdp._methods import _converted
        from qdp._run.driver import _streams

        engine, theirs, ran = qdp.QdpEngine(backend="cpu"), qiskit.QuantumCircuit(1), []
        theirs.ry(qiskit.circuit.Parameter("x"), 0)
        engine.encode([0.5], None, theirs)
        ours, stream = qdp.Circuit(1), engine.stream([[1.0, 0.0]], batch_size=1)
        next(stream)
        gc.collect()
        print(*map(len, (_registered, _converted, _streams)))
        sys.setprofile(lambda frame, event, _: event == "call" and ran.append(frame.f_code.co_name))
        list(stream)
        del theirs, ours, stream
        gc.collect()
        sys.setprofile(None)
        print(*map(len, (_registered, _converted, _streams)), {*ran} - {"_batches"})
    """
    assert run_python(program) == "2 1 1\n0 0 0 set()"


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
