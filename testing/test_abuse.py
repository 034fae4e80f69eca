"""Circuits, read-outs and training under threads, fork, Ctrl-C and lack of memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import qdp
from testing.circuits import inputs, layered_spec


def step(layer, x):
    return torch.autograd.grad(layer(x).square().sum(), layer.weight)[0]


@pytest.mark.parametrize("qubits", [5, 14])
def test_eight_threads_on_a_circuit_that_has_never_run(engine, qubits):
    spec = layered_spec(qubits, 2)
    x, weights = inputs(spec, 24, "float32")

    def work(circuit, number):
        rows, own = x[number:], weights + number
        layer = qdp.torch.QuantumLayer(circuit, weights=torch.tensor(own, device=engine.backend))
        return (
            engine.measure(rows, None, circuit, weights=own),
            qdp.fidelity_kernel(rows, None, circuit, weights=own, engine=engine),
            step(layer, torch.tensor(rows, device=engine.backend)).cpu(),
        )

    shared = spec.circuit()
    with ThreadPoolExecutor(8) as threads:
        found = [*threads.map(lambda number: work(shared, number % 8), range(24))]
    expected = [work(spec.circuit(), number) for number in range(8)]
    assert all(
        np.array_equal(*pair)
        for own, other in zip(found, expected * 3, strict=True)
        for pair in zip(own, other, strict=True)
    )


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
def test_memory_runs_out_in_a_backward_pass(run_python, backend):
    program = f"""
        import resource, torch, qdp
        circuit = qdp.Circuit(26, 1, 1)
        for qubit in range(26):
            circuit.ry(circuit.features[0] * circuit.weights[0], qubit).cx(qubit, (qubit + 1) % 26)
        layer = qdp.torch.QuantumLayer(circuit).to("{backend}")
        loss = layer(torch.ones(1, 1, device="{backend}")).square().sum()
        def cap(is_low):
            if "{backend}" == "cuda":
                torch.cuda.empty_cache()
                return torch.cuda.set_per_process_memory_fraction(1e-6 if is_low else 1.0)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20) if is_low else -1, -1))
        cap(True)
        try:
            loss.backward(retain_graph=True)
        except (MemoryError, torch.OutOfMemoryError):
            print("refused", layer.weight.grad)
        cap(False)
        loss.backward()
        again = torch.autograd.grad(layer(torch.ones(1, 1, device="{backend}")).square().sum(), layer.weight)
        assert torch.equal(layer.weight.grad, again[0])
    """
    assert run_python(program) == "refused None"


@pytest.mark.gpu
def test_a_cuda_graph_outlives_its_layer():
    spec = layered_spec(8, 2)
    x, weights = (torch.tensor(each, device="cuda") for each in inputs(spec, 32, "float32"))
    layer = qdp.torch.QuantumLayer(spec.circuit(), weights=weights)
    kept, expected = layer.weight, step(layer, x + 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step(layer, x)
    del layer
    gc.collect()
    for number in range(600):
        circuit = spec.circuit().rz(0.1 * number, 0)
        qdp.torch.measure(x, None, circuit, weights=weights)
    x += 1
    graph.replay()
    assert torch.equal(result, expected)
    assert torch.equal(kept, weights)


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
