"""The CPU back end's vector widths and threads."""

import numpy as np
import pytest

import qdp
from testing import oracle
from testing.conftest import ROOT
from testing.samples import METHODS, rows_for

CASES = [
    (method, qubits, precision)
    for method in METHODS
    for qubits in (2, 7, 16)
    for precision in ("float32", "float64")
]


def states_of(case):
    method, qubits, precision = case
    return qdp.QdpEngine(backend="cpu", precision=precision).encode(
        rows_for(method, qubits, 2), qubits, method
    )


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_each_vector_width_is_right_and_gives_the_same_bits(run_python, tmp_path, bits):
    if bits > qdp._native.vector_bits():
        pytest.skip(f"this processor has no {bits}-bit vectors")
    program = f"""
        import sys; sys.path.insert(0, {str(ROOT)!r})
        import numpy, qdp
        from testing.test_cpu import CASES, states_of
        numpy.savez("states.npz", *map(states_of, CASES))
        print(qdp._native.vector_bits())
    """
    assert run_python(program, QDP_MAX_VECTOR_BITS=str(bits)) == str(bits)
    for case, states in zip(CASES, np.load(tmp_path / "states.npz").values(), strict=True):
        method, qubits, _ = case
        widest = states_of(case).to_torch()
        assert np.array_equal(states, widest)
        assert (
            oracle.error(widest, oracle.states(method, rows_for(method, qubits, 2), qubits))
            <= oracle.TOLERANCE[widest.dtype]
        )


@pytest.mark.linux
def test_threads_follow_the_setting_the_affinity_and_the_size(run_python):
    program = """
        import os, qdp
        def started(engine, qubits):
            before = set(os.listdir("/proc/self/task"))
            engine.encode([[1.0] * qubits] * 32, qubits, "angle")
            return len(set(os.listdir("/proc/self/task")) - before)
        three = qdp.QdpEngine(backend="cpu", threads=3)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(started(three, 8), started(three, 16), started(qdp.QdpEngine(backend="cpu"), 16))
    """
    assert run_python(program) == "0 3 1"
