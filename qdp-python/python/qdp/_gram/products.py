"""Fidelities from PyTorch's own products: for its back end, for gradients, and where a GPU has no kernel."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import qdp._torch  # noqa: F401 (it names a missing PyTorch)

# isort: split
import torch
from torch import Tensor

from qdp._gram.features import Features
from qdp._os import lock_across_forks

#: A longer sum in single precision would lose too much.
_SHORT_SUM = 4096

_lock = lock_across_forks()


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keeps products from autocast, and from TF32 and bfloat16, which are settings of the whole process.

    Those have three levels, and one that is unset reads as the one above it. So they are changed from the
    top, and only while that is needed: a level that still reads as reduced has then been set to it.
    """
    backends: Any = torch.backends
    library, matmul = (
        (backends.mkldnn, backends.mkldnn.matmul)
        if device.type == "cpu"
        else (backends.cudnn, backends.cuda.matmul)
    )
    with _lock, torch.autocast(device.type, enabled=False), contextlib.ExitStack() as changes:
        for level in (backends, library, matmul):
            if (reduced := level.fp32_precision) == matmul.fp32_precision and reduced in ("tf32", "bf16"):
                level.fp32_precision = "ieee"
                changes.callback(setattr, level, "fp32_precision", reduced)
        yield


def _overlaps(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[1] <= _SHORT_SUM or left.dtype.to_real() == torch.float64 or left.is_mps:
        return left @ right.mH
    overlaps = left.new_zeros((len(left), len(right)), dtype=torch.promote_types(left.dtype, torch.float64))
    for own, other in zip(left.split(_SHORT_SUM, 1), right.split(_SHORT_SUM, 1), strict=True):
        overlaps += own @ other.mH
    return overlaps


def of_coefficients(left: Tensor, right: Tensor) -> Tensor:
    return _overlaps(left, right).to(left.dtype)


def of_amplitudes(left: Tensor, right: Tensor) -> Tensor:
    overlaps = _overlaps(left, right)
    squares = (
        torch.addcmul(overlaps.real.square(), overlaps.imag, overlaps.imag)
        if left.is_complex()
        else overlaps.square()
    )
    return squares.to(left.dtype.to_real())


def of_points(left: Tensor, right: Tensor) -> Tensor:
    result = left.new_ones(len(left), len(right))
    for own, other in zip(left.T.split(3), right.T.split(3), strict=True):
        result *= (1 - (own[:, :, None] - other[:, None]).square_().sum(0) / 4).clamp_(min=0)
    return result


def of_sites(left: Tensor, right: Tensor, bond: int) -> Tensor:
    """An environment is indexed by the left row and its bond, and then by the right row and its bond."""
    environments = left.new_zeros(len(left), bond, len(right), bond)
    environments[:, 0, :, 0] = 1
    for own, other in zip(
        *(side.unflatten(1, (-1, bond, 2, bond)).unbind(1) for side in (left.conj(), right)), strict=True
    ):
        environments = torch.einsum(
            "aisk,aisbl->akbl", own, torch.einsum("aibj,bjsl->aisbl", environments, other)
        )
    return torch.view_as_real(environments[:, 0, :, 0]).square().sum(-1)


def fill(features: Features, left: Tensor, right: Tensor | None, out: Tensor, mirror: Tensor | None) -> None:
    """As the core's `fidelities`."""
    compare = of_points if features.are_points else of_coefficients if features.are_mixed else of_amplitudes
    if features.bond:
        compare = functools.partial(of_sites, bond=features.bond)
    with full_precision(left.device):
        values = compare(left, left if right is None else right)
    if right is None:
        values = values.triu(1).T + values.triu_()
        if not features.are_mixed:
            values.fill_diagonal_(1)
    torch.clamp(values, 0, 1, out=out)
    if mirror is not None:
        mirror.copy_(out.T)


def slopes(features: Features, left: Tensor, right: Tensor, given: Tensor) -> Tensor:
    """The gradient of the left features, from that of their fidelities."""
    with full_precision(left.device):
        if features.are_mixed:
            return given @ right
        if features.bond:
            with torch.enable_grad():
                values = of_sites(leaf := left.detach().requires_grad_(), right.detach(), features.bond)
            return torch.autograd.grad(values, leaf, given)[0]
        if not features.are_points:
            return torch.mm((left @ right.mH).mul_(given), right).mul_(2)
        # A qubit's factor is (1 + r · s) / 2. Its slope is that of the other factors, even where it is zero.
        own, other = (side.unflatten(1, (-1, 3)).transpose(0, 1) for side in (left, right))
        factors = torch.baddbmm(given.new_ones(()), own, other.mT, beta=0.5, alpha=0.5)
        before = torch.cat([given[None] / 2, factors[:-1]]).cumprod_(0)
        before[:-1] *= factors[1:].flip(0).cumprod_(0).flip(0)
        return torch.bmm(before, other).transpose(0, 1).flatten(1)
