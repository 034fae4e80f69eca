"""Noisy circuits under test, with an oracle on whole density matrices that shares no code with the
package."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import torch

import qdp
from qdp import readouts
from testing.circuits import (
    GATE_NAMES,
    PAULI,
    Gate,
    Spec,
    _acted,
    _grouped,
    layered_spec,
    random_gate,
    random_spec,
)

CHANNEL_NAMES = [
    "depolarizing",
    "pauli_channel",
    "amplitude_damping",
    "phase_damping",
    "thermal_relaxation",
    "kraus",
    "reset",
    "readout_error",
]


def _both_sides(rho, act):
    """K rho K†, where `act` applies K to a batch of states. rho is Hermitian."""
    for _ in range(2):
        rho = act(rho.mT.flatten(0, 1)).reshape(rho.shape).conj()
    return rho.resolve_conj()


def _word(letters, qubits):
    return " ".join(f"{letter}{qubit}" for letter, qubit in zip(letters, qubits, strict=True))


@dataclass
class NoisySpec(Spec):
    def circuit(self):
        circuit = qdp.Circuit(
            self.qubits, self.features, self.weights, start=self.start, bit_order=self.order
        )
        for is_channel, gates in itertools.groupby(self.gates, lambda gate: gate.name in CHANNEL_NAMES):
            if not is_channel:
                part = Spec(self.qubits, self.features, self.weights, [*gates], None, self.order)
                circuit.append(part.circuit(), weights=circuit.weights)
                continue
            for name, qubits, strengths, _, rest in gates:
                own = strengths(np, circuit.features, circuit.weights)
                if name == "pauli_channel":
                    circuit.pauli_channel({_word(word, qubits): p for word, p in zip(rest, own, strict=True)})
                elif name == "thermal_relaxation":
                    circuit.thermal_relaxation(*own[:3], qubits, excited_state_population=own[3])
                else:
                    getattr(circuit, name)(*([rest] if name == "kraus" else own), qubits)
        return circuit

    def _conjugated(self, rho, matrix, qubits):
        return _both_sides(
            rho, lambda states: _acted(states, torch.tensor(matrix).to(rho), self.bits(qubits))
        )

    def _by_word(self, rho, word, qubits):
        for letter, qubit in zip(word, qubits, strict=True):
            rho = rho if letter == "I" else self._conjugated(rho, PAULI[letter], [qubit])
        return rho

    def _relaxed(self, rho, qubit, coherence, down, up):
        """`down` and `up` are the probabilities of going from one to zero, and from zero to one."""
        zero, one, fall, rise = (
            self._conjugated(rho, np.outer(np.eye(2)[a], np.eye(2)[b]), [qubit])
            for a, b in ((0, 0), (1, 1), (0, 1), (1, 0))
        )
        return coherence * (rho - zero - one) + (1 - up) * zero + (1 - down) * one + down * fall + up * rise

    def _channel(self, rho, name, qubits, own, rest):
        if name == "kraus":
            return sum(
                self._conjugated(rho, each, qubits[:: 1 if self.order == "big" else -1]) for each in rest
            )
        if name == "depolarizing":
            rest = [*itertools.product("IXYZ", repeat=len(qubits))]
            own = [own[0] / len(rest)] * len(rest)
        if name in ("depolarizing", "pauli_channel"):
            return rho + sum(
                p * (self._by_word(rho, word, qubits) - rho) for word, p in zip(rest, own, strict=True)
            )
        if name == "thermal_relaxation":
            t1, t2, time, excited = own
            lost = -torch.expm1(-time / t1)
            return self._relaxed(rho, *qubits, torch.exp(-time / t2), lost * (1 - excited), lost * excited)
        if name == "reset":
            return self._relaxed(rho, *qubits, 0, 1, 0)
        return self._relaxed(rho, *qubits, (1 - own[0]).sqrt(), own[0] * (name == "amplitude_damping"), 0)

    def values(self, x, weights, readout):
        """Without a read-out, the density matrices."""
        x, weights = torch.as_tensor(x), torch.as_tensor(weights).double()
        x = x if x.is_complex() else x.double()
        state, errors, size = replace(self, gates=[]).states(x, weights), [], 1 << self.qubits
        rho = state[:, :, None] * state[:, None].conj()
        wide = (
            x.repeat_interleave(size, 0),
            weights.repeat_interleave(size, 0) if weights.ndim > 1 else weights,
        )
        for gate in self.gates:
            if gate.name not in CHANNEL_NAMES:
                rho = _both_sides(rho, lambda states, gate=gate: self.applied([gate], states, *wide))
                continue
            own = gate.angles(torch, x.T, weights.movedim(-1, 0))
            own = [
                torch.as_tensor(each, dtype=torch.float64, device=x.device).reshape(-1, 1, 1) for each in own
            ]
            if gate.name == "readout_error":
                errors.append((*gate.qubits, *own))
            else:
                rho = self._channel(rho, gate.name, gate.qubits, own, gate.rest)
        return rho if readout is None else self._read(rho, errors, readout)

    def _distribution(self, rho, errors, letters):
        """Of all qubits, after each has been turned to its letter's basis."""
        turns = {"X": np.array([[1, 1], [1, -1]]) / 2**0.5, "Y": np.array([[1, -1j], [1, 1j]]) / 2**0.5}
        for qubit, letter in letters.items():
            rho = self._conjugated(rho, turns[letter], [qubit]) if letter in turns else rho
        chances = rho.diagonal(0, 1, 2).real
        for qubit, up, down in errors:
            up, down = torch.broadcast_tensors(up, down)
            table = torch.cat([torch.cat([1 - up, down], 2), torch.cat([up, 1 - down], 2)], 1)
            chances = _acted(chances, table, self.bits([qubit]))
        return chances

    def _mean(self, rho, errors, word):
        letters = {int(factor[1:]): factor[0] for factor in word.replace("I", "").split()}
        mask = sum(1 << bit for bit in self.bits([*letters]))
        signs = torch.tensor([(-1.0) ** (index & mask).bit_count() for index in range(rho.shape[1])])
        return self._distribution(rho, errors, letters) @ signs.to(rho.real)

    def _read(self, rho, errors, readout):
        every = range(self.qubits)
        if isinstance(readout, readouts.BlochVectors):
            return torch.stack(
                [self._mean(rho, errors, f"{letter}{k}") for k in every for letter in "XYZ"], 1
            ).unflatten(1, (-1, 3))
        if isinstance(readout, readouts.Expectations):
            sums = readout.observables or [{f"Z{k}": 1} for k in every]
            return torch.stack(
                [sum(own * self._mean(rho, errors, word) for word, own in each.items()) for each in sums], 1
            )
        bits = self.bits(readout.qubits or every)[:: -1 if self.order == "little" else 1]
        index = _grouped(self.qubits, (*bits,), rho.device)
        if isinstance(readout, readouts.DensityMatrix):
            return rho[:, index[:, None], index[None]].sum(-1)
        return self._distribution(rho, errors, {})[:, index].sum(-1)


