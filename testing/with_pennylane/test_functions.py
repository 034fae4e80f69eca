"""QNodes as people write them, through the converter, the device and the layer, beside `default.qubit`."""

import contextlib
import itertools

import numpy as np
import pytest
import torch

import qdp

qml = pytest.importorskip("pennylane")

ROWS = np.array([[3, -1, 2, 0.5], [0.1, 0.2, -4, 7], [-0.3, 1, 1, 1]])


def node_of(gates, device="default.qubit", **options):
    def function(inputs, **weights):
        gates(inputs, **weights)
        return qml.state()

    return qml.QNode(function, qml.device(device, wires=3) if isinstance(device, str) else device, **options)


def assert_converted(cpu, node, rows=ROWS, **weights):
    circuit = qdp.Circuit.from_pennylane(
        node, 3, len(rows[0]), {name: len(own) for name, own in weights.items()}
    )
    states = cpu.encode(rows, None, circuit.bind(np.concatenate([[], *weights.values()]))).to_numpy()
    np.testing.assert_allclose(states, [node(np.array(row), **weights) for row in rows], atol=1e-11)


@qml.transform
def doubled(tape):
    return [tape.copy(operations=[*tape.operations, *tape.operations])], lambda results: results[0]


@qml.transform
def negated(tape):
    return [tape], lambda results: -results[0]


def amplitudes(change, wires=(0, 1), **options):
    def gates(x):
        qml.AmplitudeEmbedding(change(x), wires, **options)
        qml.RY(np.linalg.norm(x), 2), qml.CRX(x.sum(), [2, 0])

    return gates


@pytest.mark.parametrize(
    "gates",
    [
        amplitudes(lambda x: x, normalize=True),
        amplitudes(lambda x: np.asarray(x) / 255, [2, 0], normalize=True),
        amplitudes(lambda x: [*x], [1, 2, 0], pad_with=0.5),
        amplitudes(lambda x: x / np.linalg.norm(x)),
        amplitudes(lambda x: x / np.sum(abs(x) ** 2) ** 0.5),
        amplitudes(lambda x: np.concatenate([2 * x, np.zeros(4)]), range(3), normalize=True),
        lambda x: (qml.H(0), qml.pow(qml.PhaseShift(x[0], 0), -3), qml.pow(qml.PhaseShift(4.0, 0), 0.5)),
        lambda x: (qml.H(0), qml.H(1), qml.adjoint(qml.ctrl(qml.U3(*x[:3], 1), 0))),
        lambda x: qml.adjoint(qml.evolve(qml.X(0) + qml.Y(0) @ qml.Z(1) + qml.Z(0), x[0])),
    ],
)
def test_the_circuit_equals_the_function(cpu, gates):
    assert_converted(cpu, node_of(gates))


def caught(x):
    with contextlib.suppress(TypeError):
        qml.RX(float(x[0]), 0)


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda x: (qml.H(0), qml.pow(qml.PhaseShift(x[0], 0), 0.5)), "root"),
        (lambda x: qml.adjoint(qml.ctrl(qml.pow(qml.PhaseShift(x[0], 0), 0.5), 1)), "root"),
        (amplitudes(lambda x: -x, normalize=True), "only first"),
        (amplitudes(lambda x: x / x.sum(), normalize=True), "only first"),
        (amplitudes(lambda x: x / np.linalg.norm(x[:3]), normalize=True), "only first"),
        (amplitudes(lambda x: np.clip(x, -1e6, 1e6), normalize=True), "no value"),
        (lambda x: (amplitudes(lambda x: x, normalize=True)(x), x[0] > 1e6 and qml.X(0)), "no value"),
        (lambda x: (qml.AmplitudeEmbedding(x, [0, 1]), np.allclose(x[0], 0) and qml.X(0)), "no value"),
        (lambda x: (qml.H(2), qml.AmplitudeEmbedding(x, [0, 1], normalize=True)), "only first"),
        (lambda x: (qml.H(0), qml.BasisState(x[:3], range(3))), "only first"),
        (lambda x: qml.BasisState(x[:2], range(2)), "only first"),
        (lambda x: qml.X(0) if x[0] in {1, 2} else None, "no value"),
        (caught, "no value"),
        (lambda x, count=itertools.count(): qml.RX(next(count), 0), "other gates in each call"),  # noqa: B008
        (lambda x: qml.RX(torch.nn.Parameter(torch.tensor(0.4)), 0), "requires grad"),
    ],
)
def test_a_function_that_no_circuit_equals_is_refused(gates, message):
    with pytest.raises(qdp.QdpError, match=message):
        qdp.Circuit.from_pennylane(gates, 3, 4)


