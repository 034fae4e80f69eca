"""CUDA graphs that are captured beside qdp's own work, or outlive it."""

import gc

import pytest
import torch

import qdp
from testing.circuits import inputs, layered_spec


def step(layer, x):
    return torch.autograd.grad(layer(x).square().sum(), layer.weight)[0]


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


@pytest.mark.gpu
@pytest.mark.torch_cache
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
