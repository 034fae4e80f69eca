"""`qdp.jax` under JAX's transforms, against `qdp.torch`."""

import numpy as np
import pytest
import torch

import qdp
from qdp import _methods, encodings, readouts
from testing.circuits import inputs, random_spec, readouts_for
from testing.samples import METHODS, rows_for

jax = pytest.importorskip("jax")
jnp = jax.numpy

SPEC = random_spec(4, 20)
CIRCUIT, (X, WEIGHTS) = SPEC.circuit(), inputs(SPEC, 5)
MANY = WEIGHTS + X[:, :1]


@pytest.fixture(autouse=True)
def device(backend):
    with jax.default_device(own := jax.devices(backend)[0]), jax.enable_x64():
        yield own


def ours(x, weights):
    return qdp.jax.measure(x, None, CIRCUIT, weights=weights)


def theirs(x, weights):
    return qdp.torch.measure(x, None, CIRCUIT, weights=weights)


def assert_close(actual, expected, tolerance=1e-10):
    for own, other in zip(
        jax.tree.leaves(actual), [expected] if torch.is_tensor(expected) else expected, strict=True
    ):
        assert own.shape == other.shape
        assert np.allclose(own, other.resolve_conj(), rtol=0, atol=tolerance)


def assert_like_torch(method, x, weights, readout, tolerance):
    def loss(module, x, weights):
        call = (
            module.encode
            if readout is None
            else lambda *given, **options: module.measure(*given, readout=readout, **options)
        )
        result = call(x, 4, method, weights=weights)
        return ((result * (1 + 2j)).real[:, 1::2] ** 3).sum(), result

    places = (0, 1)[_methods.is_discrete(method) : 1 + (weights is not None)]
    tensors = [None if each is None else torch.tensor(each) for each in (x, weights)]
    if not places:
        return assert_close(loss(qdp.jax, x, weights)[1], loss(qdp.torch, *tensors)[1], tolerance)
    slopes, result = torch.func.grad(lambda *both: loss(qdp.torch, *both), places, has_aux=True)(*tensors)
    actual = jax.jit(jax.grad(lambda *both: loss(qdp.jax, *both), places, has_aux=True))(x, weights)
    assert actual[1].dtype == result.numpy().dtype
    return assert_close(actual, [*(each.conj() for each in slopes), result], tolerance)


@pytest.mark.parametrize("readout", [None, *readouts_for(4)], ids=lambda readout: type(readout).__name__)
def test_read_outs_and_gradients(precision, readout):
    assert_like_torch(
        CIRCUIT,
        X.astype(precision),
        WEIGHTS.astype(precision),
        readout,
        1e-4 if precision == "float32" else 1e-10,
    )


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_built_in_encodings(method):
    assert_like_torch(method, rows_for(method, 4, 3), None, None, 1e-6)


def test_complex_rows_no_features_indices_and_bound_weights():
    given = random_spec(4, 9, start="amplitude", features=3, uses_features=False).circuit()
    assert_like_torch(given, X + 1j * X[::-1], WEIGHTS, None, 1e-10)
    assert_like_torch(random_spec(4, 9, features=0).circuit(), X[:, :0], MANY, readouts.Expectations(), 1e-10)
    indexed = random_spec(4, 9, start="basis", features=1, uses_features=False).circuit()
    assert_like_torch(indexed, np.array([[3], [9]]), WEIGHTS, None, 1e-10)
    assert_like_torch(CIRCUIT.bind(WEIGHTS), X, None, None, 1e-10)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_transforms(device, wrap):
    def total(function):
        return lambda *both: (function(*both) ** 2).sum()

    for transform, arguments in [
        (lambda m, f: f, (X, MANY)),
        (lambda m, f: m.jacrev(f, (0, 1)), (X, WEIGHTS)),
        (lambda m, f: m.vmap(f, (0, None)), (X, WEIGHTS)),
        (lambda m, f: m.vmap(f, (None, 1)), (X, MANY.T)),
        (lambda m, f: m.vmap(m.grad(total(f), (0, 1)), (0, None)), (X, WEIGHTS)),
        (lambda m, f: m.grad(total(m.vmap(f)), (0, 1)), (X, MANY)),
    ]:
        actual = wrap(transform(jax, wrap(ours)))(*map(jnp.asarray, arguments))
        assert jax.tree.leaves(actual)[0].devices() == {device}
        assert_close(actual, transform(torch.func, theirs)(*map(torch.tensor, arguments)))


def test_scan_and_checkpoint():
    def chained(weights):
        return jax.lax.scan(
            lambda x, own: (jax.checkpoint(ours)(x, own)[:, :3], None), jnp.asarray(X), weights
        )[0].sum()

    x, weights = torch.tensor(X), torch.tensor(MANY, requires_grad=True)
    for own in weights:
        x = theirs(x, own)[:, :3]
    assert_close(jax.jit(jax.grad(chained))(MANY), torch.autograd.grad(x.sum(), weights))