def test_transforms_are_applied_or_refused_by_name(cpu):
    node = node_of(lambda x: (qml.RX(x[0], 0), qml.H(1), qml.H(1), qml.RX(x[1], 0), qml.CNOT([0, 2])))
    assert_converted(cpu, doubled(qml.transforms.cancel_inverses(node)))
    assert_converted(cpu, qml.noise.insert(node, qml.RY, 0.3))
    for changed, name in [
        (negated(node), "negated"),
        (qml.transforms.merge_rotations(node), "merge_rotations"),
        (node.update(device=doubled(node.device)), "doubled"),
        (node.update(device=qml.device("default.mixed", 3, readout_prob=0.1)), "read-out error"),
    ]:
        with pytest.raises(qdp.QdpError, match=name):
            qdp.Circuit.from_pennylane(changed, 3, 4)


def random_gates(seed, closure, branches):
    """The gates of a function of `inputs` and `w`, which also uses a value of its closure."""
    random = np.random.default_rng(seed)
    kinds = [qml.RX, qml.RY, qml.PhaseShift, qml.U3, qml.Rot, qml.CRY, qml.IsingXX, qml.SingleExcitation]
    kinds += [qml.H, qml.T, qml.CNOT, qml.ISWAP, qml.SingleExcitationPlus, qml.IsingYY, qml.U2]
    wrappers = [None, None, qml.adjoint, lambda gate: qml.pow(gate, 2), "control"]
    steps = [
        (kinds[kind], wrappers[wrapper], random.permutation(3).tolist(), random.integers(0, 4, (3, 3)))
        for kind, wrapper in random.integers(0, [len(kinds), len(wrappers)], (10, 2))
    ]

    def gates(inputs, w):
        def angle(form, feature, weight):
            x = inputs[..., feature][()]
            return (x, w[weight], x * w[weight] + closure, qml.math.sin(x) - w[weight] ** 2)[form]

        qml.AngleEmbedding(inputs[..., :3], range(3), "Y")
        for kind, wrapper, wires, angles in steps:
            gate = kind(*(angle(*each) for each in angles[: kind.num_params]), wires=wires[: kind.num_wires])
            if wrapper:
                qml.ctrl(gate, wires[2], seed % 2) if wrapper == "control" else wrapper(gate)
        if branches and inputs.sum() > 6:
            qml.RY(w[0], 1)

    return gates


TRANSFORMS = [lambda node: node, doubled, qml.transforms.cancel_inverses]


@pytest.mark.parametrize("seed", range(24))
def test_a_random_qnode_is_converted_unless_it_branches(cpu, seed):
    node = TRANSFORMS[seed % 3](node_of(random_gates(seed, 0.4, seed % 4 == 3)))
    with pytest.raises(qdp.UnsupportedTypeError) if seed % 4 == 3 else contextlib.nullcontext():
        assert_converted(cpu, node, w=np.array([0.3, -2, 5, 1]))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_qnode_in_a_layer(backend, seed):
    closure = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)

    def function(inputs, w):
        random_gates(seed, closure.to(w), seed % 2)(inputs, w)
        return [qml.expval(qml.X(0) @ qml.Z(2)), qml.var(qml.Y(1)), qml.probs([2, 1])]

    node = [*TRANSFORMS, qml.transforms.merge_rotations][seed % 4](
        qml.QNode(function, qml.device("default.qubit"))
    )
    start = {"w": torch.tensor([0.3, -2, 5, 1], dtype=torch.float64)}
    for rows in (ROWS[2], ROWS)[: 1 if seed % 4 == 3 else 2]:  # That transform takes no batch.
        x, found = torch.tensor(rows, requires_grad=True), []
        for kind, device in ((qdp.pennylane.TorchLayer, backend), (qml.qnn.TorchLayer, "cpu")):
            layer = kind(node, {"w": 4}, start)
            values = layer(x.to(device)).cpu()
            slopes = torch.autograd.grad(values.exp().sum(), [x, layer.w, closure], materialize_grads=True)
            found.append([values, *slopes])
        torch.testing.assert_close(*found, rtol=0, atol=1e-9)
