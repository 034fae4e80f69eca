"""Every encoding in vectorised, differentiable PyTorch.

Angles and norms are worked in double wherever the device has it, whatever the precision of the states.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp import _data_map, _methods, encodings
from qdp.encodings import EncodingMethod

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


def _phase_layers(x: Tensor, layers: int) -> tuple[Tensor, Tensor]:
    """Each qubit's amplitudes after so many Hadamard and phase gates."""
    up = _cis(x)
    zero, one = torch.full_like(up, HALF), up * HALF
    for _ in range(layers - 1):
        zero, one = (zero + one) * HALF, (zero - one) * HALF * up
    return zero, one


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


def _layers(phases: list[Tensor], repeats: int) -> Tensor:
    state = phases[0] / math.sqrt(phases[0].shape[1])
    for repeat in range(1, repeats):
        state = _transform(state) * phases[repeat % len(phases)]
    return state


def _symmetric(pairs: Tensor, qubits: int) -> Tensor:
    """The matrices with a zero diagonal whose upper halves are listed."""
    i, j = torch.triu_indices(qubits, qubits, 1, device=pairs.device)
    upper = (
        pairs.new_zeros(len(pairs), qubits * qubits)
        .index_copy(1, i * qubits + j, pairs)
        .view(-1, qubits, qubits)
    )
    return upper + upper.mT


def _uses(pairs: Any, option: str, like: Tensor) -> Tensor:
    """How often each pair of qubits interacts."""
    uses = np.zeros((like.shape[1],) * 2)
    for i, j in _data_map.listed(pairs, like.shape[1], option):
        uses[i, j] += 1
    return like.new_tensor(uses + uses.T)


def _mapped(angles: _data_map.Angles, x: Tensor) -> Tensor:
    raw = angles(x.detach().cpu().double().numpy().tobytes(), x.shape[1])
    return x.new_tensor(np.frombuffer(raw).reshape(len(x), -1))


def _iqp_embedding(method: encodings.IQPEmbedding, x: Tensor, dtype: torch.dtype) -> Tensor:
    # With s = 1 - 2y, the phase is -(x s + x x' s s') / 2.
    pairs = x[:, :, None] * x[:, None] * _uses(method._pairs, "pattern", x)
    form = torch.diag_embed(x + pairs.sum(2)) - pairs
    constant = -x.sum(1) / 2 - pairs.sum((1, 2)) / 4
    return _layers([_quadratic(form.flip(1, 2), constant, dtype)], method.n_repeats)


def _zz_feature_map(method: encodings.ZZFeatureMap, x: Tensor, dtype: torch.dtype) -> Tensor:
    n = x.shape[1]
    if method.data_map_func is None:
        shifted = math.pi - x
        sets = [(x, shifted[:, :, None] * shifted[:, None] * _uses(method._pairs, "entanglement", x))]
    else:
        listed = _mapped(method._angles(), x).chunk(method._sets, 1)
        sets = [(terms[:, :n], _symmetric(terms[:, n:], n)) for terms in listed]
    # A pair's phase is on y + y' - 2 y y'.
    forms = [method.alpha * (torch.diag_embed(singles + pairs.sum(2)) - pairs) for singles, pairs in sets]
    return _layers([_quadratic(form, x.new_zeros(len(x)), dtype) for form in forms], method.reps)


def states(method: EncodingMethod, rows: Tensor, qubits: int, dtype: torch.dtype) -> Tensor:
    """The states of 2-D rows of a width that fits. Values are not checked."""
    if method == "basis":
        return _one_hot(rows, qubits, dtype)
    if isinstance(method, encodings.BasisEmbedding):
        shifts = torch.arange(qubits - 1, -1, -1, device=rows.device)
        return _one_hot((rows.long() << shifts).sum(1, keepdim=True), qubits, dtype)
    x = widened(rows)
    if method == encodings.AmplitudeEmbedding():
        return x.to(dtype, copy=True)
    if _methods.takes_amplitudes(method):
        return _normalised(x, qubits, getattr(method, "pad_with", None) or 0, dtype)
    if isinstance(method, encodings.AngleEmbedding):
        half = torch.nn.functional.pad(x / 2, (0, qubits - x.shape[1])).flip(1)
        if method.rotation == "Z":
            return _product(_cis(-half), torch.zeros_like(half), dtype)
        return _product(half.cos(), half.sin() * (-1j if method.rotation == "X" else 1), dtype)
    if isinstance(method, encodings.ZFeatureMap):
        angles = x if method.data_map_func is None else _mapped(_data_map.for_qubits(method.data_map_func), x)
        return _product(*_phase_layers(2 * angles, method.reps), dtype)
    if isinstance(method, encodings.IQPEmbedding):
        return _iqp_embedding(method, x, dtype)
    if isinstance(method, encodings.ZZFeatureMap):
        return _zz_feature_map(method, x, dtype)
    if method == "iqp":
        form = torch.diag_embed(x[:, :qubits]) + _symmetric(x[:, qubits:], qubits) / 2
        return _transform(_layers([_quadratic(form, x.new_zeros(len(x)), dtype)], 1))
    if method == "angle":
        return _product(x.cos(), x.sin(), dtype)
    zero, one = _phase_layers(x, 1)
    return (
        _product(zero, one, dtype)
        if method == "phase"
        else _product((zero + one) * HALF, (zero - one) * HALF, dtype)
    )
