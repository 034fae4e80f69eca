"""How the time grows with ten times the input."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import qdp
from benchmark.model import Contender, Setup
from benchmark.runner import median_ms


def table(setup: Setup) -> list[str]:
    engine, usual = qdp.QdpEngine(backend=setup.device), 100 if setup.quick else 20_000

    def parquet(rows: Any) -> Any:
        column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        pq.write_table(pa.table({"x": column}), path := setup.scratch / "growth.parquet")
        return path

    def shuffled(data: Any) -> None:
        collections.deque(
            qdp.QuantumDataLoader(batch_size=256).backend(setup.device).source(data).shuffle(), 0
        )

    #: What is done to the rows beforehand, and what is timed.
    jobs: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
        "`encode`, NumPy": (np.asarray, engine.encode),
        "`encode`, lists of 16 values": (lambda rows: rows[:, :16].tolist(), engine.encode),
        "`encode`, Parquet": (parquet, engine.encode),
        "`stream`, Parquet": (
            parquet,
            lambda data: collections.deque(engine.stream(data, batch_size=256), 0),
        ),
        "shuffled loader, Parquet": (parquet, shuffled),
    }
    lines = [
        "### growth",
        "",
        f"| Rows of 256 values | {usual} rows, ms | {10 * usual} rows, ms | Ratio |",
        "|---|--:|--:|--:|",
    ]
    for name, (prepare, call) in jobs.items():
        few, many = (
            median_ms(
                Contender(functools.partial(call, prepare(np.random.default_rng(0).random((count, 256))))),
                setup,
            )
            for count in (usual, 10 * usual)
        )
        lines.append(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.1f} |")
    return lines
