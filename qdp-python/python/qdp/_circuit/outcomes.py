"""Measurements inside a circuit. A measured bit stays in its qubit, or in an ancilla if that qubit is used
again while the bit is still needed. It then controls the gates that depend on it."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from qdp._circuit.builder import Builder
from qdp._errors import InvalidInputError

#: A condition on more measured bits has too many cases.
_MAX_BITS = 10


class Step(NamedTuple):
    """What a step of the source does."""

    qubits: Iterable[Any]
    #: The bit that it measures into, if any, and those that it depends on.
    written: Hashable = None
    read: Iterable[Hashable] = ()


class Outcomes:
    def __init__(self, circuit: Builder, steps: Sequence[Step], results: Iterable[Hashable] = ()) -> None:
        """`results` are the bits that are read at the end."""
        self._circuit, self._count = circuit, len(steps)
        #: For each qubit the places of its steps, and for each measurement those that read its bit.
        self._uses, self._readers = defaultdict[Any, list[int]](list), defaultdict[int, list[int]](list)
        latest: dict[Hashable, int] = {}
        for at, step in enumerate([*steps, Step((), None, results)]):
            for qubit in step.qubits:
                self._uses[qubit].append(at)
            for bit in filter(latest.__contains__, step.read):
                self._readers[latest[bit]].append(at)
            latest[step.written] = at
        #: The qubit that holds each bit. One that has not been measured is zero.
        self.holders: dict[Hashable, int] = {}
        #: The ancillas, each with the last place at which it is needed.
        self._ancillas: dict[int, int] = {}

    def _ancilla(self, at: int, until: int) -> int:
        free = next((qubit for qubit, last in self._ancillas.items() if last < at), None)
        if free is None:
            free = self._circuit._new_ancilla()
        else:
            self._circuit.reset(free)
        self._ancillas[free] = until
        return free

    def matters(self, at: int, qubit: int) -> bool:
        """Whether anything comes after a measurement, or depends on it."""
        return bool(self._readers[at]) or self._uses[qubit][-1] > at

    def measure(self, at: int, qubit: int, bit: Hashable, flips: tuple[float, float] | None = None) -> None:
        """`flips` are the probabilities of reading 1 for 0, and 0 for 1. A last measurement that nothing
        depends on does nothing."""
        circuit, uses, readers = self._circuit, self._uses[qubit], self._readers[at]
        later = uses[bisect.bisect_right(uses, at) :][:1]
        is_condition = bool(readers) and readers[0] < self._count
        if later or is_condition:
            circuit._add("measure", (), [qubit])
        self.holders[bit] = qubit
        if readers and ((later and later[0] <= readers[-1]) or (flips and is_condition)):
            self.holders[bit] = self._ancilla(at, readers[-1])
            circuit.cx(qubit, self.holders[bit])
        if flips and is_condition:
            circuit._add("reset_error", flips[::-1], [self.holders[bit]])
        elif flips and readers:
            circuit.readout_error(*flips, self.holders[bit])

    def cases(
        self, bits: Iterable[Hashable], is_met: Callable[[dict[Hashable, int]], Any]
    ) -> Iterator[list[int]]:
        """For each outcome of these bits that meets a condition, controls that are all one just then."""
        zeros = dict.fromkeys(bits, 0)
        measured = sorted(filter(self.holders.__contains__, zeros), key=self.holders.__getitem__)
        if len(measured) > _MAX_BITS:
            raise InvalidInputError(
                f"a condition can depend on {_MAX_BITS} measured bits, not {len(measured)}"
            )
        for values in itertools.product((0, 1), repeat=len(measured)):
            own = dict(zip(measured, values, strict=True))
            if is_met(zeros | own):
                flipped = [self.holders[bit] for bit in measured if not own[bit]]
                self._circuit.x(flipped)
                yield [self.holders[bit] for bit in measured]
                self._circuit.x(flipped)