def random_channel(random, spec, name, strength, computed):
    """A share `computed` of the channels have strengths that depend on a weight, and on any feature."""
    most = {"depolarizing": 2, "kraus": 2, "pauli_channel": 4}.get(name, 1)
    qubits = random.permutation(spec.qubits)[: random.integers(1, most + 1)].tolist()
    rest, size = None, 1 << len(qubits)
    if name == "kraus":
        parts = random.normal(size=(3 * size, 2 * size)).view(complex) * strength**0.5 / size
        rest = np.linalg.qr(parts + np.eye(3 * size, size))[0].reshape(3, size, size)
    elif name == "pauli_channel":
        rest = sorted({"".join(random.choice([*"IXYZ"], len(qubits))) for _ in range(random.integers(1, 8))})
    count = (
        len(rest)
        if name == "pauli_channel"
        else {"kraus": 0, "reset": 0, "readout_error": 2, "thermal_relaxation": 3}.get(name, 1)
    )
    shares = random.uniform(0.2, 1, count) * strength / (count if name == "pauli_channel" else 1)
    is_computed, i, j = (
        random.random() < computed,
        random.integers(spec.features),
        random.integers(spec.weights),
    )

    def strengths(module, x, w):
        angle = w[j] + (x[i] if spec.uses_features else 0)
        own = [float(each) * ((2 + module.sin(angle)) / 3 if is_computed else 1) for each in shares]
        return [1.0, 0.3 + own[0], 3 * own[1], own[2]] if name == "thermal_relaxation" else own

    return Gate(name, qubits, strengths, (), rest)


def noisy_spec(
    qubits, count, seed=0, strength=0.05, computed=0.0, channels=CHANNEL_NAMES, names=GATE_NAMES, **options
):
    """Random gates, each of which is followed by a random channel."""
    random = np.random.default_rng([qubits, count, seed, 1])
    spec = NoisySpec(**vars(random_spec(qubits, 0, seed, **options)))
    while len(spec.gates) < qubits + 2 * count:
        if gate := random_gate(random, spec, str(random.choice(names))):
            spec.gates += [
                gate,
                random_channel(random, spec, str(random.choice(channels)), strength, computed),
            ]
    return spec


def noisy_layers(qubits, layers=6, damping=0.01, depolarizing=0.005 * 4 / 3):
    """The plain circuit, with damping after each `Rot` and depolarising noise on both qubits after each
    CNOT."""
    plain = layered_spec(qubits, layers)
    spec, rotations = NoisySpec(**vars(replace(plain, gates=[]))), itertools.cycle(range(4))
    for gate in plain.gates:
        spec.gates.append(gate)
        if gate.name == "cx":
            spec.gates += [Gate("depolarizing", [qubit], lambda *_: [depolarizing]) for qubit in gate.qubits]
        elif next(rotations) == 3:
            spec.gates.append(Gate("amplitude_damping", gate.qubits, lambda *_: [damping]))
    return spec
