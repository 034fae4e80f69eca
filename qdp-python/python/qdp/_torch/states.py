"""Any program in vectorised, differentiable PyTorch.

Angles and norms are worked in double wherever the device has it, whatever the precision of the states.
"""

import math
import sys
from typing import assert_never

import numpy as np
import torch
from torch import Tensor

from qdp._circuit.data_maps import host_angles
from qdp._circuit.program import Program
from qdp._circuit.steps import Hadamards, Normalise, OneHot, Pairs, Phases, Rotations, Step, Zero
from qdp._errors import UnsupportedTypeError

HALF = math.sqrt(0.5)


def widened(x: Tensor) -> Tensor:
    real = torch.float32 if x.device.type == "mps" else torch.float64
    return x.to(real.to_complex() if x.is_complex() else real)


def _cis(angle: Tensor) -> Tensor:
    return torch.complex(angle.cos(), angle.sin())


def _bits(count: int, like: Tensor) -> Tensor:
    """Bit k of index b, at [b, k]."""
    index = torch.arange(1 << count, device=like.device)
    return (index[:, None] >> torch.arange(count, device=like.device) & 1).to(like.dtype)


def _normalised(x: Tensor, qubits: int, pad: complex, dtype: torch.dtype) -> Tensor:
    padding = (1 << qubits) - x.shape[1]
    largest = x.detach().abs().amax(1, keepdim=True).clamp(min=abs(pad) if padding else 0)
    x, filler = x / largest, pad / largest if padding and pad else torch.zeros_like(largest)
    norm = ((x * x.conj()).real.sum(1, keepdim=True) + padding * filler.abs() ** 2).sqrt()
    return torch.cat([(x / norm).to(dtype), (filler / norm).to(dtype).expand(-1, padding)], 1)


def _one_hot(index: Tensor, qubits: int, dtype: torch.dtype) -> Tensor:
    return (index.long() == torch.arange(1 << qubits, device=index.device)).to(dtype)


def _product(zero: Tensor, one: Tensor, dtype: torch.dtype) -> Tensor:
    """The product state whose bit k has the amplitudes in column k."""

    def factor(bits: range) -> Tensor:
        state = torch.ones_like(zero[:, :1])
        for k in bits:
            state = torch.cat([state * zero[:, k, None], state * one[:, k, None]], 1)
        return state.to(dtype)

    half = zero.shape[1] // 2
    return (factor(range(half, zero.shape[1]))[:, :, None] * factor(range(half))[:, None]).flatten(1)


def _transform(state: Tensor) -> Tensor:
    for bit in range(state.shape[1].bit_length() - 1):
        zero, one = state.view(len(state), -1, 2, 1 << bit).unbind(2)
        state = torch.stack([zero + one, zero - one], 2).flatten(1)
    return state / math.sqrt(state.shape[1])


def _quadratic(form: Tensor, constant: Tensor, dtype: torch.dtype) -> Tensor:
    """exp(i (constant + y form y)) for the bits y of each index, as a sum over their low and high halves."""
    half = form.shape[1] // 2
    low, high = _bits(half, form), _bits(form.shape[1] - half, form)
    across = high @ (form[:, half:, :half] + form[:, :half, half:].mT) @ low.T
    within_low = (low @ form[:, :half, :half] * low).sum(2)
    within_high = (high @ form[:, half:, half:] * high).sum(2) + constant[:, None]
    return _cis(across + within_high[:, :, None] + within_low[:, None]).flatten(1).to(dtype)


def _symmetric(pairs: Tensor, qubits: int) -> Tensor:
    """The matrices with a zero diagonal whose upper halves are listed."""
    i, j = torch.triu_indices(qubits, qubits, 1, device=pairs.device)
    upper = (
        pairs.new_zeros(len(pairs), qubits * qubits)
        .index_copy(1, i * qubits + j, pairs)
        .view(-1, qubits, qubits)
    )
    return upper + upper.mT


def _pair_counts(pairs: Pairs, like: Tensor) -> Tensor:
    """How often each pair of qubits interacts."""
    counts = np.zeros((like.shape[1],) * 2)
    for i, j in pairs.listed(like.shape[1]):
        counts[i, j] += 1
    return like.new_tensor(counts + counts.T)


def is_traced() -> bool:
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(torch.jit.is_tracing() or (tracer and tracer.get_proxy_mode() is not None))  # type: ignore[attr-defined]


def refuse_tracing() -> None:
    """A data map runs in NumPy, so a tracer would record its first result as a constant."""
    if is_traced():
        raise UnsupportedTypeError(
            "a data_map_func runs in NumPy and cannot be traced; leave it out, or encode outside the traced "
            "function"
        )


def _mapped(program: Program, x: Tensor) -> Tensor:
    refuse_tracing()
    return x.new_tensor(host_angles(program, x.detach().cpu().double().numpy()))


