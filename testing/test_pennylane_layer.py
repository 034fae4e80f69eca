"""`qdp.pennylane.TorchLayer` beside PennyLane's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import qdp

qml = pytest.importorskip("pennylane")
SHAPES = {"w": (2, 3, 3), "shift": 1, "scales": 3}


def usual(inputs, w, shift, scales):
    qml.AngleEmbedding(inputs * scales, range(3))
    qml.StronglyEntanglingLayers(w, range(3))
    qml.RZ(shift, 1), qml.H(1)
    return [qml.expval(qml.Z(k)) for k in range(3)]


def by_columns(inputs, w, shift, scales):
    for k, wire in enumerate("cab"):
        qml.RY(inputs[:, k] * scales[k] + shift, wire)
    qml.StronglyEntanglingLayers(w, [*"abc"])
    return qml.probs([*"ba"])


def amplitudes(inputs, w, shift, scales):
    qml.AmplitudeEmbedding(inputs, [2, 0], pad_with=0.0)
    qml.StronglyEntanglingLayers(w, range(3))
    qml.Rot(*scales, 0), qml.CRX(shift, [0, 1])
    return qml.expval(qml.X(1)), qml.var(qml.Y(0))


def single(inputs, **weights):
    with qml.queuing.AnnotatedQueue() as queue:
        usual(inputs, **weights)
    for operation in qml.tape.QuantumScript.from_queue(queue).operations:
        qml.apply(operation)
    return qml.expval(qml.Z(0) @ qml.Y(1) + 0.5 * qml.X(2))


def pair(function, shapes=SHAPES):
    node, layers = qml.QNode(function, qml.device("default.qubit")), []
    for kind in (qdp.pennylane.TorchLayer, qml.qnn.TorchLayer):
        torch.manual_seed(0)
        layers.append(kind(node, shapes))
    return layers


@pytest.mark.parametrize("function", [usual, by_columns, amplitudes, single])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_outputs_and_gradients(backend, function, dtype):
    ours, theirs = pair(function)
    ours.to(backend)
    for shape in [(5, 3), (1, 3), (2, 4, 3), (3,)][: 3 if function is by_columns else 4]:
        x = torch.rand(shape, dtype=dtype, requires_grad=True)
        results = ours(x.to(backend)), theirs(x)
        torch.testing.assert_close(
            results[0].cpu(), results[1], rtol=0, atol=1e-5 if dtype == torch.float32 else 1e-12
        )
        gradients = [
            [each.cpu() for each in torch.autograd.grad(result.square().sum(), [x, *layer.parameters()])]
            for result, layer in zip(results, (ours, theirs), strict=True)
        ]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_checkpoints_go_both_ways():
    (ours, theirs), x = pair(usual), torch.rand(4, 3)
    ours(x)
    for source, target in [(ours, theirs), (theirs, ours)]:
        for parameter in source.parameters():
            torch.nn.init.normal_(parameter)
        target.load_state_dict(source.state_dict())
        assert [*ours.state_dict()] == [*theirs.state_dict()]
        torch.testing.assert_close(ours(x), theirs(x))
    for other in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert torch.equal(other(x), ours(x))


def test_pennylane_is_out_of_the_loop():
    calls = []
    ours, _ = pair(lambda inputs, **weights: (calls.append(1), usual(inputs, **weights))[1])
    state = torch.get_rng_state()
    ours(torch.ones(2, 3))
    assert torch.equal(torch.get_rng_state(), state)
    calls.clear()
    assert ours(torch.ones(7, 3)).shape == (7, 3)
    assert not calls


def test_bits_and_no_weights():
    ours, theirs = pair(
        lambda inputs: (qml.BasisEmbedding(inputs, range(3)), qml.CNOT([0, 2]), qml.probs(2))[2], {}
    )
    x = torch.tensor([1.0, 1, 0])
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize(
    "gates",
    [
        lambda x: qml.RX(x[..., 0] if x.sum() > 0 else 0.0, 0),
        lambda x: qml.AngleEmbedding(torch.tanh(x), range(3)),
        lambda x: qml.AngleEmbedding(x - x.mean(0), range(3)),
        lambda x: qml.RX(x[..., 0] + np.random.default_rng().random(), 0),
        lambda x: qml.BitFlip(0.1, 0),
    ],
)
def test_what_cannot_be_traced_points_to_the_device(gates):
    ours, _ = pair(lambda inputs: (gates(inputs), qml.expval(qml.Z(0)))[1], {})
    with pytest.raises(qdp.UnsupportedTypeError, match=r"qdp\.qubit"):
        ours(torch.rand(4, 3))


def test_shots_and_transforms_are_refused():
    node = qml.QNode(usual, qml.device("default.qubit"))
    for changed in (qml.set_shots(node, 10), qml.transforms.cancel_inverses(node)):
        with pytest.raises(qdp.UnsupportedTypeError, match=r"qdp\.qubit"):
            qdp.pennylane.TorchLayer(changed, SHAPES)
