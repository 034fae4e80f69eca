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


def test_bits_and_no_weights():
    ours, theirs = pair(
        lambda inputs: (qml.BasisEmbedding(inputs, range(3)), qml.CNOT([0, 2]), qml.probs(2))[2], {}
    )
    x = torch.tensor([1.0, 1, 0])
    torch.testing.assert_close(ours(x), theirs(x))


def rotations(inputs, w):
    qml.RX(inputs[..., 0], 0), qml.RX(w, 0)
    return qml.expval(qml.Z(0))


def layer_of(node, kind=qdp.pennylane.TorchLayer):
    return kind(node, {"w": 1}, {"w": torch.tensor(0.2)})


X = torch.tensor([0.3])


def test_a_parameter_of_a_closure_is_followed():
    p = torch.nn.Parameter(torch.tensor(0.4))
    layer = layer_of(
        qml.QNode(lambda inputs, w: (qml.RX(p, 0), rotations(inputs, w))[1], qml.device("default.qubit"))
    )
    layer(X).backward()
    assert p.grad == pytest.approx(-np.sin(0.9))
    p.data += 1
    assert layer(X).item() == pytest.approx(np.cos(1.9))


@pytest.mark.parametrize("name", ["default.qubit", "lightning.qubit"])
def test_only_a_plain_simulator_is_replaced(name, monkeypatch):
    pytest.importorskip("pennylane_lightning") if name == "lightning.qubit" else None
    device, used = qml.device(name, 1), []
    execute = type(device).execute
    monkeypatch.setattr(
        type(device), "execute", lambda *given, **named: (used.append(1), execute(*given, **named))[1]
    )
    layer = layer_of(node := qml.QNode(rotations, device, diff_method="parameter-shift"))
    assert (layer(X).item(), used) == (pytest.approx(np.cos(0.5)), [])
    assert layer.qnode is node
    with qml.Tracker(device) as tracker:
        layer(X)
    assert tracker.totals["executions"] == 1
    node.device = qml.noise.insert(qml.device("default.qubit", 1), qml.RX, 1.0, position="end")
    assert layer(X).item() == pytest.approx(np.cos(1.5))
    layer.device = qml.noise.insert(qml.device("default.mixed", 1), qml.BitFlip, 0.2, position="end")
    assert layer(X).item() == pytest.approx(0.6 * np.cos(0.5))


def test_shots_and_transforms_are_kept():
    found = []
    for _ in range(2):
        node = qml.QNode(rotations, qml.device("default.qubit", seed=1), shots=100)
        layer = layer_of(qml.noise.insert(node, qml.RX, 1.0, position="end"))
        found.append([layer(X).item() for _ in range(16)])
    assert found[0] == found[1]
    assert np.mean(found[0]) == pytest.approx(np.cos(1.5), abs=0.1)
    assert 0.04 < np.std(found[0]) < 0.2


def test_weights_that_are_replaced():
    layer = layer_of(qml.QNode(rotations, qml.device("default.qubit")))
    assert torch.func.functional_call(layer, {"w": torch.tensor(1.0)}, X).item() == pytest.approx(np.cos(1.3))
    layer.load_state_dict({"w": torch.tensor(2.0)}, assign=True)
    assert layer(X).item() == pytest.approx(np.cos(2.3))
    layer.qnode_weights["w"] = torch.tensor(3.0)
    assert layer(X).item() == pytest.approx(np.cos(3.3))
