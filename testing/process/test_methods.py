"""Noise, shots and wide circuits under threads, forks, Ctrl-C, too little memory and many rows."""

import inspect
import textwrap

import numpy as np
import pytest

import qdp
from testing.process.test_memory import CAP_MEMORY

NAMES = ["noise", "shots", "noisy shots", "cones", "sweep"]


def job(name, qubits=6, layers=2):
    """The keywords of `measure`, with a new circuit."""
    qubits = 50 if name in ("cones", "sweep") else qubits
    circuit = qdp.Circuit(qubits, 1)
    for _ in range(layers):
        circuit.rx(circuit.features[0], range(qubits))
        (circuit.cz if name == "cones" else circuit.cx)(range(qubits - 1), range(1, qubits))
        if name in ("noise", "noisy shots"):
            circuit.amplitude_damping(0.1, range(qubits)).depolarizing(0.1, [0, 1])
    return {"encoding_method": circuit} | ({"shots": 10**6, "seed": 0} if "shots" in name else {})


JOBS = textwrap.indent("import os, signal, threading, numpy as np, qdp\n" + inspect.getsource(job), " " * 8)


@pytest.mark.linux
def test_forks_beside_threads(run_python):
    program = f"""
        engine, x = qdp.QdpEngine(backend="cpu"), np.linspace(0, 1, 20)[:, None]
        shared = [job(name) for name in {NAMES}]
        def use(jobs):
            return np.hstack([engine.measure(x, **each) for each in jobs])
        def spin(is_new):
            while True:
                assert np.array_equal(use(map(job, {NAMES}) if is_new else shared), expected)
        expected = use(shared)
        threads = [threading.Thread(target=spin, args=[new], daemon=True) for new in (False, False, True)]
        for thread in threads:
            thread.start()
        for _ in range(12):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not all(np.array_equal(use(own), expected) for own in (shared, map(job, {NAMES}))))
            assert (status := os.waitpid(child, 0)[1]) == 0, status
        print(all(thread.is_alive() for thread in threads))
    """
    assert run_python(JOBS + program) == "True"


@pytest.mark.linux
@pytest.mark.parametrize("name", ["noise", "shots", "sweep"])
def test_ctrl_c(run_python, backend, name):
    program = f"""
        engine, long = qdp.QdpEngine(backend="{backend}"), job("{name}", 10, 4)
        before = engine.measure([[1.0]], **long).tolist()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.alarm(100)
        try:
            engine.measure(np.ones((1 << 23, 1), "float32"), **long)
        except KeyboardInterrupt:
            print(engine.memory_stats().in_use_bytes, engine.measure([[1.0]], **long).tolist() == before)
    """
    assert run_python(JOBS + program) == "0 True"


@pytest.mark.linux
def test_too_little_memory(run_python):
    program = """
        engine, small = qdp.QdpEngine(backend="cpu", threads=2), job("noisy shots")
        before = engine.measure([[1.0]], **small)
        cap_memory(200)
        whole = {"readout": qdp.readouts.Probabilities()}
        for rows, large in [
            (1, job("noise", 14) | whole),
            (1, job("shots", 26) | whole),
            (100, small | {"readout": qdp.readouts.Samples()}),
            (1, job("cones", layers=14)),
        ]:
            try:
                engine.measure(np.ones((rows, 1)), **large)
            except MemoryError:
                print(np.array_equal(engine.measure([[1.0]], **small), before))
    """
    assert run_python(CAP_MEMORY + JOBS + program).split() == ["True"] * 4


@pytest.mark.parametrize("name", NAMES)
def test_ten_times_the_rows_keep_their_values(engine, name):
    own, x = job(name), np.random.default_rng(0).random((30_000, 1))
    few, many = (engine.measure(rows, **own) for rows in (x[:3000], x))
    assert np.array_equal(few, many[:3000])
    exact = qdp.QdpEngine(0, "float64", "cpu").measure(x[-9:], None, own["encoding_method"])
    assert many[-9:] == pytest.approx(exact, abs=6e-3 if "shots" in name else 1e-5)
