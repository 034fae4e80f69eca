"""Forks, while qdp is idle and while other threads use it."""

import pytest


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.linux
def test_fork(run_python, backend, used):
    program = f"""
        import os, sys, numpy, qdp
        def encoded(engine):
            return engine.encode(numpy.ones((9, 16)), 16, "angle")
        engine = {used} and qdp.QdpEngine(backend="{backend}")
        inherited = {used} and encoded(engine)
        if os.fork() == 0:
            try:
                print(len(encoded(engine or qdp.QdpEngine(backend="{backend}"))))
            except qdp.DeviceError as error:
                print("spawn" in str(error) and len(encoded(qdp.QdpEngine(backend="cpu"))) == 9 and "refused")
            del engine, inherited
            sys.exit()
        print(os.wait()[1], len(encoded(engine or qdp.QdpEngine(backend="{backend}"))))
    """
    assert run_python(program) == ("refused" if used and backend == "cuda" else "9") + "\n0 9"


@pytest.mark.linux
def test_fork_while_other_threads_run_circuits(run_python):
    program = """
        import os, signal, threading, warnings, numpy as np, qdp
        warnings.simplefilter("ignore")
        engine, x = qdp.QdpEngine(backend="cpu"), np.ones((64, 1))
        def make(angle):
            circuit = qdp.Circuit(9, 1, 1)
            for qubit in range(9):
                circuit.ry(circuit.features[0] * angle + circuit.weights[0], qubit).cx(qubit, (qubit + 1) % 9)
            return circuit
        def use(circuit):
            gram = qdp.fidelity_kernel(x, None, circuit, weights=[1.0], engine=engine)
            return gram, engine.measure(x, None, circuit, weights=[1.0])
        def spin(new):
            while True:
                use(make(np.random.random()) if new else shared)
        expected = use(shared := make(0.5))
        for new in (False, True, True):
            threading.Thread(target=spin, args=[new], daemon=True).start()
        for _ in range(40):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not all(map(np.array_equal, use(shared) + use(make(0.5)), expected * 2)))
            assert (status := os.waitpid(child, 0)[1]) == 0, status
        print("done")
    """
    assert run_python(program) == "done"


@pytest.mark.linux
def test_fork_while_another_thread_makes_a_circuits_symbols(run_python):
    program = """
        import os, signal, threading, qdp
        inside = threading.Event()
        class Stuck(qdp.Circuit):
            @property
            def num_features(self):
                inside.set(), threading.Event().wait()
        threading.Thread(target=getattr, args=[Stuck(1, 1), "features"], daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(30)
            os._exit(len(qdp.Circuit(1, 3).features))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(program) == "3"


@pytest.mark.linux
def test_fork_while_another_thread_looks_up_a_pennylane_circuit(run_python):
    pytest.importorskip("pennylane")
    program = """
        import os, signal, threading, time, pennylane as qml, qdp._pennylane.runs as runs
        @qml.qnode(qml.device("qdp.qubit", wires=1, backend="cpu"))
        def flipped():
            qml.X(0)
            return qml.probs()
        def hold():
            with runs._lock:
                inside.set(), time.sleep(0.5)
        flipped()
        inside = threading.Event()
        threading.Thread(target=hold).start(), inside.wait()
        if not os.fork():
            signal.alarm(30)
            os._exit(int(flipped().argmax()) + 2)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(program) == "3"


@pytest.mark.linux
def test_fork_while_another_thread_imports_for_its_first_call(run_python, tmp_path):
    (tmp_path / "slow.py").write_text("import __main__, time; __main__.began.set(); time.sleep(0.5)")
    program = """
        import os, signal, sys, threading, qdp

        began, engine = threading.Event(), qdp.QdpEngine(backend="cpu")
        method = qdp.encodings.ZFeatureMap(data_map_func=lambda x: __import__("slow") and x[0])
        circuit = qdp.Circuit(1, 1, 1)
        engine.measure([1], None, circuit.ry(circuit.weights[0], 0), weights=[1])
        print("numpy.ma" in sys.modules, flush=True)
        threading.Thread(target=engine.encode, args=([1], None, method)).start()
        began.wait()
        if not os.fork():
            signal.alarm(30)
            os._exit(len(engine.encode([1], None, method)) - 1)
        print(os.wait()[1])
    """
    assert run_python(program).split() == ["False", "0"]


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
