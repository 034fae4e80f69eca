"""The core's shots under `torch.func` and PyTorch's tracers. Each row has a seed from PyTorch's generator, in
a tensor, so that a replayed CUDA graph draws anew."""

import functools
from typing import Any

import torch
from torch import Tensor

from qdp._run.executable import Executable, from_text
from qdp._torch import kernels, operators
from qdp._torch.bad_rows import refuse_finite
from qdp._torch.internals import is_transformed, is_unobserved

_library = torch.library.Library("qdp", "FRAGMENT")
_NAMES = {True: "draw", False: "draw_unchecked"}


def new_seeds(x: Tensor, seed: int | None) -> Tensor:
    """With a `seed`, they do not come from PyTorch's own generator."""
    options: Any = {} if seed is None else {"generator": torch.Generator(x.device).manual_seed(seed)}
    return torch.randint(1 << 62, (x.shape[0], 1), device=x.device, **options)


def run(
    x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None, seeds: Tensor
) -> Tensor:
    """As `operators.run`, with no derivative."""
    x, weights = x.detach(), None if weights is None else weights.detach()
    if is_unobserved(x, weights, seeds):
        result = kernels.forward(x, weights, executable, bool(validate), None, seeds)
    else:
        result = getattr(torch.ops.qdp, _NAMES[bool(validate)])(x, weights, seeds, executable.text)
    if validate is None and not is_transformed():
        refuse_finite(
            result,
            x,
            weights,
            executable,
            lambda rows, own: run(rows, own, executable, True, seeds[: len(rows)]),
        )
    return result


def _kernel(validate: bool, x: Tensor, weights: Tensor | None, seeds: Tensor, method: str) -> Tensor:
    return kernels.forward(x, weights, from_text(method, int(x.shape[1]), None), validate, None, seeds)


def _fake(x: Tensor, weights: Tensor | None, seeds: Tensor, method: str) -> Tensor:
    return kernels.empty_result(x, from_text(method, int(x.shape[1]), None))


def _mapped(name: str, info: Any, axes: Any, *arguments: Any) -> Any:
    (*tensors, method), rows = arguments, arguments[0].shape[axes[0] == 0]
    flat = [operators.as_rows(info.batch_size, *each, rows) for each in zip(tensors, axes, strict=False)]
    return getattr(torch.ops.qdp, name)(*flat, method).unflatten(0, (-1, rows)), 0


for _validate, _name in _NAMES.items():
    _library.define(
        f"{_name}(Tensor x, Tensor? weights, Tensor seeds, str method) -> Tensor",
        tags=(torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * _validate),
    )
    for _device in ("CPU", "CUDA"):
        _library.impl(_name, functools.partial(_kernel, _validate), _device)
    torch.library.register_fake(f"qdp::{_name}", _fake, lib=_library)
    torch.library.register_vmap(f"qdp::{_name}", functools.partial(_mapped, _name), lib=_library)
