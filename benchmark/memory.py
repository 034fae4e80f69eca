"""The memory that `stream` and the loader take for each kind of source, each in a process of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import qdp
from benchmark.sources import BLOCK_BYTES, SOURCES, Source

if TYPE_CHECKING:
    from benchmark.model import Setup

#: Every source is read at the first size, in blocks, and the first two also at the second.
BLOCKS, MANY_BLOCKS = 16, 160


def _anonymous_mib() -> float:
    """A kernel that does not tell the anonymous part gives the whole resident size, which is more."""
    sizes = dict(re.findall(r"(RssAnon|VmRSS):\s*(\d+)", Path("/proc/self/status").read_text()))
    return int(sizes.get("RssAnon", sizes["VmRSS"])) / 1024


def _measure(number: str, folder: str, backend: str, reader: str) -> dict[str, float]:
    data = SOURCES[int(number)].given(Path(folder))
    start = peak = _anonymous_mib()
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, _anonymous_mib())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    loader = qdp.QuantumDataLoader().backend(backend)
    engine = loader._engine()
    batches = engine.stream(data) if reader == "stream" else loader.source(data).shuffle()
    sizes = {"rows": 0, "largest": 0}
    for batch in batches:
        sizes = {"rows": sizes["rows"] + len(batch), "largest": max(sizes["largest"], batch.nbytes)}
    done.set()
    watcher.join()
    held = engine.memory_stats().peak_bytes / sizes["largest"]
    return {"rows": sizes["rows"], "start": start, "peak": peak, "batches": held}


def _lines(setup: "Setup", source: Source, blocks: int) -> list[str]:
    (folder := setup.scratch / "memory").mkdir()
    rows, lines = source.write(folder, blocks), []
    # The timed suites tell the C library to keep all freed memory, and a user does not.
    usual = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    for reader in ["stream"] if source.is_iterator else ["stream", "shuffled loader"]:
        command = [
            sys.executable,
            "-m",
            __name__,
            str(SOURCES.index(source)),
            str(folder),
            setup.device,
            reader,
        ]
        found = json.loads(subprocess.run(command, check=True, env=usual, stdout=subprocess.PIPE).stdout)
        if found["rows"] != rows:
            raise RuntimeError(f"{source.name} gave {found['rows']} of {rows} rows")
        figures = f"{found['start']:.0f} | {found['peak']:.0f} | {found['batches']:.2f}"
        lines.append(f"| {source.name} | {blocks * BLOCK_BYTES / 2**30:g} | {reader} | {figures} |")
    shutil.rmtree(folder)
    return lines


def table(setup: "Setup") -> list[str]:
    if not Path("/proc/self/status").exists():
        return ["### memory", "", "It is measured only on Linux."]
    cases = [(source, 1 if setup.quick else BLOCKS) for source in SOURCES]
    cases += [] if setup.quick else [(source, MANY_BLOCKS) for source in SOURCES[:2]]
    return [
        "### memory",
        "",
        "The whole process's anonymous host memory, before qdp has the source and at its peak.",
        "",
        "| Source | GiB | Read by | Before, MiB | Peak, MiB | Peak device memory, batches |",
        "|---|--:|---|--:|--:|--:|",
        *(line for case in cases for line in _lines(setup, *case)),
    ]


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
