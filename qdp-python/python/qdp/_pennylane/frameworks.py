"""The frameworks that a tape's parameters may be of, behind one interface. Each is imported when it is
met."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp._circuit.measurements import Readout
from qdp._circuit.program import Program
from qdp._pennylane.operations import is_real
from qdp._run import arrays as passes
from qdp._run.executable import executable_for

_COMPLEX = {"float32": "complex64", "float64": "complex128"}


class Call(NamedTuple):
    """What a framework runs."""

    program: Program
    readout: Readout | None
    x: Any
    weights: Any
    #: Of any shots: a number, or a key of JAX's.
    seed: Any = None


class Framework:
    """This one is NumPy."""

    xp: Any = np
    #: Whether some parameters are autograd's.
    has_boxes = False
    is_jax = False

    def __init__(self, precision: str, backend: str, parameters: Sequence[Any]) -> None:
        self.precision, self.backend = precision, backend
        #: Equal for those whose arrays can be joined.
        self.place: object = type(self)

    def placed(self, value: Any) -> Any:
        """As an array of the framework, on the device of the result."""
        return value

    def converted(self, value: Any, dtype: str) -> Any:
        return value if value.dtype == dtype else value.astype(dtype)

    def cast(self, value: Any, precision: str | None = None) -> Any:
        """As `placed`, and in the device's precision."""
        value, real = self.placed(value), precision or self.precision
        return self.converted(value, real if is_real(value) else _COMPLEX[real])

    def stacked(self, values: Sequence[Any]) -> Any:
        """Along a new last axis."""
        return self.xp.stack([*map(self.placed, values)], -1)

    def repeated(self, row: Any, count: int) -> Any:
        return row * self.cast(np.ones((count, 1)))

    def run(self, program: Program, readout: Readout | None, x: Any, weights: Any, seed: Any = None) -> Any:
        """The result of shots is a NumPy array, unless the framework is JAX."""
        return passes.forward(
            executable_for(program, readout, x.shape[1], None), x, weights, self.backend, False, seed
        )


class _Autograd(Framework):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.xp = importlib.import_module("autograd.numpy")

    def stacked(self, values: Sequence[Any]) -> Any:
        """The gradient of its `stack` takes quadratic time."""
        result = self.xp.array(values).T
        return self._typed(result) if result.ndim > 1 else result

    def _typed(self, result: Any) -> Any:
        """As `default.qubit` gives it while no gradient is being taken."""
        return (
            importlib.import_module("pennylane.numpy").tensor(result)
            if type(result) is np.ndarray
            else result
        )

    def run(self, program: Program, readout: Readout | None, x: Any, weights: Any, seed: Any = None) -> Any:
        from qdp._pennylane.autograd import forward, plain

        if seed is not None:
            return super().run(program, readout, *plain(x, weights), seed)
        return self._typed(
            forward(x, weights, executable_for(program, readout, x.shape[1], None), self.backend)
        )


class _Torch(Framework):
    def __init__(self, precision: str, backend: str, parameters: Sequence[Any]) -> None:
        super().__init__(precision, backend, parameters)
        self.xp = torch = importlib.import_module("torch")
        devices = [each.device for each in parameters if isinstance(each, torch.Tensor)]
        self.place = self._device = next(
            (each for each in devices if each.type != "cpu"),
            devices[0] if devices else torch.get_default_device(),
        )

    def placed(self, value: Any) -> Any:
        if not isinstance(value, self.xp.Tensor):
            return self.xp.tensor(np.array(value, order="C"), device=self._device)
        return value if value.device == self._device else value.to(self._device)

    def converted(self, value: Any, dtype: str) -> Any:
        return value.to(getattr(self.xp, dtype))

    def repeated(self, row: Any, count: int) -> Any:
        return row.expand(count, -1)

    def run(self, program: Program, readout: Readout | None, x: Any, weights: Any, seed: Any = None) -> Any:
        from qdp._torch import calls

        device = self._device
        if self.backend == "cpu" or not x.is_cuda:
            gpu = passes.gpu_for(
                self.backend, len(x) << executable_for(program, readout, x.shape[1], None).state_bits
            )
            if gpu is not None and (self.backend == "cuda" or self.xp.cuda.is_available()):
                device = self.xp.device("cuda", gpu)
            elif self.backend == "cpu":
                device = self.xp.device("cpu")
        if seed is not None:
            placed = [None if each is None else each.detach().to(device) for each in (x, weights)]
            return calls.call(*placed, None, program, readout, False, seed).numpy(force=True)  # type: ignore[call-arg, arg-type]
        if device == self._device:
            return calls.call(x, weights, None, program, readout, False)
        moved = calls.call(
            x.to(device), None if weights is None else weights.to(device), None, program, readout, False
        )
        return moved.to(self._device)


class _Jax(Framework):
    """JAX itself chooses the device, and has doubles only if they are enabled."""

    is_jax = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.xp = importlib.import_module("jax.numpy")

    def placed(self, value: Any) -> Any:
        return self.xp.asarray(value)

    def converted(self, value: Any, dtype: str) -> Any:
        return value.astype(self.xp.result_type(dtype))

    def run(self, program: Program, readout: Readout | None, x: Any, weights: Any, seed: Any = None) -> Any:
        from qdp.jax import _call

        key = importlib.import_module("jax.random").key(seed >> 32) if isinstance(seed, int) else seed
        return _call(x, weights, None, program, readout, key)


FRAMEWORKS: dict[str, type[Framework]] = {
    "numpy": Framework,
    "autograd": _Autograd,
    "torch": _Torch,
    "jax": _Jax,
}
