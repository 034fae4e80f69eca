"""The core's passes under autograd, `torch.func` and PyTorch's tracers.

An operator's arguments must be plain values, so an executable travels as its text.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qdp._run.derivatives import Point, Rules
from qdp._run.executable import Executable, from_text
from qdp._torch import kernels
from qdp._torch.bad_rows import refuse_finite
from qdp._torch.internals import (
    below_autograd,
    functionalized,
    has_saving_hooks,
    has_tangents,
    is_transformed,
    is_unobserved,
    with_outer_tangents,
)

# `torch.library.custom_op` would wrap each call in ten times as much Python as the call itself has.
_library = torch.library.Library("qdp", "DEF")
_ARGUMENTS = "(Tensor x, int? qubits, str method, Tensor? weights=None) -> Tensor"
# A call that waits for its check of the values cannot be in a CUDA graph.
_library.define(f"encode{_ARGUMENTS}", tags=(torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag))
_library.define(f"encode_unchecked{_ARGUMENTS}", tags=(torch.Tag.pt2_compliant_tag,))
_library.define(
    "encode_backward(Tensor gradient, Tensor x, Tensor? states, Tensor? weights, int qubits, str method, "
    "bool by_x, bool by_weights) -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_FORWARD = {True: torch.ops.qdp.encode.default, False: torch.ops.qdp.encode_unchecked.default}
_BACKWARD = torch.ops.qdp.encode_backward.default


def _checked(
    result: Tensor, x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None
) -> Tensor:
    if validate is None:
        refuse_finite(result, x, weights, executable, lambda rows, own: _forward(rows, own, executable, True))
    return result


def _forward(x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None) -> Tensor:
    if is_unobserved(x, weights):
        result = kernels.forward(x, weights, executable, bool(validate))
    else:
        with below_autograd():
            result = _FORWARD[bool(validate)](x, executable.qubits, executable.text, weights)
    return _checked(result, x, weights, executable, validate)


def _backward(
    gradient: Tensor,
    x: Tensor,
    states: Tensor | None,
    weights: Tensor | None,
    executable: Executable,
    *wanted: bool,
) -> Any:
    if is_unobserved(gradient, x, weights):
        return kernels.backward(gradient, x, states, weights, executable, *wanted)
    with below_autograd():
        return _BACKWARD(gradient, x, states, weights, executable.qubits, executable.text, *wanted)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, ctx.executable, _ = inputs
    ctx.save_for_backward(x, output if ctx.executable.backward_needs_states else None, weights)
    _save_for_tangents(ctx, x, weights)


def _save_for_tangents(ctx: Any, *tensors: Tensor | None) -> None:
    """A direction or a gradient of zero then stays None, and costs nothing."""
    ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)


def _primals(ctx: Any) -> list[Any]:
    """The saved tensors, without the tangents of the transform whose rule is running. A compiled graph does
    not tell Python its level, but there is only one."""
    return [
        None if each is None else torch.autograd.forward_ad.unpack_dual(each, level=0).primal
        for each in ctx.saved_tensors
    ]


def _undo(*arguments: Any) -> Any:
    """The backward pass, which autograd can follow where it has to."""
    is_followed = torch.is_grad_enabled() or is_transformed() or has_tangents()
    return (_Undo.apply if is_followed else _backward)(*arguments)


def as_rows(count: int, tensor: Any, axis: int | None, rows: int) -> Any:
    """Joins the mapped axis to that of the rows, and repeats a tensor that lacks either."""
    if tensor is None:
        return None
    tensor = tensor[None] if axis is None else tensor.movedim(axis, 0)
    return (tensor[:, None] if tensor.ndim == 2 else tensor).expand(count, rows, -1).flatten(0, 1)


class _Run(torch.autograd.Function):
    """`torch.func` cannot take this form of a function, but it is several times as quick to call."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor | None,
        executable: Executable,
        validate: bool,
        is_plain: bool = False,
    ) -> Any:
        if not is_plain:
            _save(
                ctx, (x, weights, executable, validate), result := _forward(x, weights, executable, validate)
            )
            return result
        # `checkpoint` needs both runs to save the same tensors, and only one of them may be observed.
        ctx.executable, kept = (
            executable,
            None if has_saving_hooks() else kernels.room_for_states(x, executable),
        )
        result = kernels.forward(x, weights, executable, validate, kept)
        ctx.save_for_backward(x, result if executable.backward_needs_states else kept, weights)
        if has_tangents():
            _save_for_tangents(ctx, x, weights)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        by_x, by_weights, *others = ctx.needs_input_grad
        if gradient is None:
            return (None,) * (2 + len(others))
        of_x, of_weights = _undo(gradient, *ctx.saved_tensors, ctx.executable, by_x, by_weights)
        return of_x if by_x else None, of_weights if by_weights else None, *[None] * len(others)

    @staticmethod
    def jvp(ctx: Any, of_x: Tensor | None, of_weights: Tensor | None, *_: None) -> Any:
        with with_outer_tangents():
            return RULES.tangent(ctx.executable, Point(*_primals(ctx)), Point(of_x, of_weights)).contiguous()


class _TransformedRun(_Run):
    forward, setup_context = staticmethod(_forward), staticmethod(_save)  # type: ignore[assignment]

    @staticmethod
    def vmap(
        info: Any, axes: Any, x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None
    ) -> Any:
        rows = x.shape[axes[0] == 0]
        if weights is not None and (axes[1] is not None or weights.ndim == 2):
            weights = as_rows(info.batch_size, weights, axes[1], rows)
        return run(as_rows(info.batch_size, x, axes[0], rows), weights, executable, validate).unflatten(
            0, (-1, rows)
        ), 0


