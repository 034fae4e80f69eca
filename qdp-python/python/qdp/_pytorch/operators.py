"""The core's forward and backward passes as PyTorch operators.

An operator's arguments must be plain values, so an encoding travels as its name or as its `_literal`.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from qdp import _methods, encodings
from qdp._driver import NativeDriver
from qdp._inputs.tensors import check_storage
from qdp._program.program import Program
from qdp._pytorch import rows
from qdp._pytorch.internals import below_autograd, is_unobserved

#: A call waits for its check of the values, which a CUDA graph cannot hold.
_TAGS = (torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag)


@functools.cache
def _driver(device: torch.device, dtype: torch.dtype) -> NativeDriver:
    # Results are PyTorch's. What is cached here is the working space of a backward pass.
    return NativeDriver(
        device.index if device.type == "cuda" else None, dtype == torch.complex128, None, 1 << 30
    )


@functools.lru_cache(maxsize=256)
def _program(text: str) -> Program:
    return _methods.program_of(text if text in _methods.NAMES else encodings._from_literal(text))


def _empty_states(x: Tensor, qubits: int | None, program: Program) -> Tensor:
    return x.new_empty(x.shape[0], 1 << rows.fit(program, x, qubits), dtype=rows.state_dtype(x))


def run(x: Tensor, qubits: int | None, program: Program) -> Tensor:
    """The states of 2-D rows, outside autograd."""
    states = _empty_states(x, qubits, program)
    _driver(x.device, states.dtype).fill(x, program, states)
    return states


def _forward(x: Tensor, qubits: int | None, method: str) -> Tensor:
    return run(x, qubits, _program(method))


def _backward(gradient: Tensor, x: Tensor, states: Tensor | None, method: str) -> Tensor:
    check_storage(x)
    out = x.new_empty(x.shape)
    driver = _driver(x.device, gradient.dtype)
    driver.backward(_program(method), x.contiguous(), states, gradient.contiguous(), out)
    return out


# `torch.library.custom_op` would wrap each call in ten times as much Python as the call itself has.
_library = torch.library.Library("qdp", "DEF")
_library.define("encode(Tensor x, int? qubits, str method) -> Tensor", tags=_TAGS)
_library.define(
    "encode_backward(Tensor gradient, Tensor x, Tensor? states, str method) -> Tensor", tags=_TAGS
)
_encode = torch.ops.qdp.encode.default
_encode_backward = torch.ops.qdp.encode_backward.default


def encode(x: Tensor, qubits: int | None, method: str) -> Tensor:
    """The states of 2-D rows, inside autograd."""
    states: Tensor = (_Encode.apply if is_unobserved(x) else _encode)(x, qubits, method)
    return states


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, qubits: int | None, method: str) -> Any:
        if is_unobserved(x):
            states = _forward(x, qubits, method)
        else:
            with below_autograd():
                states = _encode(x, qubits, method)
        ctx.method = method
        ctx.save_for_backward(x, states if _program(method).backward_needs_states else None)
        return states

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, states = ctx.saved_tensors
        arguments = gradient, x, states, ctx.method
        if torch.is_grad_enabled():
            return _encode_backward(*arguments), None, None
        if is_unobserved(gradient, x):
            return _backward(*arguments), None, None
        with below_autograd():
            return _encode_backward(*arguments), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            "qdp.torch has no forward-mode derivatives; use qdp.torch_ref.encode for them"
        )


class _EncodeBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        with below_autograd():
            return _encode_backward(*arguments)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> NoReturn:
        raise NotImplementedError("qdp.torch has no second derivatives; use qdp.torch_ref.encode for them")


def _register(name: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor], function: Any) -> None:
    for device in ("CPU", "CUDA"):
        _library.impl(name, kernel, device)
    _library.impl(name, function.apply, "Autograd")
    torch.library.register_fake(f"qdp::{name}", fake, lib=_library)


_register("encode", _forward, lambda x, qubits, method: _empty_states(x, qubits, _program(method)), _Encode)
_register("encode_backward", _backward, lambda gradient, x, *_: x.new_empty(x.shape), _EncodeBackward)
