"""The memory that `stream` and the loader take for small and large files, each in a process of its own."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import qdp

if TYPE_CHECKING:
    from benchmark.model import Setup

WIDTH = 1 << 16
#: The rows that are repeated to make a file, and their bytes.
BLOCK_ROWS, BLOCK_BYTES = 128, 64 << 20


def _write(path: Path, blocks: int) -> None:
    """All rows go in one row group or one array, which is the hard case for a reader."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    block = np.random.default_rng(0).random((BLOCK_ROWS, WIDTH))
    if path.suffix == ".parquet":
        column = pa.chunked_array([pa.FixedSizeListArray.from_arrays(block.ravel(), WIDTH)] * blocks)
        return pq.write_table(pa.table({"x": column}), path, write_statistics=False)  # type: ignore[no-any-return]
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (BLOCK_ROWS * blocks, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([block.data] * blocks)


def _measure(path: str, backend: str, reader: str) -> dict[str, float]:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            status = Path("/proc/self/status").read_text()
            # A kernel that does not tell the anonymous part gives the whole resident size, which is more.
            sizes = dict(re.findall(r"(RssAnon|VmRSS):\s*(\d+)", status))
            peak = max(peak, int(sizes.get("RssAnon", sizes["VmRSS"])))

    watcher = threading.Thread(target=watch)
    watcher.start()
    loader = qdp.QuantumDataLoader().backend(backend).source(path).shuffle()
    engine = loader._engine()
    sizes = [(len(batch), batch.nbytes) for batch in (engine.stream(path) if reader == "stream" else loader)]
    done.set()
    watcher.join()
    batches = engine.memory_stats().peak_bytes / sizes[0][1]
    return {"rows": sum(rows for rows, _ in sizes), "host_mib": peak / 1024, "batches": batches}


def table(setup: "Setup") -> list[str]:
    if not Path("/proc/self/status").exists():
        return ["### memory", "", "It is measured only on Linux."]
    titles = "| File | Read by | Peak anonymous host memory, MiB | Peak device memory, batches |"
    lines = ["### memory", "", titles, "|---|---|--:|--:|"]
    for suffix, blocks in itertools.product((".parquet", ".npy"), (2,) if setup.quick else (16, 160)):
        path = setup.scratch / f"stream{suffix}"
        _write(path, blocks)
        for reader in ("stream", "shuffled loader"):
            command = [sys.executable, "-m", __name__, os.fspath(path), setup.device, reader]
            found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            if found["rows"] != blocks * BLOCK_ROWS:
                raise RuntimeError(f"{path.name} gave {found['rows']} rows")
            size = f"{blocks * BLOCK_BYTES / 2**30:g} GiB {suffix}"
            lines.append(f"| {size} | {reader} | {found['host_mib']:.0f} | {found['batches']:.2f} |")
        path.unlink()
    return lines


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
