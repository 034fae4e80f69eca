"""The kernel matrix under autograd. The backward pass keeps no state, and makes each again a block at a
time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from qdp._circuit.measurements import Readout
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise
from qdp._gram import products
from qdp._gram.device import Device
from qdp._gram.features import Features
from qdp._gram.matrix import block_sizes, pieces
from qdp._torch import calls

#: The entries of a tile, counted once for each qubit of a product state, and for each few values of a site.
_TILE_ENTRIES = 1 << 22
#: A block's features have a gradient, and the adjoint pass needs room too.
_COPIES = 3


def _are_wide(*tensors: Tensor | None) -> bool:
    """Whether float32 may not hold their values."""
    wide = torch.float64, torch.complex128, torch.int32, torch.int64, torch.uint32, torch.uint64
    return any(tensor is not None and tensor.dtype in wide for tensor in tensors)


@dataclasses.dataclass(frozen=True)
class Pass:
    #: Makes the matrix.
    forward: Callable[[], Tensor]
    features: Features
    device: Device

    def _placed(self, tensor: Tensor, is_double: bool = False) -> Tensor:
        real = torch.float64 if is_double else getattr(torch, self.device.engine.precision)
        return tensor.to(self.device.name or "cpu", real.to_complex() if tensor.is_complex() else real)

    def _made(self, rows: Tensor, weights: Tensor | None) -> Tensor:
        def simulate(rows: Any, program: Program, qubits: int | None, readout: Readout | None) -> Tensor:
            if weights is not None and program.bound is not None:
                program = program.bound[0]
            rows = torch.as_tensor(rows)
            # The forward pass rounds no angle and no index, so this one must not.
            has_angles = program.has_gates or not isinstance(program.start, Normalise)
            is_double = has_angles and _are_wide(rows, weights)
            own = None if weights is None else self._placed(weights, is_double)
            return calls.call(self._placed(rows, is_double), own, qubits, program, readout, False)

        return self._placed(self.features.of(simulate, rows, 0))

    def add_slopes(
        self,
        sides: tuple[Tensor, Tensor],
        weights: Tensor | None,
        given: Callable[[slice, slice], Tensor],
        outs: tuple[Tensor | None, Tensor | None],
    ) -> None:
        """Adds what comes by way of the first side's states to `outs`: the gradients of that side and of the
        weights. `given` has that of a part of the matrix."""
        (own, other), features = sides, self.features
        kept = max(features.reals // 12, 1) if features.are_points or features.bond else 1
        side = max(math.isqrt(_TILE_ENTRIES // kept), 1)
        copies = _COPIES * (2 if self.device.itemsize == 4 and _are_wide(*sides, weights) else 1)
        held_rows, passing_rows = block_sizes(self.device, features, max(map(len, sides)), copies)
        for held in pieces(range(len(own)), held_rows):
            block = own[held.start : held.stop].detach().requires_grad_(outs[0] is not None)
            leaf = None if weights is None else weights.detach().requires_grad_()
            with torch.enable_grad():
                left = self._made(block, leaf)
            slopes = torch.zeros_like(left)
            for passing in pieces(range(len(other)), min(passing_rows, side)):
                columns = slice(passing.start, passing.stop)
                is_held = own is other and passing.start in held and passing[-1] in held
                right = (
                    left[passing.start - held.start : passing.stop - held.start]
                    if is_held
                    else self._made(other[columns], weights)
                )
                for rows in pieces(held, side):
                    inside = slice(rows.start - held.start, rows.stop - held.start)
                    tile = self._placed(given(slice(rows.start, rows.stop), columns))
                    slopes[inside] += products.slopes(features, left[inside], right, tile)
            left.backward(slopes)
            if outs[0] is not None:
                outs[0][held.start : held.stop] = block.grad  # type: ignore[assignment]
            if outs[1] is not None and leaf is not None:
                outs[1].add_(leaf.grad)  # type: ignore[arg-type]
            del left, right, slopes


class _Slopes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gradient: Tensor,
        x: Tensor,
        y: Tensor | None,
        weights: Tensor | None,
        work: Pass,
        wanted: tuple[bool, ...],
    ) -> Any:
        of_x, of_y, of_weights = (
            torch.zeros_like(tensor) if is_wanted and tensor is not None else None
            for tensor, is_wanted in zip((x, y, weights), wanted, strict=True)
        )

        def both_ways(rows: slice, columns: slice) -> Tensor:
            """The diagonal of pure states is a constant."""
            tile = gradient[rows, columns] + gradient[columns, rows].T
            if not work.features.are_mixed:
                tile.diagonal(rows.start - columns.start).zero_()
            return tile

        if y is None:
            work.add_slopes((x, x), weights, both_ways, (of_x, of_weights))
        for sides, own, out in () if y is None else [((x, y), gradient, of_x), ((y, x), gradient.T, of_y)]:
            if out is not None or of_weights is not None:
                work.add_slopes(sides, weights, lambda *part, own=own: own[part], (out, of_weights))
        return of_x, of_y, of_weights

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NotImplementedError(
            "fidelity_kernel has no second derivatives; multiply the states of qdp.torch_ref.encode for them"
        )


class Kernel(torch.autograd.Function):
    """The rows are 2-D. There are weights only if they need a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, weights: Tensor | None, work: Pass) -> Tensor:
        ctx.work = work
        ctx.save_for_backward(x, y, weights)
        return work.forward()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return *_Slopes.apply(gradient, *ctx.saved_tensors, ctx.work, ctx.needs_input_grad[:3]), None
