"""Encodings and circuits in plain PyTorch, with derivatives of any order. They need no extension and run on
any device.

`data` is one sample or a 2-D batch. The states are complex128 for double input, and otherwise complex64.
"""

from typing import Any, TypeAlias

import qdp._torch  # noqa: F401 (it names a missing PyTorch)

# isort: split
import torch
from torch import Tensor

from qdp import _methods
from qdp._arguments import qubit_count
from qdp._inputs import tensors
from qdp._torch import calls, reference, rows, states
from qdp.encodings import EncodingMethod

__all__ = ["amplitude_encode", "angle_encode", "basis_encode", "encode", "iqp_encode", "phase_encode"]

_Device: TypeAlias = torch.device | str | int | None


def encode(
    data: Any,
    num_qubits: int | None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    device: _Device = None,
    enable_zz: bool = True,
    weights: Any = None,
) -> Tensor:
    """The states, on `device` or else where the data is. Without `enable_zz`, "iqp" means "iqp-z".

    `weights` are a circuit's, of shape `(num_weights,)` or `(rows, num_weights)`.
    """
    method = _methods.checked(encoding_method)
    program = _methods.program_of("iqp-z" if method == "iqp" and not enable_zz else method)
    x = rows.as_tensor(data)
    if not torch.compiler.is_compiling():
        tensors.refuse_freed(x)
    x = rows.as_samples(x.to(device), batch=program.takes_indices and x.ndim == 1)
    if program.has_gates or program.data_map is not None or weights is not None:
        weights = calls.as_weights(weights, x)
        x, weights, job = calls.prepared(
            x, None if weights is None else weights.to(x.device), qubit_count(num_qubits), program, None
        )
        return reference.results(job, x, weights, rows.state_dtype(x), reference.can_validate(x))
    program = program.fitted(x.shape[1], qubit_count(num_qubits))
    qubits = rows.fit(program, x, qubit_count(num_qubits))
    if not torch.compiler.is_compiling():  # A graph cannot branch on values.
        rows.refuse(rows.faults(program, states.widened(x.detach()), qubits))
    return states.states(program, x, qubits, rows.state_dtype(x))


def amplitude_encode(data: Any, num_qubits: int, *, device: _Device = None) -> Tensor:
    return encode(data, num_qubits, "amplitude", device=device)


def angle_encode(data: Any, num_qubits: int, *, device: _Device = None) -> Tensor:
    return encode(data, num_qubits, "angle", device=device)


def basis_encode(data: Any, num_qubits: int, *, device: _Device = None) -> Tensor:
    """Flat data is a batch of indices."""
    return encode(data, num_qubits, "basis", device=device)


def phase_encode(data: Any, num_qubits: int, *, device: _Device = None) -> Tensor:
    return encode(data, num_qubits, "phase", device=device)


def iqp_encode(data: Any, num_qubits: int, *, device: _Device = None, enable_zz: bool = True) -> Tensor:
    return encode(data, num_qubits, "iqp", device=device, enable_zz=enable_zz)
