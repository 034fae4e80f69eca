"""The public circuit."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from qdp._arguments import check_version
from qdp._circuit.builder import Builder
from qdp._circuit.content import Content
from qdp._errors import InvalidInputError
from qdp._inputs.weights import host_weights

_PICKLE_VERSION = 1


class Circuit(Builder):
    """Gates whose angles depend on a row's values and on weights. It can be given as any `encoding_method`.

    Args:
        num_features: The values in a row. `features` has a symbol for each.
        num_weights: `weights` has a symbol for each.
        start: A built-in encoding. The gates then act on its state of the row, and not on |0…0⟩.
        bit_order: "little" makes qubit 0 the least significant bit of a state's index, as in Qiskit, and
            "big" the most significant, as in PennyLane. By default it is the start's, and else "little".
    """

    @classmethod
    def from_qiskit(
        cls, circuit: Any, *, features: Iterable[Any] | None = None, weights: Iterable[Any] | None = None
    ) -> Self:
        """A `QuantumCircuit`'s gates. The lists have its parameters, or their names.

        By default there are no weights, and the features are the other parameters, in Qiskit's order.
        """
        from qdp._circuit.from_qiskit import converted

        return converted(cls, circuit, features, weights)

    @classmethod
    def from_pennylane(
        cls,
        function: Callable[..., Any],
        num_qubits: int,
        num_features: int,
        weight_shapes: Mapping[str, Any] | None = None,
    ) -> Self:
        """The gates of `function(inputs, **weights)`, or of a QNode, on the wires 0 to n − 1.

        The circuit equals the function on every row, or the function is refused. A QNode's transforms are
        applied. The weights are flattened in the order of `weight_shapes`.
        """
        from qdp._circuit.from_pennylane import traced

        return traced(cls, function, num_qubits, num_features, weight_shapes or {})

    def to_qiskit(self) -> Any:
        """A `QuantumCircuit` with the same qubit numbers, whose parameters are the vectors x and θ."""
        from qdp._circuit.to_qiskit import converted

        return converted(self._content, self._values)

    def bind(self, weights: Any) -> Self:
        """A circuit with these values in place of the weights. Nothing is compiled anew."""
        values = host_weights(weights)
        if values.shape != (self.num_weights,):
            raise InvalidInputError(
                f"the circuit has {self.num_weights} weights, so bind takes the shape ({self.num_weights},), "
                f"not {values.shape}"
            )
        return type(self).__new__(type(self))._take(self._content, values if len(values) else self._values)

    def __copy__(self) -> Self:
        return type(self).__new__(type(self))._take(self._content, self._values)

    def __deepcopy__(self, _: object) -> Self:
        return self.__copy__()

    def _listed_values(self) -> list[float] | None:
        return None if self._values is None else list(self._values.tolist())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Circuit):
            return NotImplemented
        return self._listed_values() == other._listed_values() and self._content == other._content

    def __getstate__(self) -> dict[str, Any]:
        own = {field.name: getattr(self._content, field.name) for field in dataclasses.fields(Content)}
        return {"version": _PICKLE_VERSION, "content": own, "values": self._listed_values()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("circuit", state, _PICKLE_VERSION)
        self._take(
            Content(**state["content"]), None if state["values"] is None else np.array(state["values"], float)
        )

    def __repr__(self) -> str:
        start = "" if self.start is None else f", start={self.start!r}"
        return (
            f"<Circuit of {len(self)} gates: num_qubits={self.num_qubits}, num_features={self.num_features}, "
            f"num_weights={self.num_weights}{start}, bit_order={self.bit_order!r}>"
        )
