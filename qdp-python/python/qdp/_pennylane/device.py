"""The device `qdp.qubit`."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.transforms.core import CompilePipeline

from qdp._arguments import PRECISIONS, check_version, choice, integer_in_range
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._pennylane import derivatives
from qdp._pennylane.exponentials import with_own_exponentials
from qdp._pennylane.frameworks import FRAMEWORKS, Framework
from qdp._pennylane.operations import is_accepted
from qdp._pennylane.simulation import Simulation, run_together
from qdp._run.arrays import checked_backend

NAME = "qdp.qubit"
_PICKLE_VERSION = 2
#: So many tapes are held in our own form at a time.
_TAPES_AT_ONCE = 256
_OWN_METHODS = ("adjoint", "backprop", "best")
_COLLAPSING = (qml.ops.MidMeasure, qml.ops.Conditional, qml.Projector)
#: Making one takes longer than a whole small step.
_pipelines: dict[Any, CompilePipeline] = {}
_as_transform = functools.lru_cache(maxsize=64)(qml.transform)


def _as_backprop(config: Any) -> Any:
    """Our backward pass is the adjoint method, which PennyLane sees as backpropagation. So is "best"."""
    is_so = config.gradient_method != "adjoint" and not (
        config.use_device_jacobian_product or config.grad_on_execution
    )
    if is_so or config.gradient_method not in _OWN_METHODS:
        return config
    return dataclasses.replace(
        config, gradient_method="backprop", use_device_jacobian_product=False, grad_on_execution=False
    )


def renamed(steps: Any, before: str, name: str, most: int) -> CompilePipeline:
    """The preprocessing of PennyLane's device `before`, for one of ours. `most` is as for `native`."""
    pipeline = CompilePipeline()
    for step in steps:
        options = dict(step.kwargs)
        if "name" in options:
            options["name"] = options["name"].replace(before, name)
        if step.tape_transform is qml.devices.preprocess.decompose.tape_transform:
            options["stopping_condition"] = functools.partial(
                is_accepted, has_matrix_form=options["stopping_condition"], most=most
            )
        pipeline.add_transform(_as_transform(step.tape_transform), *step.args, **options)
    return pipeline


def executed(results: Callable[[Any, Any], Iterator[Any]], tapes: Any, config: Any) -> tuple[Any, ...]:
    """`results` is given some of the tapes at a time."""
    config, starts = config or ExecutionConfig(), range(0, len(tapes), _TAPES_AT_ONCE)
    with qml.QueuingManager.stop_recording():
        return tuple(each for at in starts for each in results(tapes[at : at + _TAPES_AT_ONCE], config))


def framework_for(device: Any, tape: Any, config: Any) -> Framework | None:
    """That of the tape's parameters, if we have it."""
    observables = (each.obs for each in tape.measurements if each.obs is not None)
    parameters = [value for each in (*tape.operations, *observables) for value in each.data]
    kind = own = qml.math.get_interface(*{type(each): each for each in parameters}.values())
    if kind in ("numpy", "scipy"):
        kind = (config.gradient_method in ("backprop", None) and config.interface.get_like()) or "numpy"
    if tape.shots and device._prng_key is not None and own == "numpy":
        kind = "jax"  # The key may be traced.
    if kind not in FRAMEWORKS:
        return None
    framework = FRAMEWORKS[kind](device.precision, device.backend, parameters)
    framework.has_boxes = own == "autograd"
    return framework


@simulator_tracking
@single_tape_support
class QdpQubit(DefaultQubit):  # type: ignore[misc]
    """Runs what `default.qubit` runs, and leaves to it measurements that collapse a state.

    It is a subclass because PennyLane gives the quantum Fisher information without a spare wire only to
    those.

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
        super().__init__(wires=wires, shots=shots, seed=seed)
        if max_workers is not None:
            integer_in_range("max_workers", max_workers, 1)
        self.precision, self.backend = choice("precision", precision, PRECISIONS), checked_backend(backend)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        is_exact = circuit is None or not circuit.shots
        return is_exact and execution_config.gradient_method in _OWN_METHODS

    supports_jvp = supports_vjp = supports_derivatives
    # These call our own methods, which `default.qubit`'s would not.
    execute_and_compute_derivatives = Device.execute_and_compute_derivatives
    execute_and_compute_jvp, execute_and_compute_vjp = (
        Device.execute_and_compute_jvp,
        Device.execute_and_compute_vjp,
    )
    eval_jaxpr, jaxpr_jvp = Device.eval_jaxpr, Device.jaxpr_jvp

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        return super().setup_execution_config(_as_backprop(config or ExecutionConfig()), circuit)

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Those of `default.qubit`, with templates kept whole."""
        config = _as_backprop(execution_config or ExecutionConfig())
        key = (
            self.wires,
            config.interface,
            config.gradient_method,
            *vars(config.mcm_config).values(),
            qml.capture.enabled(),
        )
        if (pipeline := _pipelines.get(key)) is None:
            steps = super().preprocess_transforms(dataclasses.replace(config, device_options={}))
            pipeline = renamed(steps, "default.qubit", NAME, MAX_UNITARY_QUBITS)
            if len(_pipelines) > _TAPES_AT_ONCE:
                _pipelines.clear()
            _pipelines[key] = pipeline
        return copy.copy(pipeline)

    def _simulation(self, tape: Any, config: Any, options: dict[str, Any]) -> Simulation | None:
        if any(issubclass(kind, _COLLAPSING) for kind in {*map(type, tape.operations)}):
            return None
        if (framework := framework_for(self, tape, config)) is None:
            return None
        tape = with_own_exponentials(tape) if framework.has_boxes else tape
        own = Simulation(tape, framework, options)
        return own if own.wires else None

    def _results(self, tapes: Sequence[Any], config: Any) -> Iterator[Any]:
        every = [
            {"debugger": self._debugger, "rng": self._rng, "prng_key": self.get_prng_keys()[0]} for _ in tapes
        ]
        simulations = [self._simulation(tape, config, own) for tape, own in zip(tapes, every, strict=True)]
        made = run_together([*filter(None, simulations)])
        for tape, options in zip(tapes, every, strict=True):
            simulation = simulations.pop(0)  # Its states are freed when it is done.
            if simulation is not None:
                yield simulation.result(made.pop(simulation, None))
                continue
            [plain], _ = qml.devices.preprocess.decompose(
                tape, qml.devices.default_qubit.stopping_condition, name=NAME
            )
            yield qml.devices.qubit.simulate(
                plain,
                interface=config.interface if config.gradient_method in ("backprop", None) else None,
                mcm_method=config.mcm_config.mcm_method,
                postselect_mode=config.mcm_config.postselect_mode,
                **options,
            )

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        self.reset_prng_key()
        return executed(self._results, circuits, execution_config)

    def _jacobian(self, tape: Any) -> Any:
        config = self.setup_execution_config(
            ExecutionConfig(gradient_method="backprop", interface="autograd")
        )

        def execute(bound: Any) -> Any:
            tapes, finish = self.preprocess_transforms(config)([bound])
            return finish([*self._results(tapes, config)])[0]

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
        keys = {
            name: getattr(state["_reference"], name)
            for name in ("_prng_seed", "_prng_key")
            if "_reference" in state
        }
        self.__dict__.update(
            {name: value for name, value in state.items() if name not in ("version", "_reference")} | keys
        )
