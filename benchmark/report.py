"""Writes results as a table, as JSON and as a chart."""

import dataclasses
import itertools
import json
import re
from importlib import metadata
from pathlib import Path

import torch

from benchmark.model import OURS, OURS_IN_JAX, PEERS, STANDARD, Result, Setup, Timing
from qdp._os import cores

LEGEND = (
    "Times are medians in ms. * marks a time scaled up from some rows, less the cost of a call, and - a "
    "peer that cannot run the case (the JSON says why). The best peer is the fastest with a right result."
)


def machine(setup: Setup) -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.*)", listing.read_text())
    facts = {"CPU": f"{cores()} cores" + (f" of {model[1]}" if model else "")}
    if setup.device == "cuda":
        facts["GPU"] = torch.cuda.get_device_name()
    installed = {package.name: package.version for package in metadata.distributions()}
    return facts | {
        name: installed[name]
        for name in ("qdp", "torch", "jax", "qumat-qdp", "pennylane", "qiskit")
        if name in installed
    }


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:.3g}"


def _cell(timing: Timing | None) -> str:
    return "-" if timing is None else _figure(timing.ms) + "*" * (timing.share < 1) + " wrong" * timing.wrong


def header(peers: tuple[str, ...]) -> str:
    titles = ["Case", OURS, "floor", *peers, "× floor", "× faster than the best peer", "Target"]
    return f"| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|"


def row(result: Result, peers: tuple[str, ...]) -> str:
    must = ""
    if target := result.target:
        must = (
            f"≤ {target.must:g} × floor"
            if target.against == "floor"
            else f"≥ {round(target.must, 2):g} × faster"
        )
        must += {True: ": met", False: ": **missed**", None: ""}[result.met]
    ours, *others = (_cell(result.timings.get(name)) for name in (OURS, *peers))
    cells = [
        result.name,
        ours,
        _figure(result.floor_ms),
        *others,
        _figure(result.over_floor),
        _figure(result.speedup),
        must,
    ]
    if result.vectors and (ms := result.timings[OURS].ms):
        cells[1] += (
            f" ({_figure(result.vectors / ms)}k rows/s, {_figure(1e3 * ms / result.vectors)} µs a row)"
        )
    return f"| {' | '.join(cells)} |"


def _chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.16 * len(results)), layout="constrained")
    axes = figure.subplots()
    places = range(len(results))
    axes.scatter(
        [result.floor_ms or torch.nan for result in results], places, marker="|", c="black", label="floor"
    )
    for name, marker in zip((OURS, *PEERS), "os^<>Dv*+xP", strict=True):
        timings = [result.timings.get(name, Timing()) for result in results]
        times = [timing.ms if timing.ms and not timing.wrong else torch.nan for timing in timings]
        axes.scatter(times, places, s=18, marker=marker, label=name)
    axes.set_yticks(places, [f"{result.suite}: {result.name}" for result in results], fontsize=7)
    axes.set(xscale="log", xlabel="ms (right results only; less is better)", ylim=(len(results), -1))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=6)
    figure.savefig(path, dpi=100)


def write(results: list[Result], notes: list[str], setup: Setup, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    facts = machine(setup)
    lines = [", ".join(f"{name} {value}" for name, value in facts.items()) + ".", "", LEGEND]
    for suite, group in itertools.groupby(results, lambda result: result.suite):
        members = list(group)
        peers = tuple(
            name
            for name in (STANDARD, OURS_IN_JAX, *PEERS)
            if any(name in result.timings for result in members)
        )
        lines += ["", f"### {suite}", "", header(peers), *(row(result, peers) for result in members)]
    (folder / "benchmark.md").write_text("\n".join([*lines, "", *notes]).rstrip() + "\n")
    records = [dataclasses.asdict(result) | {"met": result.met} for result in results]
    (folder / "benchmark.json").write_text(
        json.dumps({"machine": facts, "results": records, "notes": notes}, indent=1)
    )
    if results:
        _chart(results, folder / "benchmark.png")
