"""Verifies and times the contenders of a case."""

import gc
import statistics
import time
from collections.abc import Callable

import torch

from benchmark.model import PEERS, Case, Contender, Result, Setup, Timing, Workload

#: A peer may be far less accurate than we allow ourselves before it counts as wrong.
PEER_TOLERANCE = 0.02
#: Calls are repeated for this long, within these counts. A call that takes longer than `SLOW` runs once.
SECONDS, REPEATS, SLOW = 0.1, (5, 400), 0.5


def median_ms(contender: Contender, setup: Setup) -> float:
    """The whole call and the wait for the device, with the last result released beforehand."""
    times: list[float] = []
    while len(times) < REPEATS[0] or (sum(times) < SECONDS and len(times) < REPEATS[1]):
        contender.before()
        setup.synchronize()
        start = time.perf_counter()
        result = contender.call()
        setup.synchronize()
        times.append(time.perf_counter() - start)
        del result
        if times[-1] > SLOW:
            break
    return statistics.median(times) * 1e3


def _time(name: str, make: Callable[[], Contender], workload: Workload, setup: Setup) -> Timing:
    try:
        contender = make()
        contender.before()
        error = workload.error(contender.call())  # This call is also the warm-up.
        ms = median_ms(contender, setup)
        if contender.share < 1:
            fixed = min(median_ms(Contender(contender.smallest), setup), ms) if contender.smallest else ms
            ms = fixed + (ms - fixed) / contender.share
    except Exception as refusal:
        return Timing(refusal=f"{type(refusal).__name__}: {refusal}"[:200])
    return Timing(
        ms, error, error > (PEER_TOLERANCE if name in PEERS else workload.tolerance), contender.share
    )


def run(suite: str, case: Case, setup: Setup) -> Result:
    workload = case.prepare()
    result = Result(suite, case.name, None if setup.quick else case.target, workload.vectors)
    if workload.floor:
        workload.floor()
        result.floor_ms = median_ms(Contender(workload.floor), setup) * workload.floor_factor
    for name, make in workload.contenders.items():
        if name not in PEERS or name in setup.peers:
            result.timings[name] = _time(name, make, workload, setup)
    del workload
    gc.collect(1)
    torch.cuda.empty_cache()
    return result
