"""Times qdp, its peers and the floor, verifies every result, and writes a table, JSON and a chart."""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path

import qdp
from benchmark import growth, hybrid, job_sweep, memory, report, runner, scaling, sweep
from benchmark.model import PEERS, Setup
from benchmark.suites import SUITES

#: Suites that make a table of their own.
TABLES = {
    "hybrid": hybrid.table,
    "sweep": sweep.table,
    "job-sweep": job_sweep.table,
    "growth": growth.table,
    "ray": scaling.table,
    "memory": memory.table,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmark", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], help="by default the GPU, if there is one")
    parser.add_argument("--suites", nargs="+", choices=[*SUITES, *TABLES], default=[*SUITES, *TABLES])
    parser.add_argument("--cases", default="", metavar="REGEX", help="run only the cases whose names match")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help="by default all; in quick mode, all but compiled"
    )
    parser.add_argument(
        "--quick", action="store_true", help="few and small cases, to see that everything runs"
    )
    parser.add_argument("--output", type=Path, default=Path("results"), help="the folder for the reports")
    parser.add_argument("--scratch", type=Path, help="where to put up to 11 GiB of temporary files")
    options = parser.parse_args()
    device = options.device or ("cuda" if qdp.is_cuda_available() else "cpu")
    usual = tuple(peer for peer in PEERS if peer != "compiled" or not options.quick)
    peers = usual if options.peers is None else tuple(options.peers)
    warnings.simplefilter("ignore")

    results, notes = [], []
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        setup = Setup(device, options.quick, peers, Path(scratch))
        try:
            for suite in filter(options.suites.__contains__, SUITES):
                print(f"\n{suite}\n{report.header(peers)}")
                for case in SUITES[suite](setup):
                    if re.search(options.cases, case.name):
                        results.append(runner.run(suite, case, setup))
                        print(report.row(results[-1], peers), flush=True)
            for name, table in TABLES.items():
                if name in options.suites and re.search(options.cases, name):
                    notes += [*(lines := table(setup)), ""]
                    print("", *lines, sep="\n", flush=True)
        finally:  # Ctrl-C keeps what was measured.
            report.write(results, notes, setup, options.output)
    print(f"\n{report.LEGEND}\nThe reports are in {options.output}.")
    return any(result.failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
