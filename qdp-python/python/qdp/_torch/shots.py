"""Shots on the PyTorch back end. NumPy draws them, since PyTorch has no generator that a row's number can
key."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp._circuit.measurements import Estimate, Marginal, Outcomes, Sums
from qdp._circuit.operations import Operation
from qdp._circuit.program import Program
from qdp._torch import gates

#: Gives what a row's draws depend on.
Entropy = Callable[[int], Sequence[int]]


def estimated(program: Program, estimate: Estimate, state: Tensor, entropy: Entropy) -> Tensor:
    """Flat for each row. A bad row gives any values."""
    own, shots = estimate.of, estimate.shots

    def drawn(letters: dict[int, str], group: int, draw: Callable[[np.random.Generator, Any], Any]) -> Any:
        turns = [
            Operation("h" if letter == "X" else "sx", (qubit,))
            for qubit, letter in letters.items()
            if letter != "Z"
        ]
        turned = gates.applied(dataclasses.replace(program, operations=tuple(turns)), [], state.detach())
        chances = (
            gates.measured(program, Marginal(tuple(letters), False), turned).numpy(force=True).astype(float)
        )
        chances[~(np.isfinite(chances).all(1) & chances.any(1))] = 1
        generators = (np.random.default_rng([*entropy(row), group]) for row in range(len(chances)))
        return np.array(
            [draw(random, row / row.sum()) for random, row in zip(generators, chances, strict=True)]
        )

    def counts(random: np.random.Generator, chances: Any) -> Any:
        """The last outcome takes what rounding leaves, so that must be a likely one."""
        order = chances.argsort()
        return random.multinomial(shots, chances[order])[order.argsort()]

    if not isinstance(own, Sums):
        is_listed = isinstance(own, Outcomes) and not own.are_counted
        values = drawn(
            dict.fromkeys(own.qubits, "Z"),
            0,
            (lambda random, p: random.choice(len(p), shots, p=p)) if is_listed else counts,
        )
        return (
            torch.tensor(values, device=state.device)
            if isinstance(own, Outcomes)
            else state.real.new_tensor(values / shots)
        )
    sums, order = np.zeros((len(state), len(own.observables))), -1 if program.is_big_endian else 1
    terms = ((column, term) for column, each in enumerate(own.observables) for term in each)
    for group, pairs in itertools.groupby(
        sorted(zip(estimate.groups, terms, strict=True)), lambda pair: pair[0]
    ):
        members = [pair[1] for pair in pairs]
        letters = {qubit: letter for _, term in members for qubit, letter in term[0]} or {0: "Z"}
        found, outcomes = drawn(letters, group, counts), np.arange(1 << len(letters))
        bits = {qubit: outcomes >> place & 1 for place, qubit in enumerate([*letters][::order])}
        for column, term in members:
            parity = sum((bits[qubit] for qubit, _ in term[0]), 0 * outcomes) % 2
            sums[:, column] += term[1] * (found @ (1 - 2 * parity))
    return state.real.new_tensor(sums / shots)
