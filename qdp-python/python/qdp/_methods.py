"""The encodings that go by a name, and the way from any `encoding_method` to its program."""

from qdp._errors import InvalidInputError
from qdp._program.program import Hadamards, Normalise, OneHot, Pairs, Phases, Program, Rotations
from qdp.encodings import EncodingMethod, _Encoding

#: Qubit 0 is the least significant bit in all of them.
_NAMED = {
    program.name: program
    for program in (
        Program("amplitude", Normalise(pad=0)),
        Program("angle", steps=(Rotations("Y", scale=2),)),
        Program("basis", OneHot()),
        Program("phase", steps=(Hadamards(), Phases())),
        Program("iqp-z", steps=(Hadamards(), Phases(), Hadamards())),
        Program("iqp", steps=(Hadamards(), Phases(pairs=Pairs("all", (0, 0, 1))), Hadamards())),
    )
}
NAMES = tuple(_NAMED)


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


def program_of(method: object) -> Program:
    if isinstance(method, str) and method in _NAMED:
        return _NAMED[method]
    if isinstance(method, Program):
        return method
    method = checked(method)
    return _NAMED[method] if isinstance(method, str) else method._program


def widths(method: EncodingMethod, qubits: int) -> tuple[int, int]:
    """The fewest and the most values in a row."""
    return program_of(method).widths(qubits)


def is_discrete(method: EncodingMethod | Program) -> bool:
    """Whether its rows are indices or bits, which have no gradient."""
    return isinstance(program_of(method).start, OneHot)
