"""A job's gates and read-out in plain, differentiable PyTorch: gate by gate, in double wherever the device
has it."""

import functools
import math
from collections.abc import Callable
from typing import assert_never

import torch
from torch import Tensor

from qdp._program.expressions import evaluated
from qdp._program.gates import FIXED, GLOBAL_PHASE, NOT, PHASE, ROTATE_X, ROTATE_Y, WITHOUT_ANGLE, Gates
from qdp._program.readings import Marginal, Reading, Sums

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "power": torch.pow,
    "index": lambda x, most: torch.where((x >= 0) & (x <= most) & (x == x.round()), x, math.nan),
    "bit": lambda x, place: (x / 2**place).floor() % 2,
}


def angles_of(gates: Gates, x: Tensor, weights: Tensor | None) -> list[Tensor]:
    """The value of each entry, for each row or for all."""

    def leaf(name: str, value: float) -> Tensor:
        if name == "constant":
            return x.real.new_full((), value)
        source = x if name == "feature" else weights
        assert source is not None
        return source[..., int(value)]

    return evaluated(gates.entries, leaf, lambda name: _FUNCTIONS.get(name) or getattr(torch, name))


def are_finite(gates: Gates, angles: list[Tensor], like: Tensor) -> Tensor:
    """For each row."""
    places = {each[3] for each in gates.instructions if each[4] not in WITHOUT_ANGLE}
    return functools.reduce(
        torch.logical_and,
        (angles[place].isfinite() for place in places),
        like.new_ones(len(like), dtype=torch.bool),
    )


def _matrix(kind: int, angle: Tensor) -> tuple[Tensor | complex, ...]:
    cos, sin = angle.cos(), angle.sin()
    if kind in (ROTATE_X, ROTATE_Y):
        return (cos, -sin, sin, cos) if kind == ROTATE_Y else (cos, -1j * sin, -1j * sin, cos)
    turn = torch.complex(cos, sin)
    return 1 if kind == PHASE else turn if kind == GLOBAL_PHASE else turn.conj(), 0, 0, turn


def applied(gates: Gates, angles: list[Tensor], state: Tensor) -> Tensor:
    index = torch.arange(state.shape[1], device=state.device)
    for controls, zeros, scale, argument, kind, target in gates.instructions:
        zero, one = state.reshape(len(state), -1, 2, 1 << target).unbind(2)
        if kind == NOT:
            halves = [one, zero]
        else:
            a, b, c, d = (
                gates.matrices[argument]
                if kind == FIXED
                else _matrix(kind, scale * angles[argument].reshape(-1, 1, 1))
            )
            halves = [a * zero + b * one, c * zero + d * one]
        changed = torch.stack(halves, 2).flatten(1)
        state = torch.where(index & controls == controls & ~zeros, changed, state) if controls else changed
    return state


def _word(state: Tensor, flips: int, signs: int) -> Tensor:
    index = torch.arange(state.shape[1], device=state.device)
    ones = sum(
        (index >> bit & 1 for bit in range(signs.bit_length()) if signs >> bit & 1), torch.zeros_like(index)
    )
    overlap = (state[:, index ^ flips].conj() * state * (1 - ones % 2 * 2)).sum(1)
    value: Tensor = (overlap * 1j ** (flips & signs).bit_count()).real
    return value


def read(reading: Reading, state: Tensor) -> Tensor:
    """Flat for each row."""
    match reading:
        case Sums(observables):
            word = functools.cache(functools.partial(_word, state))
            columns = [
                torch.stack([value * word(flips, signs) for flips, signs, value in each]).sum(0)
                for each in observables
            ]
            return torch.stack(columns, 1)
        case Marginal(bits, is_matrix):
            index, qubits = torch.arange(state.shape[1], device=state.device), state.shape[1].bit_length() - 1
            order = [*(bit for bit in range(qubits) if bit not in bits), *bits]
            source = torch.stack([(index >> place & 1) << bit for place, bit in enumerate(order)]).sum(0)
            lines = state[:, source].reshape(len(state), 1 << len(bits), -1)
            return (lines @ lines.mH).flatten(1) if is_matrix else (lines * lines.conj()).real.sum(2)
    assert_never(reading)
