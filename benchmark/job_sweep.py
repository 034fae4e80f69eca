"""Circuits, steps and kernel matrices at every qubit count and from one row up, against eager PyTorch."""

import functools
from collections.abc import Callable

from benchmark import runner
from benchmark.model import OURS, Contender, Setup, Workload
from benchmark.suites import circuits, kernels

ROWS = (1, 32, 1024)
#: The most amplitudes in a case. The peer's backward pass keeps several states for each layer.
AMPLITUDES = {"cuda": 1 << 24, "cpu": 1 << 21}


def _jobs(setup: Setup) -> dict[str, Callable[[int, int], Workload]]:
    def circuit(is_step: bool, qubits: int, rows: int) -> Workload:
        return circuits.workload(setup, circuits.Size(qubits, rows), is_step, against=("pytorch",))

    def kernel(qubits: int, rows: int) -> Workload:
        return kernels.against_products(setup, kernels.Size(kernels.ZZ, qubits, rows), False)

    return {
        "forward": functools.partial(circuit, False),
        "step": functools.partial(circuit, True),
        "kernel": kernel,
    }


def _cell(setup: Setup, workload: Workload) -> str:
    """The oracle would take far longer than the sweep, so it is asked only where the contenders differ."""
    ours, peer = (workload.contenders[name]() for name in (OURS, "pytorch"))
    mark = ""
    if not _agree(ours, peer):
        mark = " wrong" if workload.error(ours.call()) > workload.tolerance else ", the peer is wrong"
    own, other = (runner.median_ms(each, setup) for each in (ours, peer))
    text = f"{own:.3g} ({other / own:.{2 if other < 10 * own else 0}f}×)"
    return (f"**{text}**" if other < own else text) + mark


def _agree(ours: Contender, peer: Contender) -> bool:
    results = ([*made] if isinstance(made := each.call(), tuple) else [made] for each in (ours, peer))
    return all(
        (own.flatten() - other.flatten()).abs().max() <= 1e-3 * other.abs().max() + 1e-6
        for own, other in zip(*results, strict=True)
    )


def table(setup: Setup) -> list[str]:
    jobs, counts = _jobs(setup), ROWS[:1] if setup.quick else ROWS
    titles = [f"{name}, {rows}" for name in jobs for rows in counts]
    lines = [
        "### job-sweep",
        "",
        "Each job on so many rows: our ms, and how many times as fast that is. Bold marks a loss.",
        "",
        f"| Qubits | {' | '.join(titles)} |",
        "|--:" * (len(titles) + 1) + "|",
    ]
    for qubits in [2] if setup.quick else range(1, AMPLITUDES[setup.device].bit_length()):
        cells = (
            _cell(setup, job(qubits, rows)) if rows << qubits <= AMPLITUDES[setup.device] else "-"
            for job in jobs.values()
            for rows in counts
        )
        lines.append(f"| {qubits} | {' | '.join(cells)} |")
    return lines
