"""Encodings, circuits and read-outs for PyTorch, with native forward and backward passes."""

import math
import operator
from typing import Any

import qdp._torch  # noqa: F401 (it names a missing PyTorch)

# isort: split
import torch
from torch import Tensor

from qdp import _methods, readouts
from qdp._arguments import MAX_STATE_QUBITS, check_version, qubit_count
from qdp._circuit.circuit import Circuit
from qdp._circuit.measurements import Readout
from qdp._circuit.shots import shot_count, with_shots
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._run.executable import executable_for
from qdp._torch import calls
from qdp.encodings import EncodingMethod

__all__ = ["Encoder", "QuantumLayer", "encode", "measure"]

_LAYER_VERSION = 2


def _call(
    x: Tensor,
    weights: Any,
    qubits: int | None,
    method: Any,
    readout: Readout | None,
    validate: bool | None,
    shots: int | None = None,
) -> Tensor:
    if not isinstance(x, Tensor):
        raise UnsupportedTypeError(f"x must be a tensor, not {type(x).__name__}; QdpEngine takes other data")
    method, qubits, weights = _methods.checked(method), qubit_count(qubits), calls.as_weights(weights, x)
    if not torch.compiler.is_dynamo_compiling():
        return calls.call(x, weights, qubits, method, readout and with_shots(readout, shots), validate)
    start = method.start if isinstance(method, Circuit) else method
    if start is not None and _methods.program_of(start).data_map is not None:
        result: Tensor = torch.compiler.disable(calls.call)(
            x, weights, qubits, method, readout and with_shots(readout, shots), bool(validate)
        )
        return result
    from qdp._torch import compiling

    stamp = method if isinstance(method, str) else method._stamp
    result = compiling.call(
        x,
        weights,
        qubits and operator.index(qubits),
        stamp,
        None if readout is None else readout._literal,
        bool(validate),
        shots and operator.index(shots),
    )
    return result


def encode(
    x: Tensor,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    weights: Any = None,
    validate: bool = True,
) -> Tensor:
    """The states of one sample or a 2-D batch, on the device of `x`. Flat basis indices are a batch.

    They are complex128 if `x` or `weights` is double, and otherwise complex64. They come from PyTorch's
    allocator and are made on its current stream. They have derivatives of any order, in both
    modes, by `x` and `weights`.

    Args:
        weights: A circuit's, of shape `(num_weights,)` or `(rows, num_weights)`.
        validate: If false, the call never waits for the GPU, and a bad row gives NaN.
    """
    return _call(x, weights, num_qubits, encoding_method, None, bool(validate))


def measure(
    x: Tensor,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    readout: Readout | None = None,
    weights: Any = None,
    shots: int | None = None,
    validate: bool = True,
) -> Tensor:
    """As `encode`, but gives what an object from `qdp.readouts` reads from the states: by default each
    qubit's ⟨Z⟩.

    With `shots`, the values are drawn with PyTorch's generator, and their derivatives are those of the exact
    values.
    """
    return _call(
        x, weights, num_qubits, encoding_method, readouts._checked(readout), bool(validate), shot_count(shots)
    )


class Encoder(torch.nn.Module):
    """`encode` as a module. It has no parameters."""

    #: For the pickles that lack it.
    validate = True

    def __init__(
        self,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        validate: bool = True,
    ) -> None:
        super().__init__()
        self.num_qubits = qubit_count(num_qubits, MAX_STATE_QUBITS)
        self.encoding_method = _methods.kept(encoding_method)
        self.validate = validate

    def forward(self, x: Tensor) -> Tensor:
        return encode(x, self.num_qubits, self.encoding_method, validate=self.validate)

    def extra_repr(self) -> str:
        return f"num_qubits={self.num_qubits}, encoding_method={self.encoding_method!r}"


class QuantumLayer(torch.nn.Module):
    """A circuit's read-out as a module, whose one parameter `weight` has the circuit's weights.

    The last axis of its input has the features, and any axes may come before it. Without `weights`, they are
    drawn from [0, 2π).

    Args:
        shots: As in `measure`. It can be changed later.
        validate: By default a finite row that has no state, such as zeros for amplitudes, is an error, and a
            row with NaN or infinity gives NaN. Only a circuit that can meet such a finite row waits for the
            GPU, and none does under capture or tracing. True makes every bad row an error, and False none.
    """

    #: For the pickles that lack it.
    shots: int | None = None

    def __init__(
        self,
        circuit: Circuit,
        readout: Readout | None = None,
        *,
        weights: Any = None,
        shots: int | None = None,
        validate: bool | None = None,
    ) -> None:
        super().__init__()
        kept = _methods.kept(circuit)
        if not isinstance(kept, Circuit):
            raise InvalidInputError(
                f"QuantumLayer takes a qdp.Circuit, not {circuit!r}; an encoding can be its start"
            )
        self.circuit, self.readout, self.validate = kept, readouts._checked(readout), validate
        self.shots = shot_count(shots)
        executable_for(kept._program, with_shots(self.readout, self.shots), kept.num_features, None)
        if weights is None:
            self.weight = torch.nn.Parameter(torch.empty(kept.num_weights))
            self.reset_parameters()
            return
        is_own = isinstance(weights, Tensor) and weights.is_floating_point()
        values = weights if is_own else torch.as_tensor(weights, dtype=torch.get_default_dtype())
        if values.shape != (kept.num_weights,):
            raise InvalidInputError(
                f"the circuit has {kept.num_weights} weights, but weights has the shape {tuple(values.shape)}"
            )
        self.weight = torch.nn.Parameter(values.detach().clone())

    def reset_parameters(self) -> None:
        torch.nn.init.uniform_(self.weight, 0, 2 * math.pi)

    def forward(self, x: Tensor) -> Tensor:
        shots = shot_count(self.shots)
        if not isinstance(x, Tensor) or (x.ndim == 2 and x.shape[0]):
            return _call(x, self.weight, None, self.circuit, self.readout, self.validate, shots)
        if x.ndim == 0:
            raise InvalidInputError("the input has no axis of features")
        rows = x.reshape(count := math.prod(x.shape[:-1]), x.shape[-1])
        # An empty batch takes one row along, so that the result has its dtype and its place in the graph.
        rows = rows if count else torch.cat([rows, rows.new_ones(1, x.shape[-1])])
        result = _call(
            rows, self.weight, None, self.circuit, self.readout, count > 0 and self.validate, shots
        )
        return result[:count].reshape(*x.shape[:-1], *result.shape[1:])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "version": _LAYER_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("QuantumLayer", state, _LAYER_VERSION)
        super().__setstate__({name: value for name, value in state.items() if name != "version"})

    def extra_repr(self) -> str:
        return f"{self.circuit!r}, {self.readout!r}" + f", shots={self.shots}" * (self.shots is not None)
