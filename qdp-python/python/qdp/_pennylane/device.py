"""The device `qdp.qubit`."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.transforms.core import CompilePipeline

from qdp._arguments import PRECISIONS, check_version, choice, integer_in_range
from qdp._pennylane import derivatives
from qdp._pennylane.exponentials import with_own_exponentials
from qdp._pennylane.frameworks import FRAMEWORKS
from qdp._pennylane.operations import is_accepted
from qdp._pennylane.simulation import simulate, wire_order
from qdp._run.arrays import checked_backend

NAME = "qdp.qubit"
_PICKLE_VERSION = 1
#: Making a transform takes longer than a whole small step.
_as_transform = functools.cache(qml.transform)


def _as_backprop(config: Any) -> Any:
    """Our backward pass is the adjoint method, which PennyLane sees as backpropagation."""
    if config.gradient_method not in ("adjoint", "backprop", "best"):
        return config
    return dataclasses.replace(
        config, gradient_method="backprop", use_device_jacobian_product=False, grad_on_execution=False
    )


def _collapses(tape: Any) -> bool:
    return any(
        isinstance(each, qml.ops.MidMeasure | qml.ops.Conditional | qml.Projector) for each in tape.operations
    )


@simulator_tracking
@single_tape_support
class QdpQubit(Device):  # type: ignore[misc]
    """Runs what `default.qubit` runs, and leaves to it second derivatives and measurements that collapse a
    state.

    Args:
        max_workers: It is checked, and changes nothing: the device has threads of its own.
        precision: "float64" or "float32".
        backend: "cuda", "cpu", or "auto", which leaves data on a GPU there and moves large jobs to one.
    """

    name = NAME

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        max_workers: int | None = None,
        *,
        precision: str = "float64",
        backend: str = "auto",
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        if max_workers is not None:
            integer_in_range("max_workers", max_workers, 1)
        self.precision, self.backend = choice("precision", precision, PRECISIONS), checked_backend(backend)
        is_key = qml.math.get_interface(seed) == "jax"
        seed = np.random.randint(10_000_000) if isinstance(seed, str) and seed == "global" else seed
        self._rng = np.random.default_rng(None if is_key else seed)
        self._reference = DefaultQubit(self.wires, seed=seed if is_key else self._rng)
        #: `qml.snapshots` sets it.
        self._debugger = None

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        is_exact = circuit is None or not circuit.shots
        return is_exact and _as_backprop(execution_config).gradient_method == "backprop"

    supports_jvp = supports_vjp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        return self._reference.setup_execution_config(_as_backprop(config or ExecutionConfig()), circuit)

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Those of `default.qubit`, under our name, with templates kept whole."""
        config, pipeline = _as_backprop(execution_config or ExecutionConfig()), CompilePipeline()
        for step in self._reference.preprocess_transforms(config):
            options = dict(step.kwargs)
            if "name" in options:
                options["name"] = options["name"].replace(self._reference.name, NAME)
            if "stopping_condition" in options and config.derivative_order == 1:
                options["stopping_condition"] = functools.partial(
                    is_accepted, has_matrix_form=options["stopping_condition"]
                )
            pipeline.add_transform(_as_transform(step.tape_transform), *step.args, **options)
        return pipeline

    def _result(self, tape: Any, config: Any) -> Any:
        parameters, wires = tape.get_parameters(trainable_only=False), wire_order(tape)
        kind = qml.math.get_interface(*parameters)
        if kind == "autograd":
            tape = with_own_exponentials(tape)
        elif kind in ("numpy", "scipy"):
            kind = (config.gradient_method in ("backprop", None) and config.interface.get_like()) or "numpy"
        options = {
            "debugger": self._debugger,
            "rng": self._rng,
            "prng_key": self._reference.get_prng_keys()[0],
        }
        if config.derivative_order == 1 and kind in FRAMEWORKS and wires and not _collapses(tape):
            return simulate(
                tape, wires, FRAMEWORKS[kind](self.precision, self.backend, parameters), **options
            )
        [plain], _ = qml.devices.preprocess.decompose(
            tape, qml.devices.default_qubit.stopping_condition, name=NAME
        )
        return qml.devices.qubit.simulate(
            plain,
            interface=config.interface if config.gradient_method in ("backprop", None) else None,
            mcm_method=config.mcm_config.mcm_method,
            postselect_mode=config.mcm_config.postselect_mode,
            **options,
        )

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        self._reference.reset_prng_key()
        with qml.QueuingManager.stop_recording():
            return tuple(self._result(tape, execution_config or ExecutionConfig()) for tape in circuits)

    def _jacobian(self, tape: Any) -> Any:
        config = self.setup_execution_config(
            ExecutionConfig(gradient_method="backprop", interface="autograd")
        )

        def execute(bound: Any) -> Any:
            tapes, finish = self.preprocess_transforms(config)([bound])
            return finish([self._result(each, config) for each in tapes])[0]

        with qml.QueuingManager.stop_recording():
            return derivatives.jacobian(tape, execute)

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._jacobian, circuits))

    def compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(derivatives.jvp, circuits, tangents, map(self._jacobian, circuits)))

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(derivatives.vjp, circuits, cotangents, map(self._jacobian, circuits)))

    def __reduce__(self) -> tuple[Any, ...]:
        return qml.device, (NAME,), {**vars(self), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("device", state, _PICKLE_VERSION)
        self.__dict__.update({name: value for name, value in state.items() if name != "version"})
