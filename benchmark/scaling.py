"""Ray on one and two workers of one core each, against one process on one core."""

import importlib.util
import os
import subprocess
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import qdp
from qdp.encodings import ZZFeatureMap
from testing.cluster import isolated, local_cluster

if TYPE_CHECKING:
    from benchmark.model import Setup

METHOD = ZZFeatureMap()


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _measure(workers: int) -> None:
    """Prints a row of the table. The times include starting the workers."""
    many, some = np.random.default_rng(0).random((8192, 18)), np.random.default_rng(0).random((4096, 13))
    engine = qdp.QdpEngine(backend="cpu", threads=1)

    def first_weight(states: qdp.QuantumTensor) -> Any:
        return abs(states.to_numpy()[:, 0])

    if workers == 0:
        mapping, weights = _timed(
            lambda: np.concatenate([*map(first_weight, engine.stream(many, 18, METHOD))])
        )
        kernel, matrix = _timed(lambda: qdp.fidelity_kernel(some, None, METHOD, engine=engine))
    else:
        with local_cluster(workers):
            import ray

            dataset = ray.data.from_numpy(np.split(many, 8))
            mapped = qdp.ray.map_states(dataset, first_weight, 18, METHOD, backend="cpu", workers=workers)
            mapping, weights = _timed(lambda: [row["value"] for row in mapped.take_all()])
            kernel, matrix = _timed(lambda: qdp.ray.fidelity_kernel(some, None, METHOD, backend="cpu"))
    right = (
        len(weights) == len(many)
        and np.isin(first_weight(engine.encode(many[::512], 18, METHOD)), weights).all()
        and np.allclose(
            matrix[::256, ::256], qdp.fidelity_kernel(some[::256], None, METHOD, engine=engine), atol=1e-5
        )
    )
    print(f"| {workers or 'one process, no Ray'} | {mapping:.1f} | {kernel:.1f}{' wrong' * (not right)} |")


def table(setup: "Setup") -> list[str]:
    if setup.quick or not importlib.util.find_spec("ray"):
        return ["Ray was not timed: that needs Ray, and a run that is not quick."]
    lines = [
        "### ray",
        "",
        "| Workers | `map_states`, 8192 rows on 18 qubits, s | Kernel, 4096 rows on 13 qubits, s |",
        "|---|--:|--:|",
    ]
    for workers in range(3):
        program = f"from benchmark import scaling; scaling._measure({workers})"
        done = subprocess.run(
            isolated("-c", program),
            capture_output=True,
            text=True,
            check=True,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        lines.append(done.stdout.splitlines()[-1])
    return lines
