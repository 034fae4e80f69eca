"""A drop-in for PennyLane's `TorchLayer`. The device is `qml.device("qdp.qubit")`, and needs no import."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import qdp._pennylane
import qdp._pytorch  # noqa: F401 (they name a missing framework)

# isort: split
import pennylane as qml
import torch
from torch import Tensor

from qdp._arguments import check_version
from qdp._circuit.circuit import Circuit
from qdp._errors import UnsupportedTypeError
from qdp._pennylane.device import QdpQubit
from qdp._pennylane.measurements import Group, groups
from qdp._pennylane.simulation import wire_order
from qdp.torch import _call

__all__ = ["TorchLayer"]

_PICKLE_VERSION = 1
#: The rows on which a traced circuit must agree with the QNode.
_PROBE_ROWS = 3


class _Trace(NamedTuple):
    circuit: Circuit
    groups: list[Group]
    #: Of one row's result.
    shape: tuple[int, ...]
    #: The QNode returns a tuple, whose members PennyLane stacks in front of the rows.
    is_stacked: bool

    def result(self, inputs: Tensor, weights: list[Tensor]) -> Tensor:
        rows = inputs if inputs.ndim == 2 else inputs.reshape(-1, inputs.shape[-1])
        flat = [each if each.ndim == 1 else each.flatten() for each in weights]
        joined = (
            None
            if not flat
            else (flat[0] if len(flat) == 1 else torch.cat(flat)).to(rows.device, rows.dtype.to_real())
        )
        parts = [
            each.finished(_call(rows, joined, None, self.circuit, each.readout, False))
            for each in self.groups
        ]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if values.shape != (shape := (*inputs.shape[:-1], *self.shape)):
            values = values.reshape(shape)
        values = values.movedim(inputs.ndim - 1, 0) if self.is_stacked else values
        return values if values.dtype == inputs.dtype else values.to(inputs.dtype)


class TorchLayer(qml.qnn.TorchLayer):  # type: ignore[misc]
    """`qml.qnn.TorchLayer`, with the same outputs, parameters and `state_dict`.

    The QNode is traced at the first call for each row width, and its device is not used. It may return
    expectations and variances of sums of Pauli words, and probabilities. The precision is the input's.
    """

    def __init__(
        self,
        qnode: Any,
        weight_shapes: dict[str, Any],
        init_method: Callable[..., Any] | dict[str, Any] | None = None,
    ) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        self._traces: dict[tuple[int, bool], _Trace] = {}
        self._check_qnode()

    def _refusal(self, cause: object) -> UnsupportedTypeError:
        return UnsupportedTypeError(
            f'the QNode cannot be traced: {cause}. Use qml.qnn.TorchLayer with qml.device("qdp.qubit") for it'
        )

    def _check_qnode(self) -> None:
        if self.qnode.shots:
            raise self._refusal("it has shots")
        if self.qnode.compile_pipeline:
            raise self._refusal("it has transforms")

    def _probed(self, width: int, is_batch: bool) -> tuple[Any, Tensor, Tensor]:
        """PennyLane's own layer on our device with random weights, rows that it takes, and its result."""
        generator = torch.Generator().manual_seed(0)
        node = qml.QNode(self.qnode.func, QdpQubit(self.qnode.device.wires, seed=0))
        shapes = {name: getattr(self, name).shape for name in self.qnode_weights}
        layer = qml.qnn.TorchLayer(
            node, shapes, functools.partial(torch.nn.init.uniform_, a=0.1, generator=generator)
        )
        rows = torch.rand(_PROBE_ROWS, width, dtype=torch.float64, generator=generator)
        rows = rows / rows.norm(dim=1, keepdim=True)
        errors = []
        for probe in (rows, (rows > rows.median()).double()):  # A state, or bits.
            try:
                return layer, (inputs := probe if is_batch else probe[0]), layer(inputs)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _trace(self, width: int, is_batch: bool) -> _Trace:
        layer, inputs, expected = self._probed(width, is_batch)
        weights = dict(layer.named_parameters())
        with qml.queuing.AnnotatedQueue() as queue:
            returned = self.qnode.func(
                **{self.input_arg: inputs}, **{name: each.double() for name, each in weights.items()}
            )
        tape = qml.tape.QuantumScript.from_queue(queue)
        [tape], _ = qml.devices.preprocess.validate_device_wires(tape, self.qnode.device.wires)
        places = {wire: place for place, wire in enumerate(wire_order(tape))}
        if not (found := groups(tape.measurements, places)):
            raise ValueError(
                "it may return only probabilities, and expectations or variances of constant Pauli sums"
            )
        is_stacked, row_axes = isinstance(returned, tuple) and len(returned) > 1, inputs.ndim - 1
        shape = (expected.movedim(0, row_axes) if is_stacked else expected).shape[row_axes:]

        def with_rows(axes: int) -> _Trace:
            def function(row: Any, /, **own: Any) -> None:
                with qml.queuing.AnnotatedQueue() as queue:
                    self.qnode.func(**{self.input_arg: row[None] if axes else row}, **own)
                for operation in qml.tape.QuantumScript.from_queue(queue).operations:
                    with qml.QueuingManager.stop_recording():
                        is_moved = any(places[wire] != wire for wire in operation.wires)
                        operation = operation.map_wires(places) if is_moved else operation
                    qml.apply(operation)

            circuit = Circuit.from_pennylane(
                function, len(places), width, {name: each.shape for name, each in weights.items()}
            )
            trace = _Trace(circuit, found, tuple(shape), is_stacked)
            if not torch.allclose(trace.result(inputs, [*weights.values()]), expected, rtol=1e-6, atol=1e-6):
                raise ValueError("it mixes the rows of a batch, or does not do the same in each call")
            return trace

        try:
            return with_rows(0)
        except Exception:
            if not is_batch:
                raise
        return with_rows(1)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _traced(self, key: tuple[int, bool]) -> _Trace:
        self._check_qnode()
        try:
            with (
                torch.no_grad(),
                torch.device("cpu"),
                torch.autocast("cpu", enabled=False),
                qml.QueuingManager.stop_recording(),
            ):
                return self._traces.setdefault(key, self._trace(*key))
        except Exception as error:
            raise self._refusal(str(error).rstrip(".")) from error

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 0 or not (inputs.is_floating_point() or inputs.is_complex()):
            raise UnsupportedTypeError("the inputs must be floats, with the features on their last axis")
        key = int(inputs.shape[-1]), inputs.ndim > 1
        trace = self._traces.get(key) or self._traced(key)
        own = self._parameters  # An attribute would be looked for in the QNode first.
        return trace.result(
            inputs, [own[name] if name in own else getattr(self, name) for name in self.qnode_weights]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_traces": {}, "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("TorchLayer", state, _PICKLE_VERSION)
        super().__setstate__({name: value for name, value in state.items() if name != "version"})
