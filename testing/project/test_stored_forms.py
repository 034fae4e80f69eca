"""What users have pickled with a release opens in every later one."""

import base64
import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import qdp
from qdp import _methods, encodings
from qdp._run.executable import executable_for
from testing.circuits import layered_spec, shaped_spec
from testing.noise import noisy_layers
from testing.stored import write

FIXTURES = sorted(Path(write.__file__).parent.glob("*/*.pickle"))

#: An engine, a loader, and each encoding object, as version 0.1.0 pickles them.
PICKLE = """
gASV6wIAAAAAAABdlCiMA3FkcJSMCVFkcEVuZ2luZZSTlCmBlH2UKIwJZGV2aWNlX2lklEsAjAlwcmVjaXNpb26UjAdmbG9hdDY0lIwH
YmFja2VuZJSMA2NwdZSMB3RocmVhZHOUSwKMC2NhY2hlX2xpbWl0lE51YmgBjBFRdWFudHVtRGF0YUxvYWRlcpSTlCmBlH2UKIwKX2Rl
dmljZV9pZJRLAIwGX2dpdmVulH2UKIwEZGF0YZRdlChdlChLA0sEZV2UKEsBSwBlXZQoSwBLAWVljAdjb2x1bW5zlE6MBWxhYmVslE6M
BmxhYmVsc5ROdYwIX2JhY2tlbmSUjANjcHWUjApfcHJlY2lzaW9ulIwHZmxvYXQzMpSMCl9maWxsX3plcm+UiYwIX3NodWZmbGWUiYwK
X2Ryb3BfbGFzdJSIjAxfYnVmZmVyX3Jvd3OUTowFX3JhbmuUSwCMC193b3JsZF9zaXpllEsBjAlfcHJlZmV0Y2iUSwKMBl9lcG9jaJRL
AIwNX2Vwb2NoX2lzX3NldJSJjAlfcG9zaXRpb26USwCMB19yZXN1bWWUSwCMB19vcGVuZWSUfZSMB19xdWJpdHOUTowGX3RvdGFslE6M
BV9zaXpllEsCjAdfbWV0aG9klIwJYW1wbGl0dWRllIwFX3NlZWSUSwB1YowNcWRwLmVuY29kaW5nc5SMEkFtcGxpdHVkZUVtYmVkZGlu
Z5STlIwIYnVpbHRpbnOUjAdjb21wbGV4lJOURwAAAAAAAAAARz/wAAAAAAAAhpRSlImGlFKUaDOMDkFuZ2xlRW1iZWRkaW5nlJOUjAFZ
lIWUUpRoM4wOQmFzaXNFbWJlZGRpbmeUk5QpUpRoM4wMSVFQRW1iZWRkaW5nlJOUSwJLAEsBhpSFlIaUUpRoM4wLWkZlYXR1cmVNYXCU
k5RLA06GlFKUaDOMDFpaRmVhdHVyZU1hcJSTlChLAYwGbGluZWFylEc/4AAAAAAAAE50lFKUZS4=
"""


def test_pickles_of_0_1_0():
    engine, loader, *methods = pickle.loads(base64.b64decode(PICKLE))
    assert (engine.backend, engine.encode([1, 0]).dtype) == ("cpu", "complex128")
    assert [batch.to_numpy()[1].tolist() for batch in loader] == [[1, 0]]
    assert methods == [
        encodings.AmplitudeEmbedding(1j),
        encodings.AngleEmbedding("Y"),
        encodings.BasisEmbedding(),
        encodings.IQPEmbedding(2, [(0, 1)]),
        encodings.ZFeatureMap(reps=3),
        encodings.ZZFeatureMap(reps=1, entanglement="linear", alpha=0.5),
    ]


@pytest.fixture
def beside_the_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write.write_tables()


@pytest.mark.usefixtures("beside_the_csv")
@pytest.mark.filterwarnings("error::UserWarning:qdp", "ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_object_gives_what_it_gave(path):
    data, expected = pickle.loads(path.read_bytes())
    for stored in (pickle.loads(data), pickle.loads(pickle.dumps(pickle.loads(data)))):
        np.testing.assert_allclose(write.results(stored), expected, rtol=0, atol=1e-6)


@pytest.mark.usefixtures("beside_the_csv")
def test_every_kind_has_a_fixture():
    assert {path.stem for path in FIXTURES} == write.objects().keys()


@pytest.mark.parametrize(
    ("spec", "given"),
    [
        (layered_spec(4), [201728, 635904]),
        (layered_spec(20), [444931584, 506818304]),
        (shaped_spec("ising", 16), [137943808, 402768640]),
        (noisy_layers(6), [5474304, 15861760]),
    ],
)
def test_a_gpu_needs_no_more_space_than_exported_jax_functions_give_it(spec, given):
    core = executable_for(
        _methods.program_of(spec.circuit()), qdp.readouts.Expectations(), spec.features, None
    ).core
    needed = [core.gpu_space((256, spec.features), False, True, by_rows) for by_rows in (None, True)]
    assert np.less_equal(needed, given).all()


def test_a_loaders_pickle_has_no_private_name():
    data = pickle.dumps(qdp.QuantumDataLoader().source("a.parquet", columns=["x"]).shuffle(), protocol=0)
    assert b"\nV_" not in data
    assert b"qdp._" not in data


@pytest.mark.parametrize(
    "stored",
    [
        qdp.QuantumDataLoader(),
        qdp.CsvFile("a.csv"),
        encodings.ZZFeatureMap(),
        write.circuit(),
        qdp.readouts.BlochVectors(),
        qdp.torch.QuantumLayer(write.circuit()),
    ],
)
def test_a_later_version_is_refused(stored):
    state = stored.__reduce_ex__(4)[2] | {"version": 99}
    with pytest.raises(qdp.InvalidInputError, match=r"version 99.*update qdp"):
        copy.copy(stored).__setstate__(state)


def test_attributes_that_a_user_added_survive():
    loader = qdp.QuantumDataLoader()
    loader.version = "mine"
    assert pickle.loads(pickle.dumps(loader)).version == "mine"