class _Undo(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _backward(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.executable, *ctx.wanted = inputs[4:]
        ctx.save_for_backward(inputs[0], inputs[1], inputs[3])
        _save_for_tangents(ctx, *inputs[:4])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Any:
        """The states follow from the rows and the weights, so they need no gradient of their own."""
        (gradient, *at), (by_gradient, by_x, _, by_weights, *_) = ctx.saved_tensors, ctx.needs_input_grad
        along = Point(
            *(each if is_wanted else None for each, is_wanted in zip(given, ctx.wanted, strict=True))
        )
        of_gradient, second = None, Point(None, None)
        if along.x is not None or along.weights is not None:
            if by_gradient:
                of_gradient = RULES.tangent(ctx.executable, Point(*at), along)
            if by_x or by_weights:
                second = RULES.curvature(ctx.executable, gradient, Point(*at), along, by_x, by_weights)
        return of_gradient, second.x, None, second.weights, None, None, None

    @staticmethod
    def jvp(
        ctx: Any,
        of_gradient: Tensor | None,
        of_x: Tensor | None,
        _: Any,
        of_weights: Tensor | None,
        *__: None,
    ) -> Any:
        with with_outer_tangents():
            (gradient, x, states, weights), parts = _primals(ctx), []
            if of_gradient is not None:
                parts.append(_undo(of_gradient, x, states, weights, ctx.executable, *ctx.wanted))
            if of_x is not None or of_weights is not None:
                parts.append(
                    RULES.curvature(
                        ctx.executable, gradient, Point(x, weights), Point(of_x, of_weights), *ctx.wanted
                    )
                )
            return tuple(
                sum(part[at] for part in parts) if is_wanted else x.new_empty(0)
                for at, is_wanted in enumerate(ctx.wanted)
            )

    @staticmethod
    def vmap(info: Any, axes: Any, *inputs: Any) -> Any:
        (_, x, _, weights, executable, by_x, by_weights), count = inputs, info.batch_size
        rows = x.shape[axes[1] == 0]
        flat = [as_rows(count, tensor, axis, rows) for tensor, axis in zip(inputs[:4], axes, strict=False)]
        of_x, of_weights = _Undo.apply(*flat, executable, by_x, by_weights)
        if by_weights:
            of_weights = of_weights.unflatten(0, (count, rows))
            of_weights = of_weights.sum(1) if weights.ndim - (axes[3] is not None) == 1 else of_weights
        return (of_x.unflatten(0, (count, rows)) if by_x else of_x, of_weights), (
            0 if by_x else None,
            0 if by_weights else None,
        )


def can_run() -> bool:
    """PyTorch has no way to take a function of ours through both `functionalize` and another transform."""
    return not is_transformed() or functionalized() != (True, False)


def run(x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None) -> Tensor:
    """The flat result of 2-D rows, in the precision of `x`, which the weights have too."""
    result: Tensor
    if is_transformed() and not functionalized()[0]:
        result = _TransformedRun.apply(x, weights, executable, validate)
        return result
    if not is_unobserved(x, weights):
        result = _FORWARD[bool(validate)](x, executable.qubits, executable.text, weights)
    elif has_tangents() or (
        torch.is_grad_enabled() and (x.requires_grad or (weights is not None and weights.requires_grad))
    ):
        result = _Run.apply(x, weights, executable, bool(validate), True)
    else:
        result = kernels.forward(x, weights, executable, bool(validate))
    return _checked(result, x, weights, executable, validate)


RULES = Rules(
    torch,
    lambda x, weights, executable: run(x, weights, executable, False),
    lambda gradient, x, *others: _undo(gradient, x, None, *others),
    torch.cat,
    Tensor.detach,
)


def _forward_operator(
    work: Callable[..., Any],
    validate: bool,
    x: Tensor,
    qubits: int | None,
    method: str,
    weights: Tensor | None = None,
) -> Any:
    return work(x, weights, from_text(method, int(x.shape[1]), qubits), validate)


def _backward_operator(work: Callable[..., Any], *arguments: Any) -> Any:
    *tensors, qubits, method, by_x, by_weights = arguments
    return work(*tensors, from_text(method, int(tensors[1].shape[1]), qubits), by_x, by_weights)


def _register(name: str, adapt: Callable[[Any], Any], kernel: Any, fake: Any, function: Any) -> None:
    for device in ("CPU", "CUDA"):
        _library.impl(name, adapt(kernel), device)
    _library.impl(name, adapt(function.apply), "Autograd")
    torch.library.register_fake(f"qdp::{name}", adapt(fake), lib=_library)


for _name, _validate in (("encode", True), ("encode_unchecked", False)):
    _register(
        _name,
        lambda work, validate=_validate: functools.partial(_forward_operator, work, validate),  # type: ignore[misc]
        kernels.forward,
        lambda x, _, executable, __: kernels.empty_result(x, executable),
        _Run,
    )
_register(
    "encode_backward",
    lambda work: functools.partial(_backward_operator, work),
    kernels.backward,
    lambda _, x, __, weights, executable, *wanted: kernels.empty_gradients(x, weights, *wanted),
    _Undo,
)
