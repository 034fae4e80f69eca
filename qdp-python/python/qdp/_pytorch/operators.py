"""The core's forward and backward passes as PyTorch operators.

An operator's arguments must be plain values, so an encoding travels as its name or as its `_literal`.
"""

import functools
from typing import Any, NoReturn

import torch
from torch import Tensor

from qdp import _methods, encodings
from qdp._driver import NativeDriver
from qdp._pytorch import rows
from qdp.encodings import EncodingMethod

#: A call waits for its check of the values, which a CUDA graph cannot hold.
_TAGS = (torch.Tag.cudagraph_unsafe,)


@functools.cache
def _driver(device: torch.device, dtype: torch.dtype) -> NativeDriver:
    # Results are PyTorch's. What is cached here is the working space of a backward pass.
    return NativeDriver(
        device.index if device.type == "cuda" else None, dtype == torch.complex128, None, 1 << 30
    )


@functools.lru_cache(maxsize=256)
def _method(text: str) -> EncodingMethod:
    return text if text in _methods.NAMES else encodings._from_literal(text)


def _empty_states(x: Tensor, qubits: int | None, method: EncodingMethod) -> Tensor:
    return x.new_empty(x.shape[0], 1 << rows.fit(method, x, qubits), dtype=rows.state_dtype(x))


def run(x: Tensor, qubits: int | None, method: EncodingMethod) -> Tensor:
    """The states of 2-D rows, outside autograd."""
    states = _empty_states(x, qubits, method)
    _driver(x.device, states.dtype).fill(x, method, states)
    return states


@torch.library.custom_op("qdp::encode", mutates_args=(), tags=_TAGS)
def encode(x: Tensor, qubits: int | None, method: str) -> Tensor:
    return run(x, qubits, _method(method))


@encode.register_fake
def _(x: Tensor, qubits: int | None, method: str) -> Tensor:
    return _empty_states(x, qubits, _method(method))


@torch.library.custom_op("qdp::encode_backward", mutates_args=(), tags=_TAGS)
def encode_backward(gradient: Tensor, x: Tensor, states: Tensor | None, method: str) -> Tensor:
    out = x.new_empty(x.shape)
    driver = _driver(x.device, gradient.dtype)
    driver.backward(_method(method), x.contiguous(), states, gradient.contiguous(), out)
    return out


@encode_backward.register_fake
def _(gradient: Tensor, x: Tensor, states: Tensor | None, method: str) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Tensor, int | None, str], output: Tensor) -> None:
    x, _, ctx.method = inputs
    from_states = isinstance(_method(ctx.method), encodings.IQPEmbedding | encodings.ZZFeatureMap)
    ctx.save_for_backward(x, output if from_states else None)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    return encode_backward(gradient, *ctx.saved_tensors, ctx.method), None, None


def _second_derivative(ctx: Any, gradient: Tensor) -> NoReturn:
    raise NotImplementedError("qdp.torch has no second derivatives; use qdp.torch_ref.encode for them")


encode.register_autograd(_backward, setup_context=_save)
encode_backward.register_autograd(_second_derivative)
