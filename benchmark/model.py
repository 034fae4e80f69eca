"""What a suite hands to the runner, and what the runner makes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

OURS = "qdp"
#: `encode`, where the case is about another of our paths. It is no peer.
STANDARD = "standard"
OURS_IN_JAX = "qdp.jax"
PEERS = (
    "pytorch",
    "compiled",
    "graph",
    "jax",
    "mahout",
    "pennylane",
    "pennylane-jit",
    "lightning",
    "qiskit",
    "numpy",
)


@dataclass(frozen=True)
class Setup:
    device: str
    #: Small sizes, to see that everything runs. No target applies to them.
    quick: bool
    peers: tuple[str, ...]
    scratch: Path

    def synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


@dataclass(frozen=True)
class Contender:
    call: Callable[[], Any]
    #: The fraction of the rows, from the first on, that a slow peer is timed on. Its time is scaled up.
    share: float = 1.0
    #: Run before each call, outside the timing.
    before: Callable[[], object] = lambda: None
    #: With a share, the same on one row. That is taken for the cost of a call, which is not scaled.
    smallest: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Target:
    """At most so many times the floor, or at least so many times faster than the best peer."""

    against: Literal["floor", "peer"]
    must: float


@dataclass(frozen=True)
class Workload:
    #: Each is made only if it takes part, and may raise to say why it cannot.
    contenders: dict[str, Callable[[], Contender]]
    #: The 2-norm of a result's error.
    error: Callable[[Any], float]
    #: The error that we allow ourselves.
    tolerance: float
    floor: Callable[[], object] | None = None
    floor_factor: float = 1.0
    #: If the rows that a call handles are given, throughput and latency are reported too.
    vectors: int | None = None


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Workload]
    target: Target | None = None


@dataclass
class Timing:
    ms: float | None = None
    error: float | None = None
    wrong: bool = False
    share: float = 1.0
    #: Why there is no time.
    refusal: str | None = None


@dataclass
class Result:
    suite: str
    name: str
    target: Target | None
    vectors: int | None = None
    floor_ms: float | None = None
    timings: dict[str, Timing] = field(default_factory=dict)

    @property
    def over_floor(self) -> float | None:
        ours = self.timings[OURS].ms
        return ours / self.floor_ms if ours and self.floor_ms else None

    @property
    def speedup(self) -> float | None:
        """Against the fastest peer whose result is right."""
        ours = self.timings[OURS].ms
        peers = [t.ms for name, t in self.timings.items() if name in PEERS and t.ms and not t.wrong]
        return min(peers) / ours if ours and peers else None

    @property
    def failed(self) -> bool:
        return self.timings[OURS].ms is None or self.timings[OURS].wrong

    @property
    def met(self) -> bool | None:
        by_floor = self.target is not None and self.target.against == "floor"
        figure = self.over_floor if by_floor else self.speedup
        if self.target is None or figure is None:
            return None
        return not self.failed and (figure <= self.target.must if by_floor else figure >= self.target.must)
