"""`qdp.qubit` beside `default.qubit`."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch
from scipy.stats import unitary_group

import qdp

qml = pytest.importorskip("pennylane")
jax = pytest.importorskip("jax")
# PennyLane 0.45 looks for it where JAX 0.11 no longer has it.
vars(jax.core).setdefault("is_concrete", importlib.import_module("jax._src.core").is_concrete)

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(-3, 3, (5, 4)), RANDOM.uniform(-7, 7, (2, 4, 3))
U = unitary_group.rvs(32, random_state=0)


@pytest.fixture(autouse=True)
def _doubles():
    with jax.enable_x64():
        yield


def both(function, wires=4, backend="cpu", **options):
    devices = (
        qml.device("qdp.qubit", wires, seed=1, backend=backend),
        qml.device("default.qubit", wires, seed=1),
    )
    return [qml.QNode(function, device, **options) for device in devices]


def assert_same(ours, theirs, tolerance=1e-10):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same([*ours.values()], [*theirs.values()], tolerance)
    else:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.allclose(ours.tolist(), theirs.tolist(), rtol=0, atol=tolerance)


def layers(x, w, wires=range(4)):
    qml.AngleEmbedding(x, wires)
    qml.StronglyEntanglingLayers(w, wires)


def gates_of_pennylane():
    for name in sorted(qml.ops.qubit.__ops__):
        kind = getattr(qml, name, None)
        axes, wires = getattr(kind, "ndim_params", None), getattr(kind, "num_wires", None)
        count = getattr(kind, "num_params", None)
        if isinstance(wires, int) and isinstance(count, int) and (not count or axes == (0,) * count):
            yield kind


@pytest.mark.parametrize("kind", gates_of_pennylane(), ids=lambda kind: kind.__name__)
def test_every_gate_with_its_phase(kind):
    def function(w):
        layers(X[0], W)
        made = lambda: kind(*w[: kind.num_params], wires=[2, 0, 3, 1][: kind.num_wires])  # noqa: E731
        (
            made(),
            qml.S(0),
            qml.adjoint(made()),
            qml.T(2),
            qml.H(4),
            qml.ctrl(made(), 4, [0]),
            qml.pow(made(), 2),
        )
        return qml.state()

    ours, theirs = both(function, 5)
    for w in (W.ravel(), -W.ravel()):
        assert_same(ours(w), theirs(w))


CIRCUITS = {
    "templates": lambda x, w: (
        qml.IQPEmbedding(x, [3, 1, 0, 2], 2, [[3, 0]]),
        qml.BasicEntanglerLayers(w[:, :, 0], range(4), qml.RY),
        qml.QAOAEmbedding(x, w.reshape(3, 8), range(4)),
        qml.SimplifiedTwoDesign(w[0, :, 0], w[:, :3, :2], range(4)),
        qml.adjoint(qml.AngleEmbedding(x, range(4), "Y")),
        qml.StronglyEntanglingLayers(w, range(4), imprimitive=qml.CZ),
    ),
    "gates": lambda x, w: [
        (
            qml.RY(x[..., k] * w[0, k, 0], k),
            qml.CRot(w[0, k, 1], x[..., 0], w[1, k, 1], [k, (k + 1) % 4]),
            qml.RZ(0.3, k),
        )
        for k in range(4)
    ],
    "amplitudes": lambda x, w: (qml.AmplitudeEmbedding(x, [2, 0], normalize=True), layers(x, w)),
    "complex amplitudes": lambda x, w: (
        qml.AmplitudeEmbedding(x + 1j * x**2, range(4), pad_with=0.5),
        qml.StronglyEntanglingLayers(w, range(4)),
    ),
    "one state": lambda x, w: (qml.StatePrep(U[0, :4] / np.linalg.norm(U[0, :4]), [1, 3]), layers(x, w)),
    "bits": lambda x, w: (qml.BasisEmbedding([1, 0, 1], [2, 1, 3]), layers(x, w), qml.QFT(range(4))),
    "matrices": lambda x, w: (
        layers(x, w),
        qml.QubitUnitary(unitary_group.rvs(8, random_state=1), [3, 0, 1]),
        qml.DiagonalQubitUnitary(qml.math.exp(1j * w[0, :, 0]), [2, 1]),
        qml.RX(x[..., 1], 2),
        qml.evolve(qml.X(0) + qml.Z(0) @ qml.Z(1), w[0, 0, 0]),
        qml.SingleExcitation(w[1, 1, 1], [0, 3]),
    ),
}
MEASUREMENTS = {
    "one": lambda: qml.expval(qml.Z(0) @ qml.X(2)),
    "list": lambda: [qml.expval(qml.Z(k)) for k in range(4)],
    "sum": lambda: (qml.expval(qml.Hamiltonian([0.5, -2], [qml.Y(1), qml.I(0)])), qml.expval(qml.I(3))),
    "variances": lambda: (qml.var(qml.X(1)), qml.var(qml.Y(0) + 2 * qml.Z(0) @ qml.Z(3))),
    "probabilities": lambda: qml.probs([3, 0]),
    "all": lambda: qml.probs(),
    "state": lambda: qml.state(),
    "mixed": lambda: {"a": qml.probs(op=qml.X(1)), "b": qml.expval(qml.Hermitian(np.diag([1.0, 3]), 2))},
    "entropies": lambda: (
        qml.density_matrix([2, 0]),
        qml.purity(1),
        qml.vn_entropy(1),
        qml.mutual_info([0], [3]),
    ),
}
ARRAYS = {"numpy": np.array, "autograd": qml.numpy.array, "torch": torch.tensor, "jax": jax.numpy.array}


@pytest.mark.parametrize("measured", MEASUREMENTS)
@pytest.mark.parametrize("framework", ARRAYS)
def test_results_have_the_types_and_shapes_of_default_qubit(backend, framework, measured):
    ours, theirs = both(lambda x, w: (layers(x, w), MEASUREMENTS[measured]())[1], backend=backend)
    for x in (X, X[0], X[:1]):
        arguments = ARRAYS[framework](x), ARRAYS[framework](W)
        assert_same(ours(*arguments), theirs(*arguments))


def gradients(framework, node, x, place=torch.tensor):
    def loss(x, w):
        values = qml.math.stack(node(x, w))
        return qml.math.sum(qml.math.real(values) ** 2 + qml.math.imag(values + 0j))

    if framework == "torch":
        leaves = [place(each).requires_grad_() for each in (x, W)]
        return torch.autograd.grad(loss(*leaves), leaves)
    if framework == "autograd":
        return qml.grad(loss)(qml.numpy.array(x), qml.numpy.array(W))
    return jax.jit(jax.grad(loss, (0, 1)))(x, W)


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.parametrize("framework", ["torch", "autograd", "jax"])
def test_gradients(backend, place, framework, name):
    for x, measured in [(X, "list"), (X[0], "state")]:
        ours, theirs = both(
            lambda x, w, m=measured: (CIRCUITS[name](x, w), MEASUREMENTS[m]())[1], backend=backend
        )
        actual = gradients(framework, ours, x, place)
        # Under autograd, `default.qubit` gets the gradient of an evolution wrong.
        oracle = "autograd" if framework == "autograd" and name != "matrices" else "torch"
        for own, exact in zip(actual, gradients(oracle, theirs, x), strict=True):
            assert np.allclose(own.tolist(), exact, rtol=0, atol=1e-9)


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift", "finite-diff", None])
def test_other_methods_of_differentiation(method):
    function = lambda x, w: (layers(x, w), MEASUREMENTS["list"]())[1]  # noqa: E731
    ours, theirs = both(function, diff_method=method, device_vjp=method == "adjoint")
    assert_same(*(node(torch.tensor(X[0]), torch.tensor(W)) for node in (ours, theirs)))
    if method:
        assert_same(*(gradients("torch", node, X[0]) for node in (ours, theirs)), 1e-6)


def test_a_published_model_under_jit_and_vmap():
    """The data re-uploading classifier of Pérez-Salinas et al., as it is usually written."""

    def function(parameters, x):
        for layer in range(2):
            for k in range(4):
                qml.Rot(*(x[:3] * parameters["omega"][layer, k] + parameters["theta"][layer, k]), wires=k)
            for k in range(layer, 3, 2):
                qml.CZ([k, k + 1])
        return [qml.expval(qml.Z(k)) for k in range(4)]

    results = []
    for node in both(function, interface="jax"):
        forward = jax.vmap(jax.jit(node), (None, 0))
        loss = jax.jit(jax.value_and_grad(lambda own, f=forward: (jax.numpy.array(f(own, X)) ** 2).mean()))
        results.append(loss({"omega": W, "theta": W[::-1]}))
    assert_same(*results)


@pytest.mark.parametrize("wires", [None, ["b", 7, "spare", "a", 0]])
@pytest.mark.parametrize("labels", [["a", 0, "b", 7], [3, 1, 0, 2]])
def test_any_wire_labels(wires, labels):
    def function():
        qml.IQPEmbedding(X, labels, pattern=[labels[2:0:-1]])
        layers(X, W, labels)
        qml.QubitUnitary(U, [*labels, "spare"])
        return qml.state(), qml.probs(labels[::-2]), qml.expval(qml.X(labels[0]))

    ours, theirs = both(function, wires and [*dict.fromkeys([*wires, *labels])])
    assert_same(ours(), theirs())


def test_a_cached_circuit_is_only_for_its_own_tape(backend):
    a, b = torch.tensor(0.3, dtype=torch.float64), torch.tensor(1.1, dtype=torch.float64)
    variants = [
        *(lambda wire=wire: qml.RX(0.3, wire) for wire in (0, 1)),
        *(
            lambda pair=pair: (qml.RX(pair[0], 0), qml.RY(pair[1], 1))
            for pair in [(a, a), (a, b), (b, a), (0.3, b), (1, 1)]
        ),
        *(lambda axis=axis: qml.AngleEmbedding(X[0], range(4), axis) for axis in "XY"),
        *(lambda word=word: qml.PauliRot(0.4, word, [0, 1]) for word in ("XY", "YX")),
        *(lambda bit=bit: qml.ctrl(qml.RY(0.4, 0), 1, [bit]) for bit in (0, 1)),
        *(lambda seed=seed: qml.QubitUnitary(unitary_group.rvs(2, random_state=seed), 0) for seed in (0, 1)),
        *(lambda step=step: qml.StronglyEntanglingLayers(W, range(4), [step, 1]) for step in (1, 2)),
        *(
            lambda own=own: qml.BasicEntanglerLayers(W[0].T, range(4), own)
            for own in (qml.RX, qml.RY, lambda t, wires: qml.RY(2 * t, wires))
        ),
        *(lambda power=power: qml.pow(qml.X(0), power) for power in (0.5, 0.25)),
    ]
    observables = [
        lambda: qml.Z(0),
        lambda: qml.X(0),
        lambda: qml.X(1),
        lambda: 2 * qml.X(1),
        lambda: b * qml.X(1),
    ]
    ours, theirs = both(
        lambda gates, seen: (layers(X[0], W), gates(), qml.expval(seen()))[2], backend=backend
    )
    for gates in variants:
        for seen in observables:
            assert_same(ours(gates, seen), theirs(gates, seen))


def test_single_precision(backend, place):
    device = qml.device("qdp.qubit", 4, precision="float32", backend=backend)
    function = lambda x, w: (layers(x, w), qml.probs())[1]  # noqa: E731
    result = qml.QNode(function, device)(x := place(X), place(W))
    assert (result.dtype, result.device) == (torch.float32, x.device)
    assert np.allclose(result.tolist(), both(function)[1](X, W), atol=1e-5)
    assert qml.set_shots(qml.QNode(function, device), 10)(X, W).shape == (5, 16)
    ours, theirs = both(
        lambda x: (qml.AmplitudeEmbedding(x, [0, 1], normalize=True), qml.RY(x[0, 0], 0), qml.probs())[2], 2
    )
    assert_same(ours(torch.tensor(X).float()), theirs(torch.tensor(X).float()), 1e-6)


def test_snapshots_trackers_and_measurements_in_mid_circuit():
    def function():
        qml.RX(0.4, 0), qml.Snapshot("a"), qml.RY(0.2, 1)
        return qml.expval(qml.Z(0))

    def collapsing():
        layers(X[0], W)
        qml.cond(qml.measure(0, postselect=1), qml.RY)(0.3, 1)
        return qml.probs(1)

    ours, theirs = both(function)
    assert_same(qml.snapshots(ours)(), qml.snapshots(theirs)())
    with qml.Tracker(ours.device) as tracker:
        assert_same(ours(), theirs())
    assert tracker.totals["simulations"] == 1
    assert_same(*(node() for node in both(collapsing, None)))


@pytest.mark.parametrize("order", [1, 2])
def test_second_derivatives_whatever_max_diff_says(order):
    function = lambda angle: (qml.RX(angle, 0), qml.expval(qml.Z(0)))[1]  # noqa: E731
    for second, angle in [
        (lambda node: qml.grad(qml.grad(node)), qml.numpy.array(0.3)),
        (jax.hessian, 0.3),
        (lambda node: lambda at: torch.autograd.functional.hessian(node, at), torch.tensor(0.3)),
    ]:
        assert float(second(both(function, max_diff=order)[0])(angle)) == pytest.approx(-np.cos(0.3))


def test_what_cannot_work_is_named():
    with pytest.raises(qml.exceptions.DeviceError, match=r"DepolarizingChannel.*qdp\.qubit"):
        both(lambda: (qml.DepolarizingChannel(0.1, 0), qml.state())[1])[0]()
    with pytest.raises(qml.exceptions.WireError, match=r"qdp\.qubit"):
        both(lambda: qml.expval(qml.Z(9)))[0]()
    for options in ({"precision": "half"}, {"backend": "tpu"}):
        with pytest.raises(qdp.InvalidInputError, match=next(iter(options))):
            qml.device("qdp.qubit", **options)


def test_a_copy_goes_on_with_the_same_draws():
    device = qml.device("qdp.qubit", ["a"], seed=3, precision="float32")
    tape = qml.tape.QuantumScript([qml.H("a")], [qml.sample(wires="a")], 40)
    assert b"qdp._" not in pickle.dumps(device)
    copies = pickle.loads(pickle.dumps(device)), copy.deepcopy(device)
    expected = device.execute(tape)
    for each in copies:
        assert (each.precision, each.wires) == ("float32", device.wires)
        assert np.array_equal(each.execute(tape), expected)


def test_it_needs_neither_pytorch_nor_jax(run_python):
    program = """
        import sys
        from importlib.machinery import PathFinder
        class Without(PathFinder):
            def find_spec(name, *arguments):
                return None if name in ("torch", "jax") else PathFinder.find_spec(name, *arguments)
        sys.meta_path[sys.meta_path.index(PathFinder)] = Without
        import pennylane as qml
        assert "qdp" not in sys.modules
        node = qml.QNode(lambda t: (qml.RX(t, 0), qml.expval(qml.Z(0)))[1], qml.device("qdp.qubit"))
        print(qml.grad(node)(qml.numpy.array(0.3)))
    """
    assert float(run_python(program)) == pytest.approx(-np.sin(0.3))


SUM = qml.X(0) + qml.Y(0) + 0.5 * qml.Z(0) @ qml.X(1)


@pytest.mark.parametrize("method", ["adjoint", "backprop"])
@pytest.mark.parametrize(
    "gates",
    [
        lambda t: qml.evolve(qml.X(0) + qml.Y(0), t),
        lambda t: qml.exp(SUM, 30j * t),
        lambda t: qml.evolve(SUM, t * np.array([1, 2])),
        lambda t: qml.adjoint(qml.ctrl(qml.evolve(SUM, t), 2)),
        lambda t: qml.prod(qml.evolve(SUM, t), qml.RY(t, 1)),
        lambda t: qml.evolve(qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), 0), t),
        lambda t: qml.evolve(2 * qml.X(0) @ qml.Y(1), t),
        lambda t: qml.exp(qml.s_prod(t, qml.X(0)) + qml.Z(0), 1j),
    ],
)
def test_the_gradient_of_an_evolution(gates, method):
    ours, _ = both(lambda t: (qml.H(2), gates(t), qml.expval(qml.Z(0)))[2], diff_method=method)
    theirs = qml.QNode(ours.func, qml.device("default.qubit"), diff_method=None)
    expected = np.sum(theirs(0.5 + 1e-6) - theirs(0.5 - 1e-6)) / 2e-6
    assert qml.grad(lambda t: ours(t).sum())(qml.numpy.array(0.5)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "kind", [*filter(lambda kind: kind.num_params, gates_of_pennylane())], ids=lambda kind: kind.__name__
)
def test_every_gate_with_a_broadcast_angle(kind):
    def function(x):
        layers(X[0], W)
        kind(x, *X[1, 1 : kind.num_params], wires=[2, 0, 3, 1][: kind.num_wires])
        return qml.state()

    ours, theirs = both(function)
    np.testing.assert_allclose(ours(X[:4, 0]), [theirs(x) for x in X[:4, 0]], atol=1e-10)


def test_a_broadcast_operation_that_pennylane_applies():
    def function(x):
        qml.QSVT(qml.RX(x, 0), [qml.PCPhase(0.1, 1, 0), qml.PCPhase(0.3, 1, 0)]), qml.RY(1, 0)
        return qml.probs(0), qml.expval(qml.X(0))

    for x in (X[:3, 0], X[:2, 0], X[:1, 0]):
        assert_same(*(node(x) for node in both(function)))


@pytest.mark.parametrize(
    "gates",
    [
        lambda x: (qml.H(0), qml.adjoint(qml.ctrl(qml.U3(x[0], x[1], x[2], 1), 0))),
        lambda x: qml.AngleEmbedding([x[0], 2 * x[1]], range(2)),
        lambda x: qml.IQPEmbedding([x[0], 2 * x[1]], range(2), 2),
    ],
)
def test_gradients_of_unusual_arguments(gates):
    nodes = both(lambda x: (gates(x), qml.expval(qml.Z(1)))[1])
    assert_same(*(qml.grad(node)(qml.numpy.array(X[0])) for node in nodes))


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_the_gradient_with_a_sparse_hamiltonian(interface):
    matrix = (SUM + qml.Y(2)).sparse_matrix()
    nodes = both(
        lambda w: (layers(X[0], w), qml.expval(qml.SparseHamiltonian(matrix, [3, 0, 1])))[1],
        diff_method="adjoint",
    )
    expected = qml.grad(nodes[1])(qml.numpy.array(W))
    if interface == "torch":
        [actual] = torch.autograd.grad(nodes[0](w := torch.tensor(W, requires_grad=True)), w)
    else:
        actual = jax.grad(nodes[0])(W) if interface == "jax" else qml.grad(nodes[0])(qml.numpy.array(W))
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("trained", [[0], [0, 2]])
@pytest.mark.parametrize("count", [1, 2])
def test_derivatives_that_are_asked_of_the_device(trained, count):
    gates = [qml.RX(0.3, 0), qml.RY(0.5, 1), qml.CRY(0.7, [0, 1])]
    measured = [qml.expval(qml.Z(1)), qml.expval(qml.Y(0))][:count]
    tape = qml.tape.QuantumScript(gates, measured, trainable_params=trained)
    devices = [qml.device(name, max_workers=None) for name in ("qdp.qubit", "default.qubit")]
    for name, arguments in [
        ("compute_derivatives", ()),
        ("execute_and_compute_derivatives", ()),
        ("compute_jvp", ((2.0, 3.0)[: len(trained)],)),
        ("execute_and_compute_vjp", ((2.0, 3.0) if count > 1 else 2.0,)),
    ]:
        ours, theirs = (getattr(device, name)(tape, *arguments) for device in devices)
        assert jax.tree.structure(ours) == jax.tree.structure(theirs)
        np.testing.assert_allclose(jax.tree.leaves(ours), jax.tree.leaves(theirs), atol=1e-12)
    assert devices[0].supports_vjp()


@pytest.mark.parametrize("collapses", [False, True])
def test_a_jax_key_gives_each_tape_its_own_draws(collapses):
    def function():
        qml.H(0), collapses and qml.measure(0), qml.H(0), qml.RX(1, 0)
        return qml.sample(wires=0)

    tape = qml.tape.make_qscript(function, shots=40)()
    first, again = (
        qml.execute([tape, tape], qml.device("qdp.qubit", seed=jax.random.key(0)), cache=False)
        for _ in range(2)
    )
    assert not np.array_equal(*first)
    np.testing.assert_array_equal(first, again)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("convert", [np.array, qml.numpy.array, torch.tensor])
def test_nan_is_passed_on(backend, convert):
    def function(x):
        qml.AmplitudeEmbedding(x, range(2), normalize=True) if x.shape[1] == 4 else layers(x, W)
        return qml.probs([0, 1])

    for rows in ([[1.0, np.nan], [1, 2], [np.inf, 0]], [[1.0, 2, 3, 4], [0, 0, 0, 0], [np.nan, 1, 1, 1]]):
        ours, theirs = (node(convert(np.array(rows))) for node in both(function, backend=backend))
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("wires", [[0, 1], [1, 0]])
def test_a_dense_observable_under_autograd(wires, shape):
    matrix = np.random.default_rng(0).normal(size=(4, 8)).view(complex)

    def circuit(angle):
        qml.RX(angle, 0), qml.RY(0.3, 1), qml.CRY(2 * angle, [0, 1])
        return qml.expval(qml.Hermitian(matrix + matrix.conj().T, wires))

    angle = qml.numpy.array(np.full(shape, 0.4))
    ours, theirs = (
        qml.jacobian(qml.QNode(circuit, qml.device(name)))(angle) for name in ("qdp.qubit", "default.qubit")
    )
    assert ours == pytest.approx(theirs)
