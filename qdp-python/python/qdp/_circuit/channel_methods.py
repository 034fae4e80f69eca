"""A circuit's method for each channel. They mean what Qiskit Aer's errors of the same names do."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

from qdp._circuit.channels import MAX_KRAUS_QUBITS, checked_kraus, simplest
from qdp._circuit.gate_methods import Angle, GateMethods, Qubits, listed
from qdp._circuit.measurements import parsed_word
from qdp._errors import InvalidInputError, UnsupportedTypeError


def finite_time(time: Angle) -> Angle:
    """The largest number stands for infinity, which no stored circuit can hold."""
    return sys.float_info.max if isinstance(time, float) and time == math.inf else time


def _few(name: str, qubits: Qubits) -> tuple[Any, ...]:
    own = listed(qubits)
    if not 1 <= len(own) <= MAX_KRAUS_QUBITS:
        raise InvalidInputError(
            f"{name} acts on one qubit or jointly on two, not on {len(own)}; for noise on each qubit, call "
            "it for each"
        )
    return own


class ChannelMethods(GateMethods):
    """A strength is a number or an expression, like an angle."""

    bit_order: Any

    def depolarizing(self, p: Angle, qubits: Qubits) -> Self:
        """Turns rho into (1 − p) rho + p I / d, on one qubit or jointly on two."""
        return self._add("depolarizing", [p], _few("depolarizing", qubits))

    def pauli_channel(self, probabilities: Mapping[str, Angle]) -> Self:
        """Applies each word, such as "Z0 Z1", with its probability, and else nothing."""
        if not isinstance(probabilities, Mapping):
            raise UnsupportedTypeError(
                f'pauli_channel takes a dict such as {{"X0": 0.01, "Z0 Z1": 0.02}}, not {probabilities!r:.80}'
            )
        words = [dict(parsed_word(word)) for word in probabilities]
        qubits = sorted({qubit for word in words for qubit in word})
        letters = tuple("".join(word.get(qubit, "I") for qubit in qubits) for word in words)
        return self._add("pauli_channel", [*probabilities.values()], qubits, (), letters)

    def amplitude_damping(self, gamma: Angle, qubit: Qubits) -> Self:
        """|1⟩ decays to |0⟩ with the probability gamma."""
        return self._gate("amplitude_damping", (gamma,), (qubit,))

    def phase_damping(self, gamma: Angle, qubit: Qubits) -> Self:
        """Multiplies the qubit's coherence by the square root of 1 − gamma."""
        return self._gate("phase_damping", (gamma,), (qubit,))

    def thermal_relaxation(
        self, t1: Angle, t2: Angle, time: Angle, qubit: Qubits, *, excited_state_population: Angle = 0
    ) -> Self:
        """What a wait of this `time` does. All three times have one unit, and `t1` and `t2` may be
        infinite."""
        return self._gate(
            "thermal_relaxation", (finite_time(t1), finite_time(t2), time, excited_state_population), (qubit,)
        )

    def kraus(self, matrices: Any, qubits: Qubits) -> Self:
        """A channel of constant matrices on one or two qubits, which are in the order that `unitary` has."""
        own = _few("kraus", qubits)
        return self._add("kraus", (), own, (), checked_kraus(matrices, len(own)).tobytes())

    def reset(self, qubit: Qubits) -> Self:
        """Puts the qubit in |0⟩, whatever its state."""
        return self._gate("reset", (), (qubit,))

    def readout_error(self, p1_given_0: Angle, p0_given_1: Angle, qubit: Qubits) -> Self:
        """Flips the qubit's bit when it is read at the end, in whichever basis. It leaves `DensityMatrix`
        alone."""
        return self._gate("readout_error", (p1_given_0, p0_given_1), (qubit,))

    def _add_channel(self, channel: Any, qubits: Sequence[Any], controls: Sequence[Any] = ()) -> Self:
        """Takes what `simplest` gives. The first qubit is the most significant."""
        if isinstance(channel, dict):
            return self._add("pauli_channel", [*channel.values()], qubits, controls, tuple(channel))
        own = qubits if self.bit_order == "big" else qubits[::-1]
        return self._add("kraus", (), own, controls, channel.astype("<c16").tobytes())

    def _add_kraus(self, matrices: Any, qubits: Sequence[Any], controls: Sequence[Any] = ()) -> Self:
        """Another library's matrices, on any number of qubits. The first qubit is the most significant."""
        return self._add_channel(
            simplest(checked_kraus(matrices, len(qubits)), len(qubits)), qubits, controls
        )
