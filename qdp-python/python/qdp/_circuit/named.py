"""The encodings that go by a name. Qubit 0 is the least significant bit in all of them."""

from qdp._circuit.program import Program
from qdp._circuit.steps import Hadamards, Normalise, OneHot, Pairs, Phases, Rotations

NAMED = {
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