def _terms(program: Program, x: Tensor, qubits: int) -> list[tuple[Tensor, Tensor | None]]:
    """For each of the program's layers, the qubits' angles and the symmetric matrix of any pairs'."""
    if program.data_map is not None:
        listed = _mapped(program, x).chunk(len(program.layers), 1)
        return [
            (terms[:, :qubits], _symmetric(terms[:, qubits:], qubits) if program.is_entangled else None)
            for terms in listed
        ]
    found: list[tuple[Tensor, Tensor | None]] = []
    for layer in program.layers:
        singles, pairs = x[:, :qubits] * x.new_tensor(layer.counts(qubits)), layer.pairs
        if pairs is None or pairs.shift is None:
            found.append((singles, None if pairs is None else _symmetric(x[:, qubits:], qubits)))
        else:
            shifted = pairs.shift - x
            found.append((singles, shifted[:, :, None] * shifted[:, None] * _pair_counts(pairs, x)))
    return found


def _gates(step: Step, angles: Tensor, zero: Tensor, one: Tensor) -> tuple[Tensor, Tensor]:
    """Qubits' amplitudes after a step that acts on each alone."""
    if isinstance(step, Hadamards):
        return (zero + one) * HALF, (zero - one) * HALF
    if isinstance(step, Phases):
        constant, slope = step.weights
        return zero * _cis(angles * (step.scale * constant)), one * _cis(
            angles * (step.scale * (constant + slope))
        )
    if isinstance(step, Rotations):
        half = angles * (step.scale / 2)
        if step.axis == "Z":
            return zero * _cis(-half), one * _cis(half)
        up, down = (-1j, -1j) if step.axis == "X" else (-1, 1)
        return half.cos() * zero + up * half.sin() * one, down * half.sin() * zero + half.cos() * one
    assert_never(step)


def _phase_factors(
    layer: Phases, singles: Tensor, pairs: Tensor | None, flip: bool, dtype: torch.dtype
) -> Tensor:
    constant, form = layer.weights[0] * singles.sum(1), torch.diag_embed(layer.weights[1] * singles)
    if pairs is not None and layer.pairs is not None:
        weights = layer.pairs.weights  # The matrix has each pair twice.
        constant = constant + weights[0] / 2 * pairs.sum((1, 2))
        form = form + torch.diag_embed(weights[1] * pairs.sum(2)) + weights[2] / 2 * pairs
    return _quadratic(layer.scale * (form.flip(1, 2) if flip else form), layer.scale * constant, dtype)


def _from_zero(program: Program, x: Tensor, qubits: int, dtype: torch.dtype) -> Tensor:
    """The first steps act on each qubit alone, so they need no whole state."""
    x = torch.nn.functional.pad(x, (0, max(qubits - x.shape[1], 0)))
    terms, flip, layer, done = _terms(program, x, qubits), program.is_big_endian, 0, 0
    zero = _cis(x.new_zeros(len(x), qubits))
    one = torch.zeros_like(zero)
    for step in program.steps:
        if isinstance(step, Phases) and step.pairs is not None:
            break
        angles = terms[layer % len(terms)][0] if isinstance(step, Phases) else x[:, :qubits]
        zero, one = _gates(step, angles, zero, one)
        layer, done = layer + isinstance(step, Phases), done + 1
    state = _product(zero.flip(1), one.flip(1), dtype) if flip else _product(zero, one, dtype)
    if done == len(program.steps):
        return state

    factors = [
        _phase_factors(each, *own, flip, dtype) for each, own in zip(program.layers, terms, strict=True)
    ]
    for step in program.steps[done:]:
        if isinstance(step, Hadamards):
            state = _transform(state)
        elif isinstance(step, Phases):
            state, layer = state * factors[layer % len(factors)], layer + 1
        else:
            for qubit in range(qubits):
                halves = state.view(len(state), -1, 2, 1 << (qubits - 1 - qubit if flip else qubit)).unbind(2)
                state = torch.stack(_gates(step, x[:, qubit, None, None], *halves), 2).flatten(1).to(dtype)
    return state


def states(program: Program, rows: Tensor, qubits: int, dtype: torch.dtype) -> Tensor:
    """The states of 2-D rows of a width that fits. Values are not checked."""
    start = program.start
    if isinstance(start, Zero):
        return _from_zero(program, widened(rows), qubits, dtype)
    if isinstance(start, OneHot):
        shifts = torch.arange(qubits - 1, -1, -1, device=rows.device)
        return _one_hot((rows.long() << shifts).sum(1, keepdim=True) if start.bits else rows, qubits, dtype)
    if isinstance(start, Normalise):
        x = widened(rows)
        return (
            _normalised(x, qubits, start.pad or 0, dtype)
            if start.tolerance is None
            else x.to(dtype, copy=True)
        )
    assert_never(start)
