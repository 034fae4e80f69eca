"""What happens inside a long training job: memory runs out, threads race, processes fork, files change."""

import gc
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import qdp
from testing.samples import METHODS, assert_states, joined, rows_for
from testing.writers import WRITERS

#: For programs: caps the address space at so many MiB above what is in use.
CAP_MEMORY = """
        import resource
        def cap_memory(mib):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (-1 if mib is None else used + (mib << 20), -1))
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


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_calls_while_another_thread_captures_a_graph(run_python, mode):
    program = f"""
        import concurrent.futures, numpy, qdp, torch
        engine, rows = qdp.QdpEngine(backend="cuda"), numpy.random.default_rng(0).random((4, 1 << 18))
        expected = engine.encode(rows).to_numpy()
        x, graph = torch.ones(9, device="cuda"), torch.cuda.CUDAGraph()

        def work():
            counts = [4, 1, 2] * 12
            right = [numpy.array_equal(engine.encode(rows[:count]), expected[:count]) for count in counts]
            qdp.QdpEngine(backend="cuda").encode(rows[:, :8], 8, "angle")
            engine.empty_cache()
            return all(right)

        thread = concurrent.futures.ThreadPoolExecutor(1)
        with torch.cuda.graph(graph, capture_error_mode="{mode}"):
            x += 1
            right = thread.submit(work).result()
            x *= 3
        graph.replay()
        print(right, x[0].item())
    """
    assert run_python(program) == "True 6.0"


@pytest.mark.gpu
def test_a_loader_works_ahead_through_many_captures(run_python):
    program = """
        import qdp
        batches = iter(qdp.QuantumDataLoader(num_qubits=14, total_batches=60).backend("cuda"))
        import cupy, torch
        total, stream = torch.zeros((), device="cuda"), cupy.cuda.Stream(non_blocking=True)
        for _ in range(30):
            states, graph = next(batches).to_torch(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                total += states.abs().square().sum()
                next(batches)
            graph.replay()
        with qdp.graph_capture():
            stream.begin_capture()
            del states, batches
            stream.end_capture()
        print(round(total.item()))
    """
    pytest.importorskip("cupy")
    assert run_python(program) == str(30 * 64)


def test_a_capsule_that_is_never_consumed(engine):
    capsules = [engine.encode([1, 2]).__dlpack__(max_version=version) for version in (None, (1, 0))]
    assert engine.memory_stats().in_use_bytes > 0
    del capsules
    gc.collect()
    assert engine.memory_stats().in_use_bytes == 0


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


@pytest.mark.parametrize("change", ["truncated", "overwritten", "replaced"])
@pytest.mark.parametrize("name", ["c.npy", "list.parquet", "plain.arrow", "tensor.pt"])
@pytest.mark.parametrize("reader", ["stream", "loader", "shuffled"])
def test_a_file_that_changes_while_it_is_read(engine, tmp_path, reader, name, change):
    """Either every state is the old file's, or the reading ends with an error."""
    rows, path, other = rows_for("amplitude", 16, 100), tmp_path / name, tmp_path / f"other-{name}"
    WRITERS[name](rows, path)
    loader = qdp.QuantumDataLoader(batch_size=4, seed=0).backend(engine.backend).source(path)
    loader = loader.shuffle() if reader == "shuffled" else loader
    expected = joined(loader.set_epoch(0))
    batches = iter(engine.stream(path, batch_size=4) if reader == "stream" else loader)
    found = [next(batches)]
    if change == "truncated":
        os.truncate(path, path.stat().st_size // 2)
    else:
        WRITERS[name](-rows, other)
        os.replace(other, path) if change == "replaced" else path.open("r+b", 0).write(other.read_bytes())
    failure = None
    try:
        found.extend(batches)
    except qdp.FileFormatError as error:
        failure = str(error)
    states = joined(found)
    assert name in failure if failure else len(states) == len(rows)
    assert np.array_equal(states, expected[: len(states)])
    assert_states(engine.encode(rows[:1]), "amplitude", rows[:1])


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
