"""The CPU back end's vector widths and threads."""

import numpy as np
import pytest
import torch

import qdp
import qdp.torch
from testing import circuits, oracle
from testing.conftest import ROOT
from testing.samples import METHODS, rows_for

pytestmark = pytest.mark.usefixtures("_whole_states")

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
        from testing.run.test_cpu import CASES, states_of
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


# Many states in the lanes, one with idle qubits, and a large one in tiles.
CIRCUITS = [(qubits, precision) for qubits in (2, 8, 15) for precision in ("float32", "float64")]


def circuit_results(case, is_exact=False):
    """The states, then ⟨Z⟩, then the gradients of its squares by the rows and by the weights."""
    qubits, precision = case
    spec, readout = circuits.random_spec(qubits, 40, 1), qdp.readouts.Expectations()
    x, weights = (
        torch.tensor(each, dtype=torch.float64 if is_exact else None, requires_grad=True)
        for each in circuits.inputs(spec, 17 if qubits < 15 else 2, precision)
    )
    if is_exact:
        states = spec.states(x, weights)
        values = spec.read(states, readout)
    else:
        states = qdp.torch.encode(x, None, spec.circuit(), weights=weights)
        values = qdp.torch.measure(x, None, spec.circuit(), readout=readout, weights=weights)
    slopes = torch.autograd.grad(values.square().sum(), (x, weights), materialize_grads=True)
    return [states.detach(), values.detach(), *slopes]


@pytest.mark.parametrize("bits", [128, 256])
def test_circuits_are_right_in_narrower_vectors(run_python, tmp_path, bits):
    if bits >= qdp._native.vector_bits():
        pytest.skip(f"the other tests use this processor's {qdp._native.vector_bits()}-bit vectors")
    program = f"""
        import sys; sys.path.insert(0, {str(ROOT)!r})
        import torch, qdp
        from testing.run.test_cpu import CIRCUITS, circuit_results
        torch.save([*map(circuit_results, CIRCUITS)], "results.pt")
        print(qdp._native.vector_bits())
    """
    assert run_python(program, QDP_MAX_VECTOR_BITS=str(bits)) == str(bits)
    for case, results in zip(CIRCUITS, torch.load(tmp_path / "results.pt"), strict=True):
        exact = circuit_results(case, is_exact=True)
        largest = max(float(each.abs().max()) for each in exact[2:])
        bounds = [circuits.TOLERANCE[case[1]]] * 2 + [circuits.GRADIENT_TOLERANCE[case[1]] * largest] * 2
        for own, expected, bound in zip(results, exact, bounds, strict=True):
            assert circuits.distance(own, expected) < bound, case
        if bits == 256:  # Below that, x86 has no fused multiply-add.
            assert all(map(torch.equal, results, circuit_results(case))), case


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
