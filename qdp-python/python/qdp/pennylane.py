"""A drop-in for PennyLane's `TorchLayer`. The devices `qdp.qubit` and `qdp.mixed` need no import."""

import copy
from collections.abc import Callable
from typing import Any

import qdp._pennylane
import qdp._torch  # noqa: F401 (they name a missing framework)

# isort: split
import pennylane as qml
from torch import Tensor

from qdp._arguments import check_version
from qdp._pennylane.device import QdpQubit
from qdp._pennylane.mixed import QdpMixed

__all__ = ["TorchLayer"]

_PICKLE_VERSION = 2


def _is_plain(device: Any) -> bool:
    """A subclass, such as a transformed device, may do anything. One that is being watched must be used."""
    kind = type(device)
    is_lightning = (kind.__module__.partition(".")[0], kind.__name__) == (
        "pennylane_lightning",
        "LightningQubit",
    )
    is_watched = device.tracker.active or getattr(device, "_debugger", None) is not None
    return (kind in (qml.devices.DefaultQubit, qml.devices.DefaultMixed) or is_lightning) and not is_watched


def _on_our_device(qnode: Any) -> Any:
    if not (isinstance(qnode, qml.QNode) and _is_plain(qnode.device)):
        return qnode
    options = qnode.device.setup_execution_config().device_options
    if options.get("mcmc"):
        return qnode
    seed = options.get("rng") if options.get("prng_key") is None else options["prng_key"]
    moved = copy.copy(qnode)
    if isinstance(qnode.device, qml.devices.DefaultMixed):
        moved.device = QdpMixed(qnode.device.wires, seed=seed, readout_prob=qnode.device.readout_err)
    else:
        moved.device = QdpQubit(qnode.device.wires, seed=seed)
    return moved


class TorchLayer(qml.qnn.TorchLayer):  # type: ignore[misc]
    """`qml.qnn.TorchLayer`, which calls its QNode on `qdp.qubit` in the place of a plain `default.qubit` or
    `lightning.qubit`, and on `qdp.mixed` in that of `default.mixed`. Any other device is used as it is."""

    def __init__(
        self,
        qnode: Any,
        weight_shapes: dict[str, Any],
        init_method: Callable[..., Any] | dict[str, Any] | None = None,
    ) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        self._first_weights = dict(self.qnode_weights)

    def _registered(self, name: str) -> Any:
        """An attribute would be looked for in the QNode first."""
        return self._parameters[name] if name in self._parameters else getattr(self, name)

    def forward(self, inputs: Tensor) -> Tensor:
        # PyTorch may put other tensors in the place of the parameters, and a user in that of `qnode_weights`.
        weights = {
            name: self._registered(name) if weight is self._first_weights.get(name) else weight
            for name, weight in self.qnode_weights.items()
        }
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), qnode=_on_our_device(self.qnode), qnode_weights=weights)
        result: Tensor = qml.qnn.TorchLayer.forward(twin, inputs)
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("TorchLayer", state, _PICKLE_VERSION)
        own = {name: value for name, value in state.items() if name not in ("version", "_traces")}
        super().__setstate__({"_first_weights": dict(own["qnode_weights"]), **own})
