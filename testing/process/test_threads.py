"""Many threads on one engine or circuit, and the threads that qdp starts."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import qdp
from testing.circuits import inputs, layered_spec
from testing.samples import METHODS, rows_for


def step(layer, x):
    return torch.autograd.grad(layer(x).square().sum(), layer.weight)[0]


def test_eight_threads_two_engines_and_several_streams(backend):
    engines = [qdp.QdpEngine(backend=backend, threads=2, cache_limit=limit) for limit in (None, 1 << 20)]
    cases = [(method, qubits, rows_for(method, qubits, 5)) for method in METHODS for qubits in (3, 15)]
    expected = [
        engines[0].encode(rows, qubits, method).to_torch().cpu().clone() for method, qubits, rows in cases
    ]
    shared, lock = [], threading.Lock()

    def work(seed):
        choose, copies = random.Random(seed), []
        streams = [torch.cuda.Stream() for _ in range(3)] if backend == "cuda" else [None]
        for _ in range(60):
            with torch.cuda.stream(choose.choice(streams)):
                number = choose.randrange(len(cases))
                method, qubits, rows = cases[number]
                data = (
                    torch.tensor(rows, device=backend)
                    if choose.random() < 0.5 and method not in METHODS[:7:6]
                    else rows
                )
                states = choose.choice(engines).encode(data, qubits, method, validate=choose.random() < 0.5)
                with lock:
                    shared.append((number, states))
                    number, states = (
                        shared.pop(choose.randrange(len(shared))) if len(shared) > 9 else shared[0]
                    )
                if backend == "cuda":
                    torch.cuda._sleep(choose.randrange(500_000))
                copies.append((number, states.to_torch().clone()))
        if backend == "cuda":
            torch.cuda.synchronize()
        return all(torch.equal(copy.cpu(), expected[number]) for number, copy in copies)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))
    shared.clear()
    assert [engine.memory_stats().in_use_bytes for engine in engines] == [0, 0]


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
