"""Draws each chart of the performance pages from the table above it, and the README's from first rows."""

import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
#: The README leaves these out, since they are no whole jobs.
PARTS = ("Encodings", "Time to the first step")
#: By case, each contender's ms.
Table = dict[str, dict[str, float]]


def _tables(page: str) -> Iterator[tuple[str, str, Table]]:
    pattern = r"((?:\|.*\n)+)\n!\[(.*)\]\((.*)\)"
    for text, title, path in re.findall(pattern, (DOCS / page).read_text("utf-8")):
        names, _, *rows = (
            [cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()
        )
        yield (
            title,
            path,
            {
                case.replace("`", ""): {
                    name: float(ms) for name, ms in zip(names[1:], cells, strict=True) if ms != "-"
                }
                for case, *cells in rows
            },
        )


def _draw(title: str, path: str, table: Table) -> None:
    figure = Figure(figsize=(7.5, 1.3 + 0.3 * len(table)), layout="constrained")
    axes = figure.subplots()
    names = dict.fromkeys(name for times in table.values() for name in times)
    for name, marker in zip(names, "osD^", strict=False):
        points = [(times[name], place) for place, times in enumerate(table.values()) if name in times]
        style = {"marker": "|", "color": "black"} if name == "floor" else {"marker": marker}
        axes.plot(*zip(*points, strict=True), linestyle="", label=name, **style)  # type: ignore[arg-type]
    axes.set_yticks(range(len(table)), table)
    axes.set(title=title, xscale="log", xlabel="ms; less is better", ylim=(len(table) - 0.5, -0.5))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center")
    (DOCS / path).parent.mkdir(exist_ok=True)
    figure.savefig(DOCS / path, dpi=100)


def main() -> None:
    on_a_gpu, jobs = [*_tables("performance.md")], Table()
    for title, path, table in [*on_a_gpu, *_tables("performance-cpu.md")]:
        _draw(title, path, table)
    for title, _, table in on_a_gpu:
        case, times = next(iter(table.items()))
        ours, *peers = (ms for name, ms in times.items() if name != "floor")
        jobs |= {} if title in PARTS else {f"{title}: {case}": {"qdp": ours, "best peer": min(peers)}}
    _draw("Whole jobs on an H200", "charts/jobs.png", jobs)


if __name__ == "__main__":
    main()
