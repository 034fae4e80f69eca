"""A table goes from a file to a trained and saved model under noise and shots, in each framework. Wide
circuits meet threads, forks and the other front ends."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import qdp
from qdp import encodings, readouts
from testing.circuits import inputs, shaped_spec


@pytest.fixture
def loader(tmp_path):
    x, y = load_iris(return_X_y=True)
    np.savetxt(
        tmp_path / "iris.csv",
        np.c_[(x - x.mean(0)) / x.std(0) / 2, y > 0],
        "%g",
        ",",
        header="a,b,c,d,other",
        comments="",
    )
    return (
        qdp.QuantumDataLoader(batch_size=150)
        .backend("cpu")
        .source(tmp_path / "iris.csv", labels="other")
        .rows()
    )


@pytest.fixture
def table(loader):
    [(x, y)] = loader
    return x.numpy(), y.numpy()


def noisy_circuit():
    circuit = qdp.Circuit(4, 4, 4)
    circuit.ry(circuit.features + circuit.weights, range(4)).cx(3, 2).depolarizing(0.05, [2, 3])
    return circuit.readout_error(0.02, 0.05, 2)


def test_pytorch(loader, backend, tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(qdp.torch.QuantumLayer(noisy_circuit(), shots=500), torch.nn.Linear(4, 2)).to(
        backend
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(30):
        for x, y in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(x.to(backend)), y.to(backend)).backward()
            optimiser.step()
    torch.save(model, tmp_path / "model.pt")
    loaded = torch.load(tmp_path / "model.pt", weights_only=False)
    assert loaded[0].shots == 500
    assert (loaded(x.to(backend)).argmax(1).cpu() == y).float().mean() > 0.95


def test_jax(table, backend):
    jax = pytest.importorskip("jax")
    (x, y), circuit = jax.device_put(table, jax.devices(backend)[0]), noisy_circuit()

    def scores(weights, key):
        return qdp.jax.measure(x, None, circuit, weights=weights, shots=500, key=key)[:, 2]

    step = jax.jit(
        lambda weights, key: (
            weights
            - jax.grad(lambda own: jax.nn.softplus(-10 * scores(own, key) * (2 * y - 1)).mean() / 10)(weights)
        )
    )
    weights = np.full(4, 0.5, "float32")
    for key in jax.random.split(jax.random.key(0), 30):
        weights = step(weights, key)
    assert ((scores(weights, key) > 0) == y).mean() > 0.9


def test_pennylane(table, backend):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("qdp.mixed", wires=4, seed=0, backend=backend), shots=500)
    def node(inputs, weights):
        for angles in (inputs, weights):
            qml.AngleEmbedding(angles, range(4), rotation="Y")
        qml.CNOT([3, 2])
        qml.DepolarizingChannel(0.05, 2)
        return qml.expval(qml.Z(2))

    (x, y), weights = map(torch.tensor, table), torch.tensor([0, 0, -0.2, 0], requires_grad=True)
    optimiser = torch.optim.Adam([weights], 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.softplus(-node(x, weights) * (2 * y - 1), 10).mean().backward()
        optimiser.step()
    assert ((node(x, weights.detach()) > 0) == y).float().mean() > 0.9


def test_qiskit(table, backend, tmp_path):
    aer = pytest.importorskip("qiskit_aer.primitives")
    from qiskit.circuit.library import real_amplitudes, z_feature_map
    from qiskit.providers.fake_provider import GenericBackendV2
    from qiskit.transpiler import generate_preset_pass_manager
    from qiskit_machine_learning.optimizers import L_BFGS_B

    device = GenericBackendV2(5, seed=0)
    model = qdp.qiskit.VQC(
        feature_map=z_feature_map(4, 1),
        ansatz=real_amplitudes(4, reps=2),
        optimizer=L_BFGS_B(maxiter=10),
        initial_point=np.linspace(0, 1, 12),
        sampler=aer.SamplerV2.from_backend(device, default_shots=4000, seed=0),
        pass_manager=generate_preset_pass_manager(1, device, seed_transpiler=0),
        backend=backend,
    )
    x, y = table[0] / 2 + 0.8, table[1]
    model.fit(x, y).to_dill(path := str(tmp_path / "model"))
    assert qdp.qiskit.VQC.from_dill(path).score(x, y) > 0.85


def test_scikit_learn(table):
    features = qdp.sklearn.QuantumFeatures(noisy_circuit().bind(np.ones(4)), shots=500, random_state=0)
    model = make_pipeline(features, LogisticRegression()).fit(*table)
    assert pickle.loads(pickle.dumps(model)).score(*table) > 0.95


def test_a_wide_circuit_from_a_file_with_noise(engine, tmp_path):
    x = np.random.default_rng(0).uniform(0, 0.3, (300, 50))
    np.save(tmp_path / "rows.npy", x)
    circuit = qdp.Circuit(50, 50, start=encodings.AngleEmbedding("Y"))
    for qubit in range(49):
        circuit.cx(qubit, qubit + 1).depolarizing(0.01, [qubit, qubit + 1])
    expected = np.cos(x).cumprod(1) * 0.99 ** np.minimum(np.arange(1, 51), 49)
    for data in (x, tmp_path / "rows.npy", iter(np.split(x, 3))):
        assert engine.measure(data, None, circuit, progress=True) == pytest.approx(expected, abs=1e-5)
    features = qdp.sklearn.QuantumFeatures(circuit, readout=readouts.Expectations()).fit_transform(x)
    assert features == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("shape", ["cz", "ladder"])
def test_a_wide_circuit_in_threads_and_under_transforms(backend, shape):
    spec = shaped_spec(shape, 45, 2)
    circuit, (x, weights) = spec.circuit(), (torch.tensor(each, device=backend) for each in inputs(spec, 40))

    def loss(own, rows):
        return qdp.torch.measure(rows, None, circuit, weights=own).square().sum()

    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda _: torch.func.grad(loss)(weights, x), range(8))]
    assert all(torch.equal(each, found[0]) for each in found)
    assert torch.allclose(torch.vmap(torch.func.grad(loss), (None, 0))(weights, x[:, None]).sum(0), found[0])
    layer = qdp.torch.QuantumLayer(circuit, weights=weights)
    torch.compile(layer, backend="aot_eager", fullgraph=True)(x).square().sum().backward()
    assert torch.allclose(layer.weight.grad, found[0])
