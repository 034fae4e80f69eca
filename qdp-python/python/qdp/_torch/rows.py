"""Brings data into the form of 2-D tensors, and checks it as the core does."""

import math
from typing import Any, assert_never

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise, OneHot, Zero
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs import sequences


def as_tensor(data: Any, fill_zero: bool = False, batch: bool = False) -> Tensor:
    if isinstance(data, Tensor):
        return data
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        return from_dlpack(data)
    array = sequences.to_array(data, fill_zero, batch)
    dtype = np.dtype(np.float32) if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    try:
        return torch.from_numpy(np.require(array, dtype, ["C", "A", "W"]))
    except TypeError:
        raise UnsupportedTypeError(
            f"values of type {array.dtype} cannot be encoded; convert them to floats"
        ) from None


def as_samples(x: Tensor, batch: bool) -> Tensor:
    """With `batch`, the first axis is the samples. Without, flat data is one sample."""
    if x.ndim > 2 and not batch:
        raise InvalidInputError(
            f"encode takes one sample or a 2-D batch, but the data has shape {list(x.shape)}; flatten the "
            "axes after the first, as encode_batch does"
        )
    rows = x.flatten(1) if x.ndim > 1 else x.reshape(-1, 1) if batch else x.reshape(1, -1)
    if rows.shape[0] == 0:
        raise InvalidInputError("the data has no rows; give at least one")
    return rows


def state_dtype(x: Tensor) -> torch.dtype:
    return torch.complex128 if x.dtype in (torch.float64, torch.complex128) else torch.complex64


def fit(program: Program, rows: Tensor, stated: int | None) -> int:
    """The qubit count."""
    if rows.is_complex() and not isinstance(program.start, Normalise):
        raise UnsupportedTypeError(
            f"{program.name} takes real values; only amplitude encoding takes complex ones"
        )
    return program.fit_qubits(rows.shape[1], stated, True)


def faults(program: Program, x: Tensor, qubits: int) -> dict[str, Tensor]:
    """What can be wrong with the rows of a program's start, and with which."""
    found = {"a value is NaN or infinite; every value must be finite": ~x.isfinite().all(1)}
    match program.start:
        case OneHot(bits):
            most = 1 if bits else (1 << qubits) - 1
            message = "a value is not a bit" if bits else f"the index must be a whole number from 0 to {most}"
            found[message] = ((x < 0) | (x > most) | (x != x.round())).any(1)
        case Normalise(pad, tolerance):
            if not pad or x.shape[1] == 1 << qubits:
                found["all values are zero, so there is no state"] = (x == 0).all(1)
            if tolerance is not None:
                off = (torch.linalg.vector_norm(x, dim=1) - 1).abs() > tolerance
                found["the norm is not 1; normalise the row, or set normalize=True"] = off
        case Zero():
            limit = program.limit if program.limit and x.dtype == torch.float64 else math.inf
            found[f"a value is beyond ±{limit:g}; scale the features down"] = (x.abs() > limit).any(1)
        case _:
            assert_never(program.start)
    return found


def refuse(found: dict[str, Tensor], first: int = 0) -> None:
    """Raises for the first row with a fault. The rows are numbered from `first`."""
    for row, kind in torch.stack(list(found.values()), 1).nonzero()[:1].tolist():
        raise InvalidInputError(f"row {first + row}: {list(found)[kind]}", first + row)
