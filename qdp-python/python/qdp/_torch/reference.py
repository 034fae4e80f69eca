"""Any executable in plain PyTorch."""

import math

import torch
from torch import Tensor

from qdp._circuit.measurements import Estimate
from qdp._circuit.program import Program
from qdp._circuit.steps import Zero
from qdp._errors import InvalidInputError
from qdp._inputs.tensors import is_wrapper
from qdp._run.executable import Executable
from qdp._torch import gates, rows, shots, states
from qdp._torch.internals import is_transformed


def can_validate(x: Tensor) -> bool:
    """Neither a graph nor `vmap` can branch on values."""
    return not (torch.compiler.is_compiling() or is_transformed() or x.is_meta or is_wrapper(x))


def results(
    executable: Executable,
    x: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    validate: bool,
    first: int = 0,
    entropy: shots.Entropy | None = None,
) -> Tensor:
    """Flat for each row, and complex of `dtype` or as precise. Without validation a bad row gives NaN."""
    if executable.is_mixed:
        raise InvalidInputError(
            f'{executable.name} has noise, which the back end "pytorch" cannot run; use "cpu" or "cuda"'
        )
    executable.check_values(x.is_complex())
    executable.check_weights(None if weights is None else weights.shape, len(x))
    program, wide = executable.program, states.widened(x)
    # Where there are gates, it is their angles that must not overflow.
    faults = rows.faults(
        Program(executable.name, program.start) if program.has_gates else program,
        wide.detach(),
        executable.qubits,
    )
    if not program.has_gates:
        result = states.states(program, x, executable.qubits, dtype)
    else:
        if executable.bound is not None:
            weights = wide.real.new_tensor(executable.bound[1])
        angles = gates.angles_of(program, wide, None if weights is None else states.widened(weights))
        exact = wide.dtype.to_complex()
        if program.start == Zero() and not program.steps:
            state = torch.eye(1, 1 << executable.qubits, dtype=exact, device=x.device).expand(len(x), -1)
        else:
            state = states.states(program, x, executable.qubits, exact)
        cause = "an angle is NaN or infinite; check the weights and the circuit's expressions"
        faults[cause] = ~gates.are_finite(program, angles, state)
        state = gates.applied(program, angles, state)
        if isinstance(measurement := executable.measurement, Estimate):
            assert entropy is not None
            result = shots.estimated(program, measurement, state, entropy)
        else:
            result = state if measurement is None else gates.measured(program, measurement, state)
        if not executable.is_whole:
            result = result.to(dtype if executable.is_complex else dtype.to_real())
    if not validate:
        are_bad = torch.stack(list(faults.values()), 1)
        return torch.where(are_bad.any(1, keepdim=True), -1 if executable.is_whole else math.nan, result)
    rows.refuse(faults, first)
    return result.contiguous()