def test_a_bad_row_is_nan():
    x = jnp.asarray(X).at[1].set(jnp.nan)
    for result in (ours(x, WEIGHTS), qdp.jax.encode(x), qdp.jax.encode(x, None, "angle")):
        assert (
            jnp.isnan(result).all(1).tolist()
            == jnp.isnan(result).any(1).tolist()
            == [False, True, False, False, False]
        )


def test_what_cannot_be_done_raises():
    with pytest.raises(qdp.InvalidInputError, match="cannot be differentiated"):
        jax.grad(lambda x: qdp.jax.measure(x, 2, "basis").sum())(jnp.ones(1))
    with pytest.raises(qdp.UnsupportedTypeError, match="data_map_func"):
        qdp.jax.encode(X, None, encodings.ZFeatureMap(data_map_func=sum))
    with pytest.raises(qdp.InvalidInputError, match="bind"):
        ours(X, None)


@pytest.mark.parametrize("checks", [True, False])
def test_gradients_under_shard_map(run_python, checks):
    program = f"""
        import jax, numpy as np, qdp
        from jax.sharding import PartitionSpec as P

        circuit = qdp.Circuit(2, 2, 2, start="angle")
        circuit.ry(circuit.weights[0], 0).cx(0, 1).rx(circuit.weights[1], 1)
        mesh = jax.sharding.Mesh(jax.devices("cpu"), ("d",))
        x, w = np.random.default_rng(0).random((2, 4, 2))
        plain = lambda x, w: qdp.jax.measure(x, None, circuit, weights=w)
        phases = lambda x, w: qdp.jax.encode(x, None, "phase").real * w[0]
        for function, w in [(plain, w[0]), (plain, w), (phases, w[0])]:
            specs = P("d"), P(*"d"[: w.ndim - 1])
            sharded = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("d"), check_vma={checks})
            slopes = [jax.grad(lambda *both: (f(*both) ** 2).sum(), (0, 1)) for f in (function, sharded)]
            for each in (slopes[1], jax.jit(slopes[1])):
                print(*map(lambda a, b: np.allclose(a, b, atol=1e-5), each(x, w), slopes[0](x, w)))
    """
    options = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run_python(program, **options).split() == ["True"] * 12


def test_an_exported_step_runs_in_another_process(backend, tmp_path, run_python):
    pytest.importorskip("flatbuffers")
    step = jax.jit(jax.grad(lambda weights, x: ours(x, weights).sum()))
    allowed = [jax.export.DisabledSafetyCheck.custom_call(name) for name in ("qdp_run_v1", "qdp_replay_v1")]
    (tmp_path / "step").write_bytes(jax.export.export(step, disabled_checks=allowed)(WEIGHTS, X).serialize())
    np.savez(tmp_path / "values", weights=WEIGHTS, x=X, expected=step(WEIGHTS, X))
    program = f"""
        import jax, numpy as np, qdp.jax
        own, step = np.load("values.npz"), jax.export.deserialize(bytearray(open("step", "rb").read()))
        with jax.default_device(jax.devices("{backend}")[0]), jax.enable_x64():
            print(np.array_equal(step.call(own["weights"], own["x"]), own["expected"]))
    """
    assert run_python(program).split() == ["True"]


def test_a_jitted_step_is_cached_on_disk(backend, run_python):
    program = f"""
        import jax, numpy as np, qdp.jax
        jax.config.update("jax_compilation_cache_dir", "cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_default_device", jax.devices("{backend}")[0])
        hits = []
        jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
        circuit = qdp.Circuit(1, 1)
        circuit.ry(FACTOR * circuit.features[0], 0)
        value = jax.jit(lambda x: qdp.jax.measure(x, None, circuit))(np.ones((1, 1)))
        print(any(hits), np.allclose(value, np.cos(FACTOR), atol=1e-6))
    """
    printed = [run_python(program.replace("FACTOR", factor)).split() for factor in "112"]
    assert printed == [["False", "True"], ["True", "True"], ["False", "True"]]


@pytest.mark.parametrize("weights", [WEIGHTS, MANY])
def test_a_step_that_is_replayed_follows_its_arguments(weights):
    def step(weights, x):
        return jax.grad(lambda own: (ours(jnp.sin(x), 2 * own) ** 2).sum() + ours(x, own).sum())(weights)

    jitted = jax.jit(step)
    results = [jitted(weights + shift, X - shift) for shift in range(20)]
    for shift, result in enumerate(results):
        np.testing.assert_allclose(result, step(weights + shift, X - shift), atol=1e-10)
