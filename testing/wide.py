"""Local circuits under test, and Aer's matrix product states as an oracle for wide ones."""

import dataclasses

import numpy as np

from testing.circuits import (
    GATE_NAMES,
    Gate,
    random_gate,
    random_spec,
)
from testing.noise import CHANNEL_NAMES, NoisySpec, random_channel


def local_spec(qubits, seed, layers=2, is_noisy=False):
    """Random gates on neighbours along a line, whose qubits are numbered at random."""
    random, spec = np.random.default_rng([qubits, seed]), random_spec(qubits, 0, seed)
    line = random.permutation(qubits)
    for layer in range(layers):
        size = min(qubits, 3 if layer == seed % 4 else 2)
        narrow, firsts = dataclasses.replace(spec, qubits=size), [*range(qubits - size + 1)]
        for first in firsts[:: size - 1 or 1] if seed % 2 else firsts[layer % 2 :: size]:
            gates = [random_gate(random, narrow, str(name)) for name in random.choice(GATE_NAMES, 3)]
            if size > 1 and random.random() < 0.3:
                gates += [
                    Gate("cx", [0, 1]),
                    random_gate(random, narrow, "rz")._replace(qubits=[1], controls=()),
                    Gate("cx", [0, 1]),
                ]
            if is_noisy:
                gates.insert(1, random_channel(random, narrow, str(random.choice(CHANNEL_NAMES)), 0.2, 0.5))
            for gate in filter(None, gates):
                moved = {
                    name: line[first:][[*getattr(gate, name)]].tolist() for name in ("qubits", "controls")
                }
                spec.gates.append(gate._replace(**moved))
    return NoisySpec(**vars(spec)) if is_noisy else spec


def on_aer(circuit, x, words):
    from qiskit.quantum_info import Pauli
    from qiskit_aer import AerSimulator

    saving = circuit.to_qiskit().decompose("crx")
    for number, word in enumerate(words):
        letters, qubits = zip(*((factor[0], int(factor[1:])) for factor in word.split()), strict=True)
        saving.save_expectation_value(Pauli("".join(letters[::-1])), qubits, label=str(number))
    simulator = AerSimulator(method="matrix_product_state")
    data = (simulator.run(saving.assign_parameters(row), shots=1).result().data() for row in x)
    return np.array([[own[str(number)] for number in range(len(words))] for own in data])
