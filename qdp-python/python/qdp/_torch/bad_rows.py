"""What `validate=None` does: a finite row that has no state is an error, and any other bad row gives NaN."""

from collections.abc import Callable

import torch
from torch import Tensor

from qdp._errors import renumbering
from qdp._inputs.tensors import is_wrapper
from qdp._run.executable import Executable
from qdp._torch.states import is_traced


def refuse_finite(
    result: Tensor,
    x: Tensor,
    weights: Tensor | None,
    executable: Executable,
    validated: Callable[[Tensor, Tensor | None], object],
) -> None:
    """`validated` runs rows again, to say what is wrong with them. No tensor may be one of `torch.func`."""
    if (
        not executable.may_lack_a_state
        or torch.compiler.is_compiling()
        or is_traced()
        or x.is_meta
        or is_wrapper(result)
    ):
        return
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return
    are_bad = result[:, 0] < 0 if executable.is_whole else result.detach()[:, 0].isnan()
    if not are_bad.any():
        return
    are_bad &= x.isfinite().all(1)
    if weights is not None:
        are_bad &= weights.isfinite().all(-1)
    rows = are_bad.nonzero()[:, 0]
    if len(rows):
        with torch.no_grad(), renumbering(lambda row: int(rows[row])):
            validated(x[rows], weights if weights is None or weights.ndim == 1 else weights[rows])
