"""What Python needs to know of an `encoding_method` without the extension: its name and its row width."""

from qdp import encodings
from qdp._arguments import MAX_QUBITS
from qdp._errors import InvalidInputError
from qdp.encodings import EncodingMethod, _Encoding

NAMES = ("amplitude", "angle", "basis", "phase", "iqp-z", "iqp")


def checked(method: object) -> EncodingMethod:
    """An object, or a name in lower case."""
    if isinstance(method, _Encoding):
        return method
    if isinstance(method, str) and method.lower() in NAMES:
        return method.lower()
    if isinstance(method, type) and issubclass(method, _Encoding):
        raise InvalidInputError(f"encoding_method must be an object, not a class; write {method.__name__}()")
    raise InvalidInputError(
        f"encoding_method must be one of {', '.join(NAMES)}, or an object from qdp.encodings, not {method!r}"
    )


def takes_amplitudes(method: EncodingMethod) -> bool:
    return method == "amplitude" or isinstance(method, encodings.AmplitudeEmbedding)


def is_discrete(method: EncodingMethod) -> bool:
    return method == "basis" or isinstance(method, encodings.BasisEmbedding)


def widths(method: EncodingMethod, qubits: int) -> tuple[int, int]:
    """The fewest and the most values in a row."""
    if takes_amplitudes(method):
        exact = isinstance(method, encodings.AmplitudeEmbedding) and method.pad_with is None
        return 1 << qubits if exact else 1, 1 << qubits
    width = 1 if method == "basis" else qubits * (qubits + 1) // 2 if method == "iqp" else qubits
    return 1 if isinstance(method, encodings.AngleEmbedding) else width, width


def fit_qubits(method: EncodingMethod, width: int, stated: int | None) -> int:
    """The stated qubit count, or the smallest, if rows of `width` values fit it."""
    if stated is None and method == "basis":
        raise InvalidInputError("basis indices do not tell the qubit count; set num_qubits")
    for qubits in range(1, MAX_QUBITS + 1) if stated is None else (stated,):
        least, most = widths(method, qubits)
        if least <= width <= most:
            return qubits
    if stated is None:
        raise InvalidInputError(f"rows of {width} values fit {method} on no qubit count up to {MAX_QUBITS}")
    allowed = most if least == most else f"{least} to {most}"
    raise InvalidInputError(
        f"{method} on {stated} qubits takes rows of {allowed} values, but these have {width}"
    )
