"""Memory that runs out, and memory that must not grow."""

import gc

import numpy as np
import pytest
import torch

import qdp
from testing.samples import assert_states, rows_for

pytestmark = pytest.mark.usefixtures("_whole_states")

#: For programs: caps the address space at so many MiB above what is in use.
CAP_MEMORY = """
        import resource
        def cap_memory(mib):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (-1 if mib is None else used + (mib << 20), -1))
"""


ABSURD = """
engine.encode([1], 64)
engine.encode([1], -1)
engine.encode([1], 40)
engine.encode(huge(2**31, 2**31))
engine.encode(huge(2**50, 1), 40)
engine.encode(huge(1, 2**41))
engine.encode(huge(2**40, 3), 2, "iqp")
engine.encode(range(2**40))
engine.encode(range(2**70))
engine.encode([[1] * 2**20] * 2**20)
engine.encode([1, 0], out=read_only)
engine.encode(shared, out=shared)
engine.encode([1, 2], 2, qdp.encodings.ZZFeatureMap(reps=10**9))
engine.encode([1, 2], 2, qdp.encodings.IQPEmbedding(pattern=[(0, 2**70)]))
engine.stream([1], batch_size=-1)
engine.stream([1], batch_size=2**70)
next(engine.stream(huge(2**40, 1), 30, batch_size=2**40))
engine.encode_pages([1], 40, page_qubits=40)
engine.encode_pages([1], 64, page_qubits=1)
engine.encode_pages(huge(2**40, 1), 2, page_qubits=1)
qdp.QdpEngine(threads=10**6)
qdp.QdpEngine(cache_limit=-1)
qdp.estimate_memory(64, 1)
qdp.estimate_memory(1, -1)
qdp.QuantumDataLoader(batch_size=-1)
qdp.QuantumDataLoader(num_qubits=64)
next(iter(qdp.QuantumDataLoader(num_qubits=40)))
next(iter(qdp.QuantumDataLoader(batch_size=2**40)))
qdp.fidelity_kernel(huge(2**30, 2), engine=engine)
qdp.fidelity_kernel(huge(2, 40), None, qdp.encodings.ZZFeatureMap(), engine=engine)
"""


@pytest.mark.linux
def test_host_memory_runs_out_in_a_stream(run_python):
    program = """
        import numpy, qdp
        engine, held = qdp.QdpEngine(backend="cpu", threads=2), []
        engine.encode(numpy.ones((1, 20)), 20, "angle")
        batches = engine.stream(numpy.ones((100, 22)), 22, "angle", batch_size=1)
        held.append(next(batches))
        cap_memory(200)
        try:
            held.extend(batches)
        except qdp.OutOfMemoryError as error:
            print(len(held) > 1, "33554432 bytes" in str(error), engine.memory_stats().cached_bytes)
        held.clear()
        print(engine.encode(numpy.ones((1, 22)), 22, "angle").shape)
    """
    assert run_python(CAP_MEMORY + program) == "True True 0\n(1, 4194304)"


@pytest.mark.gpu
def test_pinned_memory_runs_out(monkeypatch):
    rows = rows_for("amplitude", 18, 9)
    monkeypatch.setenv("QDP_MAX_PINNED_BYTES", str(1 << 20))
    assert_states(qdp.QdpEngine(backend="cuda", threads=1).encode(rows), "amplitude", rows)
    monkeypatch.setenv("QDP_MAX_PINNED_BYTES", "0")
    engine = qdp.QdpEngine(backend="cuda")
    for call in (engine.encode, lambda rows: next(engine.stream(rows))):
        with pytest.raises(qdp.OutOfMemoryError, match="cannot pin"):
            call(rows)
        assert engine.memory_stats()[:2] == (0, 0)
        assert_states(engine.encode(torch.tensor(rows, device="cuda")), "amplitude", rows)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.exclusive
def test_device_memory_runs_out_while_pytorch_holds_most_of_it():
    engine, rows, held = qdp.QdpEngine(backend="cuda"), np.ones((99, 24)), []
    engine.encode(rows[:3], 24, "angle")
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (1 << 30), dtype=torch.uint8, device="cuda")
    try:
        with pytest.raises(
            qdp.OutOfMemoryError, match=r"needs 134217728 bytes .* are free; use stream.* encode_pages"
        ):
            held.extend(engine.stream(rows, 24, "angle", batch_size=1))
        assert len(held) >= 8  # The cached block made room.
        assert engine.memory_stats().cached_bytes == 0
        held.clear()
        assert engine.encode(rows[:7], 24, "angle").shape == (7, 1 << 24)
    finally:
        del ballast
        torch.cuda.empty_cache()


def test_a_capsule_that_is_never_consumed(engine):
    capsules = [engine.encode([1, 2]).__dlpack__(max_version=version) for version in (None, (1, 0))]
    assert engine.memory_stats().in_use_bytes > 0
    del capsules
    gc.collect()
    assert engine.memory_stats().in_use_bytes == 0


@pytest.mark.linux
def test_absurd_arguments_are_refused_under_a_cap_on_memory_and_time(run_python, backend):
    program = f"""
        import numpy, qdp{", torch" if backend == "cuda" else ""}
        def huge(*shape):
            return numpy.broadcast_to(numpy.int8(1), shape)
        engine = qdp.QdpEngine(backend="{backend}", threads=2)
        engine.encode(huge(9, 1 << 17))
        read_only, shared = numpy.broadcast_to(numpy.complex64(0), (1, 2)), numpy.ones((1, 2), "c8")
        cap_memory(1024)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for call in {ABSURD.split(chr(10))[1:-1]}:
            try:
                print(call, eval(call))
            except Exception as error:
                if not isinstance(error, qdp.QdpError) or "internal" in str(error):
                    print(call, repr(error))
        print(engine.encode([1, 0]).shape)
    """
    assert run_python(CAP_MEMORY + program) == "(1, 2)"


@pytest.mark.linux
def test_a_hundred_thousand_calls_leave_memory_and_threads_flat(run_python, backend):
    program = f"""
        import contextlib, os, random, numpy, qdp
        engine, choose = qdp.QdpEngine(backend="{backend}", threads=2), random.Random(0).choice
        rows, held = numpy.ones((64, 12)), [None] * 4

        def after(calls):
            for call in range(calls):
                data = rows[: choose([1, 7, 64]), : choose([1, 2, 3, 5, 8, 12])] * (call % 100)
                with contextlib.suppress(qdp.InvalidInputError):
                    if call % 500 == 1:
                        next(engine.stream(data, batch_size=1))
                    held[call % 4] = engine.encode(data, None, choose(["amplitude", "angle"])).__dlpack__()
            pool, resident = sum(engine.memory_stats()[:2]), int(open("/proc/self/statm").read().split()[1])
            counts = [len(os.listdir("/proc/self/" + kind)) for kind in ("task", "fd")]
            return numpy.array([resident >> 8, pool >> 20, *counts])

        early = after(10_000)
        print(*after(90_000) - early)
    """
    host_mib, pool_mib, threads, files = map(int, run_python(program).split())
    assert host_mib <= 8
    assert pool_mib <= 6
    assert (threads, files) == (0, 0)


@pytest.mark.linux
def test_memory_runs_out_in_a_backward_pass(run_python, backend):
    program = f"""
        import resource, torch, qdp
        circuit = qdp.Circuit(26, 1, 1)
        for qubit in range(26):
            circuit.rx(circuit.features[0] * circuit.weights[0], qubit).cx(qubit, (qubit + 1) % 26)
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
