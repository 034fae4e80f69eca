"""Any job in plain PyTorch."""

import math

import numpy as np
import torch
from torch import Tensor

from qdp._inputs.tensors import is_wrapper
from qdp._program.angles import host_angles
from qdp._program.job import Job
from qdp._program.program import Program, Zero
from qdp._pytorch import gates, rows, states
from qdp._pytorch.internals import is_transformed


def can_validate(x: Tensor) -> bool:
    """Neither a graph nor `vmap` can branch on values."""
    return not (torch.compiler.is_compiling() or is_transformed() or x.is_meta or is_wrapper(x))


def with_host_angles(job: Job, x: Tensor) -> Tensor:
    """The rows of `job.unmapped`, in double and with no gradient."""
    if job.mapped is None:
        return x
    states.refuse_tracing()
    own = x.detach().cpu().double().numpy()
    return states.widened(x).new_tensor(np.hstack([own, host_angles(job.mapped, own)]))


def results(
    job: Job, x: Tensor, weights: Tensor | None, dtype: torch.dtype, validate: bool, first: int = 0
) -> Tensor:
    """Flat for each row, and complex of `dtype` or as precise. Without validation a bad row gives NaN."""
    job.check_values(x.is_complex())
    job.check_weights(None if weights is None else weights.shape, len(x))
    start = (job.tuned if job.gates is None else None) or Program(job.name, job.given or Zero())
    wide = states.widened(x)
    faults = rows.faults(start, wide.detach(), job.qubits)
    if job.gates is None:
        result = states.states(start, x, job.qubits, dtype)
    else:
        exact = wide.dtype.to_complex()
        weights = (
            wide.real.new_tensor(job.bound[1])
            if job.bound
            else None
            if weights is None
            else states.widened(weights)
        )
        angles = gates.angles_of(job.gates, with_host_angles(job, wide), weights)
        cause = "a basis state's bits or index is out of range, or " * job.is_discrete
        faults[
            f"{cause}an angle is NaN or infinite; check the weights and the circuit's expressions"
        ] = ~gates.are_finite(job.gates, angles, x)
        if job.given is None:
            state = torch.eye(1, 1 << job.qubits, dtype=exact, device=x.device).expand(len(x), -1)
        else:
            state = states.states(start, x, job.qubits, exact)
        state = gates.applied(job.gates, angles, state)
        result = (state if job.reading is None else gates.read(job.reading, state)).to(
            dtype if job.is_complex else dtype.to_real()
        )
    if not validate:
        are_bad = torch.stack(list(faults.values()), 1)
        return torch.where(are_bad.any(1, keepdim=True), math.nan, result)
    rows.refuse(faults, first)
    return result.contiguous()
