"""The encodings as an expert writes them in PyTorch. Tables for a qubit count are made only once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qdp import encodings

Encode = Callable[[Tensor], Tensor]
#: The phase table has a row for each term and a column for each amplitude.
MAX_TABLE_BYTES = 4 << 30


def _bits(qubits: int, like: Tensor) -> Tensor:
    """Bit k of index b, at [k, b]."""
    index = torch.arange(1 << qubits, device=like.device)
    return (index >> torch.arange(qubits, device=like.device)[:, None] & 1).to(like.dtype)


def _times(a: Tensor, b: Tensor) -> Tensor:
    """A product of complex numbers kept as pairs. The compiler fuses it only if it is written with reals."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b))
    (ar, ai), (br, bi) = a.unbind(-1), b.unbind(-1)
    return _pairs(ar * br - ai * bi, ar * bi + ai * br)


def _pairs(real: Tensor, imaginary: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.complex(real, imaginary))
    return torch.where(torch.arange(2, device=real.device) == 0, real[..., None], imaginary[..., None])


def _amplitude(qubits: int, like: Tensor) -> Encode:
    def encode(x: Tensor) -> Tensor:
        x = torch.nn.functional.pad(x, (0, (1 << qubits) - x.shape[1])) if x.shape[1] < 1 << qubits else x
        scaled = (x / torch.linalg.vector_norm(x, dim=1, keepdim=True)).to(like.dtype)
        return _pairs(scaled, scaled.new_zeros(()))

    return encode


def _basis(qubits: int, like: Tensor) -> Encode:
    def encode(x: Tensor) -> Tensor:
        # The compiler turns a scatter into this comparison too, but makes its result float32.
        if torch.compiler.is_compiling():
            return (torch.arange(2 << qubits, device=x.device) == 2 * x).to(like.dtype).view(len(x), -1, 2)
        return like.new_zeros(len(x), 2 << qubits).scatter_(1, 2 * x, 1.0).view(len(x), -1, 2)

    return encode


def _product(method: str, qubits: int, like: Tensor) -> Encode:
    """One broadcast multiplication of two half-size factors."""
    half = qubits // 2
    low, high = _bits(half, like), _bits(qubits - half, like)

    def factor(x: Tensor, bits: Tensor) -> Tensor:
        if method == "phase":
            angle, size = x @ bits, 2 ** (-len(bits) / 2)
            return _pairs(size * angle.cos(), size * angle.sin())
        x = x if method == "angle" else x / 2
        length = torch.where(bits > 0, x.sin()[:, :, None], x.cos()[:, :, None]).prod(1)
        if method == "angle":
            return _pairs(length, length.new_zeros(()))
        angle = x.sum(1, keepdim=True) - math.pi / 2 * bits.sum(0)
        return _pairs(length * angle.cos(), length * angle.sin())

    return lambda x: _times(factor(x[:, half:], high)[:, :, None], factor(x[:, :half], low)[:, None]).flatten(
        1, 2
    )


def _transform(qubits: int, like: Tensor) -> Encode:
    """Kronecker factors of up to 32 × 32."""
    gate = like.new_tensor([[1, 1], [1, -1]]) / math.sqrt(2)
    factors = [functools.reduce(torch.kron, [gate] * min(5, qubits - done)) for done in range(0, qubits, 5)]
    first = torch.kron(factors[0], torch.eye(2).to(like))

    def transform(pairs: Tensor) -> Tensor:
        z, stride = pairs.reshape(-1, len(first)) @ first, len(first)
        for factor in factors[1:]:
            z, stride = factor @ z.view(-1, len(factor), stride), stride * len(factor)
        return z.view(pairs.shape)

    return transform


def _layers(method: Any, qubits: int, like: Tensor) -> Encode:
    """One matrix product for the phases, and transforms between the repeats."""
    i, j = torch.triu_indices(qubits, qubits, 1, device=like.device)
    if (qubits + len(i)) * like.element_size() << qubits > MAX_TABLE_BYTES:
        raise MemoryError("the phase table is too large")
    y, transform = _bits(qubits, like), _transform(qubits, like)
    if method == "iqp":
        table, shift, repeats = torch.cat([y, y[i] * y[j]]), None, 1
    elif isinstance(method, encodings.IQPEmbedding):
        s = 1 - 2 * y.flip(0)
        table, shift, repeats = torch.cat([s, s[i] * s[j]]) / -2, 0.0, method.n_repeats
    else:
        table, shift, repeats = 2 * torch.cat([y, (y[i] - y[j]).abs()]), math.pi, method.reps

    def encode(x: Tensor) -> Tensor:
        terms = x if shift is None else torch.cat([x, (shift - x[:, i]) * (shift - x[:, j])], 1)
        angle = terms @ table
        phases = _pairs(angle.cos(), angle.sin())
        z = phases * 2 ** (-qubits / 2)
        for _ in range(repeats - 1):
            z = _times(transform(z), phases)
        return transform(z) if method == "iqp" else z

    return encode


def encoder(method: Any, qubits: int, like: Tensor, compiled: bool) -> Encode:
    """`like` has the device and the float type of the states."""
    if method in ("angle", "phase", "iqp-z"):
        encode = _product(method, qubits, like)
    elif method in ("amplitude", "basis"):
        encode = (_amplitude if method == "amplitude" else _basis)(qubits, like)
    else:
        encode = _layers(method, qubits, like)
    if compiled:
        torch.compiler.reset()
        encode = torch.compile(encode, fullgraph=True, dynamic=False)
    return lambda x: torch.view_as_complex(encode(x))
