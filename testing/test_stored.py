"""What users have pickled with a release opens in every later one."""

import base64
import pickle

from qdp import encodings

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
        encodings.ZFeatureMap(3),
        encodings.ZZFeatureMap(1, "linear", 0.5),
    ]
